"""Guards: the host values that a trace depends on, and a fast check that none has changed."""

from collections import OrderedDict, defaultdict, deque
from types import BuiltinMethodType, MethodType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from torch_sinter._capture.probes import MISSING, Probe, ProbeKind, ProbeTable, make_item_probes, make_size_probe

_hash_constants = torch.ops.sinter.hash_constants.default._op

# A larger container is guarded by its identity and length.
MAX_CONTAINER_LENGTH = 10_000
_MAX_ARRAY_BYTES = 1 << 16
VALUE_TYPES = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, torch.Size, torch.dtype, torch.device, torch.layout}
)
MUTABLE_CONTAINER_TYPES = frozenset({dict, OrderedDict, defaultdict, list, set, deque})


def _is_same_value(a: Any, b: Any, *, ignores_container_identity: bool = False) -> bool:
    """Never calls the `==` of a tensor or of a user's class."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) in VALUE_TYPES or type(a) in (frozenset, MethodType, BuiltinMethodType):
        return a == b
    if type(a) is tuple:
        return len(a) == len(b) and all(
            _is_same_value(x, y, ignores_container_identity=ignores_container_identity)
            for x, y in zip(a, b, strict=True)
        )
    return ignores_container_identity and type(a) in MUTABLE_CONTAINER_TYPES and len(b) <= MAX_CONTAINER_LENGTH


class Guard:
    """Expects `read()` to keep its value."""

    def __init__(self, label: str, source: Any, key: Any = None) -> None:
        self.label = label  # the expression, for messages
        self.source, self.key = source, key
        self.is_update = False  # the step only writes the value, or reads it to compute its next value
        self.expected = self.read()

    def read(self) -> Any:
        raise NotImplementedError

    def holds(self) -> bool:
        return _is_same_value(self.read(), self.expected)

    def make_probes(self) -> list[Probe] | None:
        """Returns probes that imply that `read()` keeps its current value, if there are such."""
        return None


class ItemGuard(Guard):
    """One item of a dict or a sequence. Variables of modules and attributes of instances are such items."""

    def read(self) -> Any:
        if isinstance(self.source, dict):
            return dict.get(self.source, self.key, MISSING)
        return self.source[self.key] if -len(self.source) <= self.key < len(self.source) else MISSING

    def make_probes(self) -> list[Probe] | None:
        return [Probe(ProbeKind.DICT_ITEM, self.source, self.key, self.read())] if type(self.source) is dict else None


class AttributeGuard(Guard):
    """An attribute that is not in a dict: a slot, a cell's contents, or a field of a native object."""

    def read(self) -> Any:
        try:
            return object.__getattribute__(self.source, self.key)
        except (AttributeError, ValueError):  # the latter is for an empty cell
            return MISSING

    def make_probes(self) -> list[Probe]:
        return [Probe(ProbeKind.ATTRIBUTE, self.source, self.key, self.read())]


class ContainerGuard(Guard):
    """All items of a container. For a dict, the keys are followed by the values."""

    def read(self) -> tuple[object, ...]:
        if len(self.source) > MAX_CONTAINER_LENGTH:
            return (len(self.source),)
        return (*self.source, *dict.values(self.source)) if isinstance(self.source, dict) else tuple(self.source)

    def make_probes(self) -> list[Probe] | None:
        if type(self.source) not in MUTABLE_CONTAINER_TYPES:
            return None
        if not 0 < len(self.source) <= MAX_CONTAINER_LENGTH:
            return [make_size_probe(self.source)]
        return make_item_probes(self.source) if isinstance(self.source, dict | list) else None


class KeysGuard(Guard):
    """Which of the names in `key` a dict has, or with None which keys it has."""

    def read(self) -> frozenset[str]:
        return frozenset(self.source) if self.key is None else self.key.intersection(self.source)

    def make_probes(self) -> list[Probe]:
        return [make_size_probe(self.source)]


class HashGuard(Guard):
    """PyTorch's settings, and for a list of tensors their layouts, device storages and CPU values."""

    def read(self) -> int:
        with torch._C.DisableTorchFunctionSubclass():
            return _hash_constants(self.source)


class ArrayGuard(Guard):
    """A NumPy array."""

    def read(self) -> tuple[object, ...]:
        array = self.source
        return array.shape, array.dtype.str, array.tobytes() if array.nbytes <= _MAX_ARRAY_BYTES else None


class _CompiledGuards:
    """Guards that hold now, as two native calls and a list of the rest."""

    def __init__(self, guards: list[Guard], volatile_guards: set[Guard]) -> None:
        self.probe_guards: list[Guard] = []  # for each probe
        self.python_guards: list[Guard] = []
        self.tensors: list[Tensor] = []
        all_probes: list[Probe] = []
        for guard in guards:
            if isinstance(guard, HashGuard) and all(type(x) in (Tensor, Parameter) for x in guard.source):
                self.tensors += guard.source
            elif guard in volatile_guards or (probes := guard.make_probes()) is None:
                self.python_guards.append(guard)
            else:
                all_probes += probes
                self.probe_guards += [guard] * len(probes)
        self.probe_table = ProbeTable(all_probes)
        self.hash = _hash_constants(self.tensors)


class GuardSet:
    def __init__(self, guards: list[Guard]) -> None:
        self._guards = guards
        self._compiled: _CompiledGuards | None = None
        self._volatile_guards: set[Guard] = set()  # their probes have failed for an equal value, such as a new float

    def find_failure(self) -> Guard | None:
        return next((guard for guard in self._guards if not guard.holds()), None)

    def check(self) -> bool:
        """Equivalent to `find_failure() is None`, and fast from the second call on."""
        if (compiled := self._compiled) is not None:
            index = compiled.probe_table.find_failure()
            if index < 0:
                return _hash_constants(compiled.tensors) == compiled.hash and all(
                    map(Guard.holds, compiled.python_guards)
                )
            self._volatile_guards.add(compiled.probe_guards[index])
        if self.find_failure():
            return False
        self._compiled = _CompiledGuards(self._guards, self._volatile_guards)
        return True

    def refresh_updates(self) -> None:
        """Makes the guards of update-only values expect the current values."""
        for guard in self._guards:
            if guard.is_update:
                guard.expected = guard.read()

    def remove_failed_updates(self) -> list[str]:
        """Returns the labels of the removed guards."""
        labels = [guard.label for guard in self._guards if guard.is_update and not guard.holds()]
        self._guards = [guard for guard in self._guards if not (guard.is_update and guard.label in labels)]
        return labels

    def is_equivalent(self, other: "GuardSet") -> bool:
        """Whether both expect the same values, although lists and dicts may have been replaced by equal ones."""
        return len(self._guards) == len(other._guards) and all(
            a.label == b.label and _is_same_value(a.expected, b.expected, ignores_container_identity=True)
            for a, b in zip(self._guards, other._guards, strict=True)
        )
