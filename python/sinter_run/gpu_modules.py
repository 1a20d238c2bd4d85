"""Makes torch.cuda and torch.mps answer for another device.

Only the user's code is told that those GPUs are there. A library that believed it would go on to call their drivers.
"""

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

_LIBRARIES = {"torch", "torchvision", "triton", "transformers", "accelerate", "peft", "keras", "torchmetrics"}
_LIBRARIES |= {"lightning", "lightning_fabric", "pytorch_lightning"}
# What the modules call each function, and what the device's own module calls it.
_SHARED = """synchronize empty_cache manual_seed manual_seed_all seed seed_all initial_seed get_rng_state set_rng_state
    get_rng_state_all set_rng_state_all memory_allocated max_memory_allocated memory_reserved max_memory_reserved
    memory_stats reset_peak_memory_stats mem_get_info Event Stream stream current_stream default_stream"""
_NAMES = {name: name for name in _SHARED.split()} | {
    "reset_max_memory_allocated": "reset_peak_memory_stats",
    "current_allocated_memory": "memory_allocated",
    "driver_allocated_memory": "memory_reserved",
}
_TENSOR_TYPES = {"Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "Long": torch.int64}
_TENSOR_TYPES |= {"Int": torch.int32, "Byte": torch.uint8, "Bool": torch.bool}


def _is_user(depth: int = 2) -> bool:
    return sys._getframe(depth).f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES


class _Event:
    """For a device that has none, because its ops are done when they return."""

    def __init__(self, **_: object) -> None:
        self.time = 0.0

    def record(self, *_: object) -> None:
        self.time = time.perf_counter()

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end: "_Event") -> float:
        return 1e3 * (end.time - self.time)


def _answers(device: str) -> dict[str, Callable[..., Any]]:
    own = torch.get_device_module(device)

    def forward(name: str) -> Callable[..., Any]:
        function = getattr(own, name, lambda *_, **__: 0)
        if name == "Event" and device == "cpu":
            return _Event
        if name in ("Event", "stream"):
            return function
        # There is one device, so an argument that names it is dropped.
        kept = 1 if name.startswith(("manual_seed", "set_rng")) else 0
        return lambda *args, **_: function(*args[:kept])

    answers = {name: forward(ours) for name, ours in _NAMES.items()}

    def total_memory() -> int:
        return own.mem_get_info()[1] if hasattr(own, "mem_get_info") else 0

    def set_memory_fraction(fraction: float, *_: object, **__: object) -> None:
        # To mps, 0 means no limit, and up to 2 is allowed.
        if hasattr(own, "set_per_process_memory_fraction"):
            own.set_per_process_memory_fraction(min(fraction or 1, 1))

    def name_of(*_: object, **__: object) -> str:
        return own.get_device_name() if hasattr(own, "get_device_name") else device

    # Scripts ask for the capability to learn whether bfloat16 works.
    facts = {"major": 8, "minor": 0, "multi_processor_count": 1}
    return answers | {
        "is_available": lambda: True,
        "is_built": lambda: True,
        "is_initialized": lambda: True,
        "is_bf16_supported": lambda *_, **__: True,
        "is_current_stream_capturing": lambda: False,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda *_, **__: None,
        "set_per_process_memory_fraction": set_memory_fraction,
        "init": lambda: None,
        "get_device_name": name_of,
        "get_device_capability": lambda *_, **__: (8, 0),
        "get_device_properties": lambda *_, **__: SimpleNamespace(name=name_of(), total_memory=total_memory(), **facts),
        "recommended_max_memory": total_memory,
        "memory_summary": lambda *_, **__: f"{answers['memory_allocated']()} bytes allocated",
        "device": lambda *_, **__: contextlib.nullcontext(),
    }


def _answer_users(owner: Any, name: str, answer: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    if isinstance(original, type):

        def make(cls: type, *args: Any, **kwargs: Any) -> Any:
            return (answer if _is_user() else original)(*args, **kwargs)

        setattr(owner, name, type(name, (original,), {"__new__": make}))
        return

    # Libraries must not pick a GPU that is really there, either.
    @functools.wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return answer(*args, **kwargs) if _is_user() else name != "is_available" and original(*args, **kwargs)

    setattr(owner, name, call)


def _imitate_tensor_types(device: str) -> None:
    dtypes: dict[object, torch.dtype] = {}
    for prefix, dtype in _TENSOR_TYPES.items():
        on_cpu = getattr(torch, f"{prefix}Tensor")

        def make(*args: Any, on_cpu: Any = on_cpu) -> torch.Tensor:
            return on_cpu(*args).to(device)

        setattr(torch.cuda, f"{prefix}Tensor", make)
        dtypes[make] = dtypes[f"torch.cuda.{prefix}Tensor"] = dtype
    convert = torch.Tensor.type

    def to_type(tensor: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        return tensor.to(device, dtypes[dtype]) if dtype in dtypes else convert(tensor, dtype, *args, **kwargs)

    torch.Tensor.type = to_type  # type: ignore[method-assign, assignment]


def imitate(device: str) -> None:
    answers = _answers(device)
    for gpu in {"cuda", "mps"} - {device}:
        for owner in (getattr(torch, gpu), getattr(torch.backends, gpu)):
            for name in answers.keys() & vars(owner).keys():
                _answer_users(owner, name, answers[name])
        setattr(torch.Tensor, f"is_{gpu}", property(lambda x: x.device.type == device and _is_user()))
    if device != "cuda":
        _imitate_tensor_types(device)
