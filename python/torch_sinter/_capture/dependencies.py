"""Builds the guards of a step, by following the accesses on its executed lines through the objects that it reaches.

An access such as `self.config.scale` guards exactly those attributes. An object escapes if it is used as a whole: it is
passed on, assigned or iterated over. Then all its items are guarded, and each attribute whose name the step uses.
"""

import functools
import gc
import io
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.optim import Optimizer

from torch_sinter._capture.bytecode import Access, Item, Path
from torch_sinter._capture.checks import is_host_generator
from torch_sinter._capture.coverage import Coverage, is_framework
from torch_sinter._capture.guards import (
    MAX_CONTAINER_LENGTH,
    MUTABLE_CONTAINER_TYPES,
    VALUE_TYPES,
    ArrayGuard,
    AttributeGuard,
    ContainerGuard,
    Guard,
    GuardSet,
    HashGuard,
    ItemGuard,
    KeysGuard,
)
from torch_sinter._capture.probes import MISSING

_TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_CONTAINER_TYPES = (dict, list, tuple, set, frozenset, deque)
_APPENDING_METHODS = ("append", "add", "extend")
_MODULE_MEMBERS = ("_parameters", "_buffers", "_modules")
_MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_OPTIMIZER_MEMBERS = ("param_groups", "state", "_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
_WRAPPED_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    BuiltinMethodType: ("__self__",),
}


@dataclass
class Inventory:
    """The objects that the step reaches, of the types that a capture treats specially."""

    modules: list[Module] = field(default_factory=list)
    parameters: list[Tensor] = field(default_factory=list)  # and other leaves that require a gradient
    optimizers: list[Optimizer] = field(default_factory=list)
    generators: list[object] = field(default_factory=list)  # on the host
    iterator_labels: list[str] = field(default_factory=list)

    def has_same_objects(self, other: "Inventory") -> bool:
        ids = [list(map(id, [*x.modules, *x.parameters, *x.optimizers, *x.generators])) for x in (self, other)]
        return ids[0] == ids[1]


def _has_type(value: object, types: type | tuple[type, ...]) -> bool:
    """Unlike `isinstance`, this runs no code of a proxy object."""
    return issubclass(type(value), types)


def _get_instance_dict(value: Any) -> dict[str, Any] | None:
    cls: Any = type(value)
    try:
        has_dict = (cls.__dictoffset__ and cls not in MUTABLE_CONTAINER_TYPES) or issubclass(cls, threading.local)
        attributes = cls.__getattribute__(value, "__dict__") if has_dict else None
    except AttributeError:
        return None
    return attributes if type(attributes) is dict else None


def _get_class_dict(cls: type) -> dict[str, Any]:
    """The dict behind the read-only proxy, which a probe can search."""
    return gc.get_referents(vars(cls))[0]


