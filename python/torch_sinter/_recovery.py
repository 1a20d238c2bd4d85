"""Rolls back the host state of optimizers and gradient scalers when a deferred error drops their step.

Most errors are raised at the call or at the end of the backward pass, before the optimizer runs. The rest drop the
step's writes on the device, and the library then calls `_roll_back`, just before it raises.
"""

import ctypes
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from sinter_run.wrapping import around
from torch_sinter._library import call
from torch_sinter._undo_log import UndoLog


@dataclass
class _Step:
    """A call of `optimizer.step` that recorded the ops with serials in [begin, end)."""

    optimizer: weakref.ref[Optimizer]
    undo_log: UndoLog
    begin: int
    end: float = math.inf  # until the call returns


_ops = torch.library.Library("sinter", "FRAGMENT")
_error_count = 0
# The steps that may still be dropped, in the order in which they began.
_steps: list[_Step] = []
# For each optimizer that has stepped: `_error_count` when its state was last searched for poisoned tensors.
_inspected_at: weakref.WeakKeyDictionary[Optimizer, int] = weakref.WeakKeyDictionary()
# For each scaler and optimizer id: the serial after the ops of the latest `unscale_` or `step`.
_scaler_ends: weakref.WeakKeyDictionary[GradScaler, dict[int, float]] = weakref.WeakKeyDictionary()


def _get_progress() -> tuple[int, int]:
    """Returns the number of ops that have been recorded, and the number that can no longer be dropped."""
    recorded_count, resolved_count = call("get_progress").split()
    return int(recorded_count), int(resolved_count)


def _is_poisoned(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or value.device.type != "sinter" or value.layout != torch.strided:
        return False
    return call("is_lost", ctypes.c_void_p(value.data_ptr())) == "1"


def _discard_poisoned_state(optimizer: Optimizer) -> None:
    """A gradient or a state that was never computed is as if it had never been set."""
    if _inspected_at.get(optimizer, 0) == _error_count:
        return
    _inspected_at[optimizer] = _error_count
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if _is_poisoned(parameter.grad):
                parameter.grad = None
            state = optimizer.state.get(parameter)
            if isinstance(state, dict) and any(map(_is_poisoned, state.values())):
                del optimizer.state[parameter]


def _begin_step(optimizer: Optimizer, *_: object) -> None:
    # A first step allocates the state and compiles kernels, so it may fail in ways that the tape cannot predict.
    may_fail = optimizer not in _inspected_at or call("may_fail") == "1"
    if may_fail or _steps:
        recorded_count, resolved_count = _get_progress()
        # A step that raised an error of its own has no end.
        _steps[:] = [s for s in _steps if (s.begin + 1 if s.end == math.inf else s.end) > resolved_count]
    if may_fail or _error_count:
        _inspected_at.setdefault(optimizer, 0)
        _discard_poisoned_state(optimizer)
    if may_fail and any(p.device.type == "sinter" for group in optimizer.param_groups for p in group["params"]):
        _steps.append(_Step(weakref.ref(optimizer, _forget_steps), UndoLog(vars(optimizer)), recorded_count))


def _end_step(optimizer: Optimizer, *_: object) -> None:
    for step in reversed(_steps):
        if step.optimizer() is optimizer and step.end == math.inf:
            step.undo_log.finish()
            step.end = _get_progress()[0]
            return


def _forget_steps(optimizer: weakref.ref[Optimizer]) -> None:
    _steps[:] = [step for step in _steps if step.optimizer is not optimizer]


def _track_scaler(
    original: Callable[..., Any], scaler: GradScaler, optimizer: Optimizer, *args: Any, **kwargs: Any
) -> Any:
    if not scaler.is_enabled() or torch.device(scaler._device).type != "sinter":
        return original(scaler, optimizer, *args, **kwargs)
    ends = _scaler_ends.setdefault(scaler, {})
    outer_end = ends.get(id(optimizer))  # infinite if `step` is calling `unscale_`
    ends[id(optimizer)] = math.inf
    # For a fused optimizer, `step` sets these attributes, and leaves them set if an error is raised.
    temporary_names = {"grad_scale", "found_inf"} - vars(optimizer).keys()
    try:
        return original(scaler, optimizer, *args, **kwargs)
    finally:
        ends[id(optimizer)] = math.inf if outer_end == math.inf else _get_progress()[0]
        for name in temporary_names:
            vars(optimizer).pop(name, None)


def _roll_back(first_dropped_serial: int) -> None:
    global _error_count  # noqa: PLW0603
    _error_count += 1
    # The newest step is undone first. A step that calls another, as a subclass's does, ends after it.
    for step in sorted(_steps, key=lambda step: (-step.end, step.begin)):
        if step.end > first_dropped_serial:
            step.undo_log.undo()
    _steps.clear()
    for scaler, ends in _scaler_ends.items():
        for optimizer_id, end in ends.items():
            if end > first_dropped_serial:
                scaler._per_optimizer_states.pop(optimizer_id, None)
        if _is_poisoned(scaler._scale) or _is_poisoned(scaler._growth_tracker):
            scaler._scale = scaler._growth_tracker = None  # the next `scale` initializes them


def _get_clean_state_dict(original: Callable[..., Any], optimizer: Optimizer) -> Any:
    """The counts of a step that is about to be dropped must not reach a checkpoint."""
    if any(step.optimizer() is optimizer and step.end > _get_progress()[1] for step in _steps):
        call("flush", 1)
    _discard_poisoned_state(optimizer)
    return original(optimizer)


def apply() -> None:
    _ops.define("roll_back(int first_dropped_serial) -> ()")
    _ops.impl("roll_back", _roll_back, "CPU")
    register_optimizer_step_pre_hook(_begin_step)
    register_optimizer_step_post_hook(_end_step)
    around(Optimizer, "state_dict")(_get_clean_state_dict)
    around(GradScaler, "unscale_")(_track_scaler)
    around(GradScaler, "step")(_track_scaler)
