"""Checks many entries of Python objects by identity in one native call. src/torch/capture_probes.cpp has the loop."""

import array
import ctypes
import enum
from typing import Any, NamedTuple

from torch_sinter._library import _library

MISSING = object()  # the value of an absent item or attribute

_API_NAMES = "PyObject_Size PyDict_GetItemWithError PyDict_Next PyList_GetItem PyObject_GetAttr Py_DecRef PyErr_Clear"
_api = array.array(
    "q", [ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0 for name in _API_NAMES.split()]
)
# A PYFUNCTYPE keeps the GIL.
_find_failed_probe = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("sinter_find_failed_probe", _library)
)


class ProbeKind(enum.IntEnum):
    SIZE = 0
    NEXT_DICT_ITEM = 1
    NEXT_LIST_ITEM = 2
    DICT_ITEM = 3
    ATTRIBUTE = 4


class Probe(NamedTuple):
    kind: ProbeKind
    source: object
    key: object
    expected: Any


def make_size_probe(container: Any) -> Probe:
    return Probe(ProbeKind.SIZE, container, None, len(container))


def make_item_probes(container: dict[object, object] | list[object]) -> list[Probe]:
    if isinstance(container, dict):
        items = [Probe(ProbeKind.NEXT_DICT_ITEM, container, key, value) for key, value in dict.items(container)]
    else:
        items = [Probe(ProbeKind.NEXT_LIST_ITEM, container, None, value) for value in container]
    return [make_size_probe(container), *items]


class ProbeTable:
    def __init__(self, probes: list[Probe]) -> None:
        self._probes = probes  # keeps the objects alive, so that no address is reused
        self._words = array.array("q")
        for kind, source, key, expected in probes:
            word = expected if kind is ProbeKind.SIZE else 0 if expected is MISSING else id(expected)
            self._words.extend((kind, id(source), id(key), word))
        self._arguments = _api.buffer_info()[0], self._words.buffer_info()[0], len(probes)

    def find_failure(self) -> int:
        """Returns the index of the first probe that fails, or -1."""
        return _find_failed_probe(*self._arguments)
