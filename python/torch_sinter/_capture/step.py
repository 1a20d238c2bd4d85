"""Decides for each call of a captured step whether to replay a trace, record one, or only run the step's Python."""

import functools
import gc
import sys
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.utils import _pytree

from torch_sinter._capture.checks import make_capture_error
from torch_sinter._capture.coverage import Coverage
from torch_sinter._capture.dependencies import Inventory, build_guards
from torch_sinter._capture.guards import GuardSet
from torch_sinter._capture.trace import Arguments, Trace, is_recording, run_unrecorded

_MAX_SIGNATURES = 256
_MAX_ENTRIES_PER_SIGNATURE = 64
_MAX_ATTEMPTS = 5
# The number of calls between two verifications, or between two series of attempts, doubles within this range.
_MIN_INTERVAL = 16
_MAX_INTERVAL = 4096
_NUMBERS = "a Python number among its arguments"
_REASONS = {
    "ops": "it records other ops each time. Keep what decides between them outside the step",
    "tensors": "it reads other tensors each time. Pass them as arguments, or change one tensor in place with copy_",
    "uploads": "it copies other values from the CPU each time. Pass them as tensor arguments",
    "leftover": "it keeps a new tensor, as in a list or an attribute. Return it, or copy_ it into one that exists",
    "generators": "it sets a generator to another state each time. Seed the generator outside the step",
    "result": "it returns a Python value that keeps changing. Return tensors",
    "scalar": "a Python number that `{}` takes differs between two steps. Pass it as a tensor argument",
}


@dataclass(eq=False)
class _CacheEntry:
    """The calls that have the same signature and flags."""

    inventory: Inventory
    flags: list[bool]
    # These describe the latest recorded run.
    trace: Trace | None = None
    numbers: list[object] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)
    guards: GuardSet | None = None  # None if the next run cannot be compared with it

    is_ready: bool = False
    attempt_count: int = 0  # recorded runs, less replays
    interval: int = _MIN_INTERVAL
    calls_until_recording: int = 0  # replays if is_ready, and otherwise unrecorded runs
    has_failed_verification: bool = False

    def start_interval(self) -> None:
        self.calls_until_recording = self.interval
        self.interval = min(2 * self.interval, _MAX_INTERVAL)

    def reset(self) -> None:
        self.trace, self.guards, self.is_ready, self.calls_until_recording = None, None, False, 0


def _describe_argument(leaf: object) -> Hashable:
    if isinstance(leaf, Tensor):
        if leaf.requires_grad:
            raise make_capture_error(
                "an argument requires a gradient, but the step gets a copy. Let the step refer to it instead"
            )
        return leaf.shape, leaf.dtype
    if leaf is None or isinstance(leaf, bool | str | torch.dtype | torch.device):
        return leaf
    if isinstance(leaf, int | float):
        return (type(leaf).__name__,)
    raise make_capture_error(
        f"an argument is a {type(leaf).__name__}. Pass tensors, numbers, strings, or lists and dicts of them"
    )


def _get_global_modes() -> Hashable:
    return (
        torch.is_grad_enabled(),
        torch.is_autocast_enabled("sinter") and torch.get_autocast_dtype("sinter"),
        torch._C._get_deterministic_algorithms(),
    )


def _read_flags(inventory: Inventory) -> tuple[list[bool], list[Tensor]]:
    """Returns the flags that select a cache entry, and the gradients that exist."""
    gradients = [parameter.grad for parameter in inventory.parameters]
    flags = [module.training for module in inventory.modules]
    flags += [parameter.requires_grad for parameter in inventory.parameters]
    flags += [x is None for x in gradients]
    return flags, [x for x in gradients if x is not None]


