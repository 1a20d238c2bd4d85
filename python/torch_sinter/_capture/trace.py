"""One recorded run of a step: how it is recorded, compared with another, and replayed."""

import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils import _pytree

from torch_sinter._capture.checks import check_host_state, make_capture_error
from torch_sinter._capture.coverage import Coverage
from torch_sinter._capture.dependencies import Inventory

_ops = torch.ops.sinter
_replay = _ops.replay.default._op
_recording_threads: set[int] = set()

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def is_recording() -> bool:
    return threading.get_ident() in _recording_threads


def _copy_result(result: Tensor) -> Tensor:
    if result.device.type != "sinter":
        raise make_capture_error(f"it returns a tensor on {result.device}. Return it on the device")
    return result.detach().clone()


class _ArgumentCopies:
    def __init__(self, arguments: Arguments) -> None:
        def copy_to_device(x: Tensor) -> Tensor:
            return torch.empty(x.shape, dtype=x.dtype, device="sinter").copy_(x)

        with torch.inference_mode(False):  # inference tensors have no version counter
            self._args, self._kwargs = _pytree.tree_map_only(Tensor, copy_to_device, arguments)
        self.tensors = [x for x in _pytree.tree_leaves((self._args, self._kwargs)) if isinstance(x, Tensor)]

    def call_step(self, step: Callable[..., Any], coverage: Coverage | None = None) -> Any:
        versions = [x._version for x in self.tensors]
        # With multithreading, backward hooks would run on another thread, which is not recorded.
        with torch.autograd.set_multithreading_enabled(False):
            with coverage.record() if coverage else contextlib.nullcontext():
                result = step(*self._args, **self._kwargs)
            if [x._version for x in self.tensors] != versions:
                raise make_capture_error(
                    "it changes an argument in place, but gets a copy. Let the step refer to that tensor instead"
                )
        return _pytree.tree_map_only(Tensor, _copy_result, result)


def run_unrecorded(step: Callable[..., Any], arguments: Arguments) -> Any:
    """Runs the step's Python, with the same copies of arguments and results as a replay makes."""
    return _ArgumentCopies(arguments).call_step(step)


def _list_flags(inventory: Inventory) -> list[tuple[Module | Tensor, str, bool]]:
    return [
        *[(module, "training", module.training) for module in inventory.modules],
        *[(parameter, "requires_grad", parameter.requires_grad) for parameter in inventory.parameters],
    ]


class Trace:
    """The native library holds the instructions. This holds the run's effects on Python objects."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._structure: _pytree.TreeSpec | None = None  # of the result; None for one tensor
        self._leaves: list[object] = []  # of the result, with the class Tensor for each tensor
        self._parameters_with_new_grad: list[Tensor] = []
        self._writes: list[tuple[Module | Tensor, str, bool | None]] = []  # arguments of setattr
        self.errors: list[str] = []  # the reasons why no run of this step can be replayed
        weakref.finalize(self, _ops.drop_trace, handle)

    @classmethod
    def record(
        cls, step: Callable[..., Any], arguments: Arguments, inventory: Inventory, coverage: Coverage | None
    ) -> tuple["Trace", Any]:
        """Runs the step, and returns its result too."""
        copies = _ArgumentCopies(arguments)
        flags = _list_flags(inventory)
        gradients = [parameter.grad for parameter in inventory.parameters]
        results: list[Tensor] = []
        _ops.begin_trace()
        try:
            _recording_threads.add(threading.get_ident())
            with check_host_state(inventory.optimizers, inventory.generators) as errors:
                result = copies.call_step(step, coverage)
            leaves, structure = _pytree.tree_flatten(result)
            changed = [x for x, gradient in zip(inventory.parameters, gradients, strict=True) if x.grad is not gradient]
            results = [x for x in leaves if isinstance(x, Tensor)]
            for parameter in changed:
                if parameter.grad is not None:
                    parameter.grad = _copy_result(parameter.grad)
                    results.append(parameter.grad)
        finally:
            _recording_threads.discard(threading.get_ident())
            trace = cls(_ops.end_trace(copies.tensors, [x for x in gradients if x is not None], results))
        trace.errors = errors
        trace._structure = None if isinstance(result, Tensor) else structure
        trace._leaves = [Tensor if isinstance(x, Tensor) else x for x in leaves]
        trace._parameters_with_new_grad = [x for x in changed if x.grad is not None]
        trace._writes = [(x, "grad", None) for x in changed if x.grad is None]
        trace._writes += [new for old, new in zip(flags, _list_flags(inventory), strict=True) if old[2] != new[2]]
        return trace, result

    def find_difference(self, earlier: "Trace") -> str:
        """Returns "" if this trace can be replayed. Otherwise returns a kind of difference, and perhaps an op name."""
        difference: str = _ops.compare_traces(earlier._handle, self._handle)
        if not difference and (earlier._structure, earlier._leaves) != (self._structure, self._leaves):
            return "result"
        return difference

    def replay(self, tensors: list[Tensor], gradients: list[Tensor]) -> list[Tensor] | None:
        """Returns None, and records nothing, if a tensor or a generator no longer matches the trace."""
        return _replay(self._handle, tensors, gradients)

    def build_result(self, outputs: list[Tensor]) -> Any:
        """Also sets gradients and flags as the step's Python did."""
        for owner, name, value in self._writes:
            setattr(owner, name, value)
        for parameter in reversed(self._parameters_with_new_grad):
            parameter.grad = outputs.pop()
        if self._structure is None:
            return outputs[0]
        tensors = iter(outputs)
        return _pytree.tree_unflatten([next(tensors) if x is Tensor else x for x in self._leaves], self._structure)
