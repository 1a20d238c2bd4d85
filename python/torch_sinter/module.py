"""The module `torch.sinter`. Names that `torch.cuda` has too mean the same here."""

import contextlib
import ctypes
import json
from typing import Any

import torch
from torch.accelerator import (
    current_stream,
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    set_stream,
)

from torch_sinter._capture import capture
from torch_sinter._explain import explain
from torch_sinter._library import call

__all__ = [
    "Event",
    "Stream",
    "capture",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "explain",
    "get_amp_supported_dtype",
    "get_device_name",
    "get_per_process_memory_fraction",
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_accumulated_memory_stats",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_device",
    "set_duty",
    "set_per_process_memory_fraction",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "stats",
    "stream",
    "synchronize",
    "target",
]

Device = torch.device | str | int | None

_RNG_STATE_BYTES = 24  # kSinterRngStateBytes
# Without this, torch.utils.checkpoint does not restore the generator, and recomputes with other dropout masks.
_initialized = True
_synchronize = torch.ops.sinter.synchronize.default._op  # an op, so that Ctrl-C can end it


def target() -> str:
    """The name of the target that runs the kernels, such as "cpu"."""
    return call("target")


def stats() -> dict[str, Any]:
    """Counters since the process started. Reading them runs nothing."""
    return json.loads(call("stats"))


def synchronize(device: Device = None) -> None:
    """Runs all recorded work, and raises any error that it holds."""
    set_device(device)
    _synchronize()


def set_duty(percent: float) -> None:
    """Lets the device work for at most this share of the time, from 1 to 100."""
    call("set_duty", ctypes.c_double(percent))


# ---- The device


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def set_device(device: Device) -> None:
    """Only checks its argument, since there is one device. None and negative indices mean the current one."""
    if device is None or (isinstance(device, int) and device <= 0):
        return
    if isinstance(device, int) or torch.device(device) not in (torch.device("sinter"), torch.device("sinter", 0)):
        raise ValueError(f"sinter: there is one device, sinter:0, but {device} was asked for")


class device(contextlib.nullcontext[None]):  # noqa: N801
    """A context in which the given device is the current one."""

    def __init__(self, device: Device) -> None:
        set_device(device)
        super().__init__()


def get_device_name(device: Device = None) -> str:
    set_device(device)
    return f"Sinter ({target()}: {call('description')})"


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The bytes that the budget still has room for, and the device's bytes in all."""
    return torch.accelerator.get_memory_info(device)


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    """Sets the memory budget, as a part of the device's memory."""
    set_device(device)
    call("set_memory_fraction", ctypes.c_double(fraction))


def get_per_process_memory_fraction(device: Device = None) -> float:
    set_device(device)
    now = stats()
    return now["budget_bytes"] / now["total_bytes"]


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.bfloat16, torch.float16]


def is_bf16_supported() -> bool:
    return True


# ---- Streams and events


class Stream(torch.Stream):
    """Every stream is the device's one queue."""

    def __new__(cls, device: Device = None, priority: int = 0, **identity: int) -> "Stream":
        set_device(device)
        return super().__new__(cls, "sinter", priority=priority)


class Event(torch.Event):
    """A point in the queue. With `enable_timing`, recording it runs all work before it."""

    # PyTorch's elapsed_time takes no subclass.
    def __new__(cls, enable_timing: bool = False, blocking: bool = False) -> torch.Event:  # type: ignore[misc]
        return torch.Event("sinter", enable_timing=enable_timing, blocking=blocking)


def default_stream(device: Device = None) -> torch.Stream:
    return current_stream(device)


def stream(stream: torch.Stream | None) -> contextlib.AbstractContextManager[torch.Stream | None]:
    """A context in which the given stream is the current one."""
    return contextlib.nullcontext(stream)


# ---- The default generator


def get_rng_state(device: Device = None) -> torch.Tensor:
    set_device(device)
    state = torch.empty(_RNG_STATE_BYTES, dtype=torch.uint8, device="cpu")
    call("get_rng_state", ctypes.c_void_p(state.data_ptr()))
    return state


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    set_device(device)
    _become(torch.Generator("sinter").set_state(new_state.cpu()))


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: list[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def manual_seed(seed: int) -> None:
    _become(torch.Generator("sinter").manual_seed(int(seed)))


def seed() -> None:
    """Seeds the generator from the system's source of randomness."""
    manual_seed(torch.Generator("sinter").seed())


def initial_seed() -> int:
    return torch.Generator("sinter").set_state(get_rng_state()).initial_seed()


manual_seed_all = manual_seed
seed_all = seed


def _become(generator: torch.Generator) -> None:
    state = generator.get_state()
    call("set_rng_state", ctypes.c_void_p(state.data_ptr()))


def _is_in_bad_fork() -> bool:
    """PyTorch asks this before it seeds the device, which is safe in a forked child too."""
    return False
