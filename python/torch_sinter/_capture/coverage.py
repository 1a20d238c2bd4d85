"""Records which lines of Python a step executes, and which objects its functions receive."""

import contextlib
import functools
import inspect
import random
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from torch.nn import Module
from torch.optim import Optimizer

from torch_sinter._capture.bytecode import Access, find_accesses

_OWN_PACKAGES = {"torch_sinter", "sinter_run"}
_FRAMEWORK_PACKAGES = {"torch", *_OWN_PACKAGES, *sys.stdlib_module_names}
_MODULE_NAMESPACE = vars(sys.modules[Module.__module__])
_TRACKED_TYPES = (Module, Optimizer, random.SystemRandom)


def is_framework(module_name: object) -> bool:
    """The globals and classes of PyTorch and of the standard library are taken to be constant."""
    return str(module_name).partition(".")[0] in _FRAMEWORK_PACKAGES


class CodeCoverage:
    def __init__(self, code: CodeType, namespace: dict[str, Any]) -> None:
        module_name = str(namespace.get("__name__"))
        self.code, self.namespace = code, namespace
        self.is_framework = is_framework(module_name)
        self.is_own = module_name.partition(".")[0] in _OWN_PACKAGES
        self.lines: set[int] | None = set()  # None stands for all
        variadic_count = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + variadic_count]
        if self.is_framework:
            self.input_names = ["self"] if parameters[:1] == ("self",) and not self.is_own else []
        else:
            self.input_names = [*parameters, *code.co_freevars]

    def trace_line(self, frame: FrameType, event: str, argument: object) -> Any:
        if self.lines is not None:
            self.lines.add(frame.f_lineno)
        return self.trace_line

    @functools.cached_property
    def accesses(self) -> list[Access]:
        """The accesses on the executed lines."""
        accesses = find_accesses(self.code)
        if self.namespace is _MODULE_NAMESPACE:  # every module has guards for its members and hooks
            return []
        if self.is_framework:
            return [x for x in accesses if x.root == "self" and "__dict__" not in x.path]
        return [x for x in accesses if self.lines is None or x.line in self.lines]


class Coverage:
    """It holds no argument of the step's functions, since a tensor that outlives the step prevents a replay."""

    def __init__(self) -> None:
        self.codes: dict[int, CodeCoverage] = {}  # by the id of the code object
        # For the id of an object: each function that received it, and the variable's name there.
        self.receivers: dict[int, dict[tuple[CodeCoverage, str], None]] = defaultdict(dict)
        # The modules, optimizers and system generators that had a method called, however the step reached them.
        self.instances: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self.is_complete = False

    def _record_call(self, frame: FrameType) -> CodeCoverage:
        record = self.codes.get(id(frame.f_code))
        if record is None:
            record = self.codes[id(frame.f_code)] = CodeCoverage(frame.f_code, frame.f_globals)
        if record.input_names:
            variables = frame.f_locals
            for name in record.input_names:
                self.receivers[id(variables.get(name))][record, name] = None
            if issubclass(type(instance := variables.get("self")), _TRACKED_TYPES):
                self.instances[id(instance)] = instance
        return record

    @contextlib.contextmanager
    def record(self) -> Iterator[None]:
        """Traces this thread. The trace function of a debugger or a coverage tool keeps getting its events."""
        previous = sys.gettrace()

        def trace_call(frame: FrameType, event: str, argument: object) -> Any:
            record = self._record_call(frame)
            if previous is None:
                return None if record.is_framework else record.trace_line(frame, event, argument)
            record.lines = None
            trace_lines = previous(frame, event, argument)  # type: ignore[arg-type]
            sys.settrace(trace_call)  # coverage.py reinstalls itself
            return trace_lines

        sys.settrace(trace_call)
        try:
            yield
        finally:
            self.is_complete = sys.gettrace() is trace_call  # breakpoint() replaces it
            if self.is_complete:
                sys.settrace(previous)