class _CapturedStep:
    _instances: ClassVar["weakref.WeakSet[_CapturedStep]"] = weakref.WeakSet()

    def __init__(self, step: Callable[..., Any]) -> None:
        self._instances.add(self)
        self._step = step
        self._entries: OrderedDict[Hashable, list[_CacheEntry]] = OrderedDict()
        self._latest_inventory = Inventory()
        self._ignored_labels: set[str] = set()  # of the counters and logs that the step updates
        self._has_been_ready = False
        self._warnings: set[str] = set()

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_recording():  # it becomes part of the calling step's trace
            return run_unrecorded(self._step, (args, kwargs))
        leaves = [*args, *kwargs.values()]
        structure: Hashable = tuple(kwargs)
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        numbers: list[object] = []
        if len(tensors) < len(leaves):
            leaves, structure = _pytree.tree_flatten((args, kwargs))
            tensors = [x for x in leaves if isinstance(x, Tensor)]
            numbers = [x for x in leaves if isinstance(x, int | float)]
        entry, gradients = self._find_entry((structure, _get_global_modes(), *map(_describe_argument, leaves)))

        if not entry.is_ready and entry.calls_until_recording > 0:
            entry.calls_until_recording -= 1
            return run_unrecorded(self._step, (args, kwargs))
        if not entry.is_ready and entry.guards:
            entry.guards.refresh_updates()
        change = _NUMBERS if entry.guards and numbers != entry.numbers else self._find_change(entry)
        if entry.is_ready and entry.trace and not change:
            if entry.calls_until_recording == 0:
                return self._verify(entry, entry.trace, (args, kwargs))
            outputs = entry.trace.replay(tensors, gradients)
            if outputs is not None:
                entry.calls_until_recording -= 1
                entry.attempt_count = max(entry.attempt_count - 1, 0)
                return entry.trace.build_result(outputs)
            change = "a tensor or a generator that it uses"
        if entry.is_ready:
            entry.is_ready, entry.calls_until_recording, entry.interval = False, 0, _MIN_INTERVAL
            self._release_stale_entries()
        entry.numbers = numbers
        return self._attempt_capture(entry, (args, kwargs), change)

    def _find_entry(self, signature: Hashable) -> tuple[_CacheEntry, list[Tensor]]:
        entries = self._entries.get(signature)
        if entries is None:
            entries = self._entries[signature] = []
            if len(self._entries) > _MAX_SIGNATURES:
                self._entries.popitem(last=False)
        inventory = None
        for entry in entries:
            if entry.inventory is not inventory:
                inventory = entry.inventory
                flags, gradients = _read_flags(inventory)
            if flags == entry.flags:
                return entry, gradients
        flags, gradients = _read_flags(self._latest_inventory)
        entries.append(_CacheEntry(self._latest_inventory, flags))
        del entries[:-_MAX_ENTRIES_PER_SIGNATURE]
        return entries[-1], gradients

    def _release_stale_entries(self) -> None:
        """Guards keep the objects that they expect alive, such as the state of a replaced optimizer."""
        for entries in self._entries.values():
            entries[:] = [entry for entry in entries if not (entry.is_ready and self._find_change(entry))]

    def _find_change(self, entry: _CacheEntry) -> str:
        """Returns the label of a guarded value that differs from the end of the latest recorded run, or ""."""
        if entry.guards is None or (entry.is_ready and entry.guards.check()):
            return ""
        failure = entry.guards.find_failure()
        if failure is None:
            return ""
        guards, _ = build_guards(self._step, entry.coverage, self._ignored_labels)
        if not guards.is_equivalent(entry.guards):
            return f"`{failure.label}`"
        entry.guards = guards
        return ""

    def _find_mutation(self, entry: _CacheEntry) -> str:
        """After a run before which the guards held: returns the label of a value that it both reads and changes."""
        assert entry.guards is not None
        self._ignored_labels.update(entry.guards.remove_failed_updates())
        return self._find_change(entry)

    def _compare_traces(self, earlier: Trace, later: Trace) -> str:
        difference = later.find_difference(earlier)
        if difference != "leftover":
            return difference
        # A guard may hold a container that the step has filled and replaced, as GradScaler does. This renews it.
        for captured in list(self._instances):
            for entry in [entry for entries in captured._entries.values() for entry in entries]:
                captured._find_change(entry)
        if later.find_difference(earlier) == "leftover":
            gc.collect()
        return later.find_difference(earlier)

    def _attempt_capture(self, entry: _CacheEntry, arguments: Arguments, change: str) -> Any:
        """Records a run, and makes `entry` ready if it matches the previous one. `change` is a failed guard's label."""
        earlier = entry.trace if entry.guards else None
        coverage = Coverage()
        try:
            trace, result = Trace.record(self._step, arguments, entry.inventory, coverage)
        except BaseException:
            entry.reset()
            raise
        mutation = self._find_mutation(entry) if earlier and not change else ""
        entry.trace, entry.coverage, entry.guards = trace, coverage, None
        guards, inventory = build_guards(self._step, coverage, self._ignored_labels)
        if inventory.iterator_labels:  # their positions cannot be read
            mutation = f"`{inventory.iterator_labels[0]}`"
        if not inventory.has_same_objects(entry.inventory):
            entry.inventory, entry.flags = inventory, _read_flags(inventory)[0]
        elif coverage.is_complete:
            entry.guards = guards
        self._latest_inventory = entry.inventory
        entry.attempt_count += 1

        difference, _, op = (self._compare_traces(earlier, trace) if earlier and entry.guards else "").partition(" ")
        if trace.errors:
            self._reject(entry, trace.errors[0])
        elif earlier and entry.guards and not (difference or change or mutation):
            self._make_ready(entry)
        elif difference == "scalar" and not change:
            self._reject(entry, _REASONS[difference].format(op))
        elif entry.attempt_count < _MAX_ATTEMPTS:
            pass
        elif change:
            reason = f"{change} keeps changing. Make it a tensor on the device, or use it outside the step"
            (self._reject if difference or change == _NUMBERS else self._suspend)(entry, reason)
        elif difference:
            self._reject(entry, _REASONS[difference])
        elif mutation:
            self._suspend(entry, f"it both reads and changes {mutation}. Update that outside the step")
        else:
            self._suspend(entry, "it uses other modules or parameters each time. Create them outside the step")
        return result

    def _make_ready(self, entry: _CacheEntry) -> None:
        entry.is_ready = self._has_been_ready = True
        entry.interval = _MIN_INTERVAL
        entry.start_interval()
        for label in sorted(self._ignored_labels):
            self._warn_once(
                f"the step changes `{label}`, and a replay does not. If it is needed, update it outside the step"
            )

    def _verify(self, entry: _CacheEntry, replayed: Trace, arguments: Arguments) -> Any:
        """Runs the step's Python again, to detect a change of state that has no guard."""
        trace, result = Trace.record(self._step, arguments, entry.inventory, None)
        difference = self._compare_traces(replayed, trace)
        if not difference and not trace.errors:
            entry.start_interval()
            return result
        entry.reset()
        if difference == "leftover":  # it says nothing about the earlier replays
            return result
        self._warn_once(
            "the step depends on state that cannot be guarded, such as an environment variable or a clock, and that "
            f"state has changed. Up to {entry.interval // 2} earlier calls used its old value. Pass it as an argument"
        )
        if entry.has_failed_verification:
            entry.calls_until_recording = sys.maxsize
            self._warn_once("the step's Python runs in every call from now on, because its replays were stale twice")
        entry.has_failed_verification = True
        return result

    def _reject(self, entry: _CacheEntry, reason: str) -> None:
        """An error is useful in the first calls. Later it would end a training run, so the step runs without replay."""
        if self._has_been_ready:
            self._suspend(entry, reason)
            return
        entry.reset()
        entry.attempt_count = 0
        raise make_capture_error(reason, "This call has run the step.")

    def _suspend(self, entry: _CacheEntry, reason: str) -> None:
        entry.reset()
        entry.attempt_count = 0
        entry.start_interval()
        self._warn_once(f"the step runs without replay, because {reason}")

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            name = getattr(self._step, "__qualname__", type(self._step).__name__)
            warnings.warn(f"sinter: capture of {name}: {message}.", RuntimeWarning, stacklevel=2)


def capture(step: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a function that does what `step` does, but after its first few calls without running its Python.

    Tensor arguments, random numbers and tensors that were changed in place take effect in each call. A new shape or
    mode, or a change of the Python state that the step reads, is captured again. A step that cannot be replayed raises
    an error that says what to change.
    """
    captured = _CapturedStep(step)

    @functools.wraps(step)
    def call(*args: Any, **kwargs: Any) -> Any:
        return captured.call(args, kwargs)

    return call
