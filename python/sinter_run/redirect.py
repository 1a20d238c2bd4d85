"""Makes the names "cuda" and "mps" mean another device, wherever PyTorch takes a device."""

import importlib
import multiprocessing.spawn
from collections.abc import Callable
from typing import Any

import torch

from sinter_run import gpu_modules
from sinter_run.wrapping import around, optional_patch

_GPUS = ("cuda", "mps")
# These take a device, and are no ATen ops.
_CONSTRUCTORS = ("tensor", "as_tensor", "asarray", "from_dlpack", "set_default_device")
_destination: str | None = None


def redirected(device: Any) -> Any:
    """The device that stands for this one. Anything that names no GPU stays as it is."""
    if isinstance(device, torch.device):
        return torch.device(_destination) if _destination and device.type in (*_GPUS, _destination) else device
    return _destination if _destination and isinstance(device, str) and device.partition(":")[0] in _GPUS else device


def _translate(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    for name in ("device", "device_type"):
        if name in kwargs:
            kwargs[name] = _destination if type(kwargs[name]) is int else redirected(kwargs[name])
    return original(*map(redirected, args), **kwargs)


def _translate_to(original: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Here alone, a number in first place is a GPU's."""
    first = [_destination if type(x) is int else x for x in args[:1]]
    return _translate(original, tensor, *first, *args[1:], **kwargs)


def _takes_device(name: str) -> bool:
    return any(
        x.name == "device"
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name}")
        for x in schema.arguments
    )


def _redirect_constructors() -> None:
    with optional_patch("the redirection of `with torch.device(...)`"):
        device_module = importlib.import_module("torch.utils._device")
        device_module._device_constructors()  # it caches the functions as they are now
        around(device_module.DeviceContext, "__init__")(_translate)
    for owner in (torch, torch.fft, torch.Tensor):
        prefix = "fft_" if owner is torch.fft else ""
        for name in dir(owner):
            if name[0].islower() and (name in (*_CONSTRUCTORS, "new_tensor") or _takes_device(prefix + name)):
                around(owner, name)(_translate_to if name == "to" else _translate)
                with optional_patch("the registration of redirected functions with TorchScript"):
                    torch.jit._builtins._register_builtin(getattr(owner, name), f"aten::{prefix}{name}")


def _redirect_tensors(device: str) -> None:
    def move(tensor: Any, _: object = None, non_blocking: bool = False, **options: Any) -> Any:
        options.pop("device", None)
        return tensor.to(device=torch.device(device), non_blocking=non_blocking, **options)

    torch.Tensor.cuda = torch.UntypedStorage.cuda = torch.TypedStorage.cuda = move  # type: ignore[assignment, method-assign]

    if device == "cpu":
        torch.Tensor.pin_memory = lambda tensor, *_: tensor  # type: ignore[method-assign, assignment]

    real = torch.Generator

    class Like(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

    class Generator(real, metaclass=Like):  # type: ignore[misc, valid-type]
        def __new__(cls, device: Any = "cpu") -> Any:
            return real(redirected(device))

    torch.Generator = Generator  # type: ignore[misc]


def _redirect_training(device: str) -> None:
    with optional_patch("the redirection of Module.to"):
        around(torch._C._nn, "_parse_to")(_translate)
    around(torch.autocast, "__init__")(_translate)
    for name in ("is_autocast_enabled", "get_autocast_dtype"):
        around(torch, name)(_translate)

    @around(torch.amp.GradScaler, "__init__")
    def start_scaler(original: Callable[..., None], self: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        original(self, redirected(device), *args, **kwargs)

    def restore(storage: Any, location: str) -> Any:
        return storage.to(device=torch.device(device)) if location.partition(":")[0] in _GPUS else None

    torch.serialization.register_package(15, lambda _: None, restore)


def _redirect_distributed(device: str) -> None:
    @around(torch.distributed, "init_process_group")
    def start(original: Callable[..., None], backend: Any = None, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("device_id", None)
        original("gloo" if backend is None or "nccl" in backend else backend, *args, **kwargs)

    around(importlib.import_module("torch.distributed.device_mesh"), "init_device_mesh")(_translate)

    @around(torch.nn.parallel.DistributedDataParallel, "__init__")
    def wrap(
        original: Callable[..., None],
        self: Any,
        module: Any,
        device_ids: Any = None,
        output_device: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        original(self, module, None, None, *args, **kwargs)

    # There is one device, so this is the module alone.
    @around(torch.nn.DataParallel, "__init__")
    def wrap_alone(_: object, self: Any, module: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        torch.nn.Module.__init__(self)
        self.module, self.device_ids = module.to(device), []


class _InChild:
    """Redirects a spawned process as it is unpickled there, which is before the script is imported again."""

    def __reduce__(self) -> tuple[Any, ...]:
        return redirect, (_destination,)


def redirect(device: str = "sinter") -> None:
    """From now on, and in processes that this one spawns, "cuda" and "mps" mean `device`."""
    global _destination  # noqa: PLW0603
    if _destination is not None:
        return
    if device == "sinter":
        import torch_sinter  # noqa: F401
    _destination = device
    with optional_patch("the redirection of tensor constructors", is_atomic=False):
        _redirect_constructors()
    _redirect_tensors(device)
    _redirect_training(device)
    if device != "cuda":
        _redirect_distributed(device)
    gpu_modules.imitate(device)

    @around(multiprocessing.spawn, "get_preparation_data")
    def prepare(original: Callable[..., dict[str, Any]], name: str) -> dict[str, Any]:
        return original(name) | {"sinter": _InChild()}