class _GuardBuilder:
    def __init__(self, coverage: Coverage, ignored_labels: set[str]) -> None:
        self.guards: dict[object, Guard] = {None: HashGuard("the default dtype or a kernel setting", [])}
        self.inventory = Inventory()
        self.labels: dict[int, str] = {}  # by the id of each visited object
        self._coverage, self._ignored_labels = coverage, ignored_labels
        self._optimizer_state_ids: set[int] = set()
        self._followed: set[tuple[int, object, bool]] = set()
        self._queue: deque[tuple[Any, str, Path | None, bool]] = deque()
        # The attribute names whose object is not known from the bytecode. True if the step only updates them.
        self._names: dict[str, bool] = {}
        for record in coverage.codes.values():
            for access in [] if record.is_framework else record.accesses:
                for name in access.path[access.scope != "unknown" :]:
                    if isinstance(name, str):
                        self._names[name] = self._names.get(name, True) and access.is_update
        self._name_set = frozenset(self._names)

    def add_roots(self, step: Callable[..., Any]) -> None:
        self.enqueue(step, "step")
        for record in self._coverage.codes.values():
            for access in [] if record.is_framework else record.accesses:
                if access.scope == "global" and access.root in record.namespace:
                    value = self._add_guard(ItemGuard, access.root, record.namespace, access.root, access.is_update)
                    self.enqueue(value, access.root, access.path, access.is_update)
                elif access.scope == "import":
                    self.enqueue(sys.modules.get(access.root), access.root, ())
        for module in (torch.nn.modules.module, sys.modules[Optimizer.__module__]):
            for name, hooks in vars(module).items():
                if name.startswith("_global_") and name.endswith("_hooks"):
                    self.enqueue(hooks, f"{module.__name__}.{name}", ())

    def enqueue(self, value: object, label: str, path: Path | None = None, is_update: bool = False) -> None:
        """Schedules `path` to be followed from `value`. With an empty path it escapes, and with None it is visited."""
        if type(value) not in VALUE_TYPES and value is not MISSING:
            self._queue.append((value, label, path, is_update))

    def process_queue(self) -> None:
        while self._queue:
            value, label, path, is_update = self._queue.popleft()
            if id(value) not in self.labels:
                self.labels[id(value)] = label
                self._visit(value, label)
            key = id(value), path and repr(path), is_update  # an Item's key may be unhashable
            if path is not None and key not in self._followed:
                self._followed.add(key)
                self._follow(value, self.labels[id(value)], path, is_update)

    def _add_guard(self, kind: type[Guard], label: str, source: object, key: object, is_update: bool = False) -> Any:
        """Returns the guarded value."""
        if is_update and label in self._ignored_labels:
            return MISSING
        guard = self.guards.get((kind, id(source), key))
        if guard is None:
            guard = self.guards[kind, id(source), key] = kind(label, source, key)
            guard.is_update = is_update
        guard.is_update &= is_update
        return guard.expected

    # ---- The guards that an object has because of its type

    def _visit(self, value: Any, label: str) -> None:
        for record, name in self._coverage.receivers.get(id(value), ()):
            for access in record.accesses:
                if access.scope == "local" and access.root == name:
                    self.enqueue(value, label, access.path, access.is_update)
            if name == "self" and not record.is_framework and record.code.co_name.startswith("__"):
                self.enqueue(value, label, (record.code.co_name,))  # no access names a special method
        if _has_type(value, Tensor):
            self._visit_tensor(value, label)
        elif _has_type(value, Module):
            self.inventory.modules.append(value)
            for name in (*_MODULE_MEMBERS, *_MODULE_HOOKS, "forward"):
                self.enqueue(value, label, (name,))
            if not isinstance(vars(value).get("_parameters", {}), dict):  # TorchScript keeps them in a native object
                for name, parameter in value.named_parameters():
                    self.enqueue(parameter, f"{label}.{name}")
        elif _has_type(value, Optimizer):
            self.inventory.optimizers.append(value)
            states = [x for x in vars(value).get("state", {}).values() if isinstance(x, dict)]
            self._optimizer_state_ids.update(id(x) for state in states for x in state.values())
            for name in _OPTIMIZER_MEMBERS:
                self.enqueue(value, label, (name,))
        elif type(value) is FunctionType:
            self._visit_function(value, label)
        elif type(value) is MethodType:
            self.enqueue(value.__self__, "self" if label == "step" else label.rpartition(".")[0] or label)
            self.enqueue(value.__func__, label)
        elif type(value) is weakref.ref:
            self.enqueue(value(), f"{label}()", ())
        elif is_host_generator(value):
            self.inventory.generators.append(value)
        elif "numpy" in sys.modules and _has_type(value, sys.modules["numpy"].ndarray):
            self._add_guard(ArrayGuard, label, value, None)
        for name in _WRAPPED_ATTRIBUTES.get(type(value), ()):
            self.enqueue(getattr(value, name), f"{label}.{name}", ())

    def _visit_tensor(self, tensor: Tensor, label: str) -> None:
        if torch.nn.parameter.is_lazy(tensor):
            return
        if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            self.enqueue(tensor, label, ("__dict__",))  # it wraps other tensors
        elif tensor.layout == torch.strided and not tensor.is_nested:
            self._add_guard(HashGuard, f"{label}.data", [tensor], None)
        for name in _TENSOR_HOOKS if tensor.requires_grad else ():
            self.enqueue(self._add_guard(AttributeGuard, f"{label}.{name}", tensor, name), f"{label}.{name}", ())
        if tensor.device.type != "sinter":
            return
        if isinstance(tensor, Parameter) or (tensor.requires_grad and tensor.is_leaf):
            self.inventory.parameters.append(tensor)
        elif id(tensor) not in self._optimizer_state_ids:  # those are most tensors, and are never trained
            self._add_guard(AttributeGuard, f"{label}.requires_grad", tensor, "requires_grad")

    def _find_free_accesses(self, code: CodeType, name: str) -> Iterator[Access]:
        if name in code.co_freevars and (record := self._coverage.codes.get(id(code))):
            yield from (x for x in record.accesses if x.scope == "local" and x.root == name)
            for constant in code.co_consts:
                if isinstance(constant, CodeType):
                    yield from self._find_free_accesses(constant, name)

    def _visit_function(self, function: FunctionType, label: str) -> None:
        self.enqueue(vars(function).get("__wrapped__"), label)
        code = function.__code__
        record = self._coverage.codes.get(id(code))
        if record is None or record.is_own:
            return
        cells: dict[str, CellType] = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, cell in cells.items():
            if record.is_framework:
                self.enqueue(AttributeGuard(name, cell, "cell_contents").expected, name)
                continue
            for access in self._find_free_accesses(code, name):
                self.enqueue(self._add_guard(AttributeGuard, name, cell, "cell_contents", access.is_update), name)
        if not record.is_framework:
            self._add_guard(AttributeGuard, f"{label}.__code__", function, "__code__")
            for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
                self.enqueue(default, f"a default argument of {code.co_name}")

    # ---- The guards that follow from an access

    def _follow(self, value: Any, label: str, path: Path, is_update: bool) -> None:
        if type(value) is ModuleType and is_framework(value.__name__):
            return
        first = path[0] if path else None
        if isinstance(first, Item) and (
            _has_type(value, dict) or (type(value) in (list, tuple, deque) and type(first.key) is int)
        ):
            item_label = f"{label}[{first.key!r}]"
            item = self._add_guard(ItemGuard, item_label, value, first.key, is_update)
            self.enqueue(item, item_label, path[1:], is_update)
            if type(value) in MUTABLE_CONTAINER_TYPES or type(value) is tuple:
                return
        if _has_type(value, _CONTAINER_TYPES):
            self._guard_container(value, label, is_update or first in _APPENDING_METHODS)
        advance = getattr(type(value), "__next__", None)
        if advance is not None and type(advance) is not FunctionType and not _has_type(value, io.IOBase):
            self.inventory.iterator_labels.append(label)
        if first == "__dict__":
            self._follow_attributes(value, label, None)
        elif isinstance(first, str):
            self._follow_attribute(value, label, first, path[1:], is_update)
        else:
            self._follow_attributes(value, label, self._name_set)

    def _guard_container(self, container: Any, label: str, is_update: bool) -> None:
        is_constant = type(container) in (tuple, frozenset)
        entries = (
            container if is_constant else self._add_guard(ContainerGuard, f"{label}[*]", container, None, is_update)
        )
        if entries is MISSING or len(container) > MAX_CONTAINER_LENGTH:
            return
        entries = tuple(entries)
        keys = entries[: len(entries) // 2] if _has_type(container, dict) else ()
        for index, item in enumerate(entries[len(keys) :]):
            key = keys[index] if keys and type(keys[index]) in VALUE_TYPES else index
            self.enqueue(item, f"{label}[{key!r}]", (), is_update)
        for key in keys:
            self.enqueue(key, f"a key of {label}", ())

    def _follow_attributes(self, value: object, label: str, names: frozenset[str] | None) -> None:
        """Follows those of `names` that the object has, or with None all of its attributes."""
        classes = value.__mro__ if isinstance(value, type) and _has_type(value, type) else ()
        found = [name for cls in classes if not is_framework(cls.__module__) for name in vars(cls)]
        attributes = _get_instance_dict(value)
        if attributes is not None and (attributes or not _has_type(value, Tensor)):
            found += attributes
            self._add_guard(KeysGuard, f"{label}.__dict__", attributes, names)
        if not classes and not is_framework(type(value).__module__):
            self.enqueue(type(value), type(value).__name__, ())
            found += [x for cls in type(value).__mro__ for x, y in vars(cls).items() if type(y) is MemberDescriptorType]
        for name in found:
            if isinstance(name, str) and (names is None or name in names):
                self._follow_attribute(value, label, name, (), names is not None and self._names[name])

    def _follow_attribute(self, value: Any, label: str, name: str, rest: Path, is_update: bool) -> None:
        """Looks `name` up as `getattr` does, but runs no descriptor and no `__getattr__`."""
        attribute_label = f"{label}.{name}"
        attributes = _get_instance_dict(value)
        if attributes is not None and _has_type(value, Module):
            if name == "training":  # it selects the cache entry
                return
            for members in map(attributes.get, _MODULE_MEMBERS):
                if type(members) is dict and name in members:
                    self.enqueue(members[name], attribute_label, rest, is_update)
                    return
        if attributes is not None and (name in attributes or not _has_type(value, (Tensor, FunctionType))):
            found = self._add_guard(ItemGuard, attribute_label, attributes, name, is_update)
            if name in attributes:
                self.enqueue(found, attribute_label, rest, is_update)
                return
        for cls in (value if _has_type(value, type) else type(value)).__mro__:
            members, class_label = vars(cls), f"{cls.__name__}.{name}"
            if not is_framework(cls.__module__):
                self._add_guard(ItemGuard, class_label, _get_class_dict(cls), name, is_update)
            if type(members.get(name)) is MemberDescriptorType and not _has_type(value, type):
                found = self._add_guard(AttributeGuard, attribute_label, value, name, is_update)
                self.enqueue(found, attribute_label, rest, is_update)
            elif name in members:
                self.enqueue(members[name], class_label, rest, is_update)
            if name in members:
                return


def build_guards(step: Callable[..., Any], coverage: Coverage, ignored_labels: set[str]) -> tuple[GuardSet, Inventory]:
    """`ignored_labels` name values that get no guard as long as the step only updates them."""
    builder = _GuardBuilder(coverage, ignored_labels)
    builder.add_roots(step)
    builder.process_queue()
    if not all(key in builder.labels for key in coverage.instances):
        gc.collect()  # those that the step created may be garbage
        for instance in list(coverage.instances.values()):
            builder.enqueue(instance, type(instance).__name__, ())
        builder.process_queue()
    # The other ids were those of temporaries, and may be reused.
    coverage.receivers = {key: x for key, x in coverage.receivers.items() if key in builder.labels}
    return GuardSet(list(builder.guards.values())), builder.inventory
