"""Patches the parts of PyTorch's Python that would use the device's addresses, read too often, or fail obscurely."""

from collections.abc import Callable
from typing import Any

import torch
import torch.utils.dlpack

from sinter_run.wrapping import around, optional_patch, require_names


def _swap_bytes_on_cpu(original: Callable[..., None], storage: torch.UntypedStorage, *args: Any, **kwargs: Any) -> None:
    """PyTorch swaps bytes through the storage's address, and the device's addresses are not mapped."""
    if storage.device.type != "sinter":
        original(storage, *args, **kwargs)
        return
    host = storage.cpu()
    original(host, *args, **kwargs)
    storage.copy_(host)


def _format_values_on_cpu(original: Callable[..., str], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> str:
    """PyTorch picks a number format with a dozen ops and reads, each of which would need a kernel."""
    return original(tensor.cpu() if tensor.device.type == "sinter" else tensor, *args, **kwargs)


def _refuse_dlpack(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], torch.Tensor) and args[0].device.type == "sinter":
        raise BufferError("sinter: the device's memory cannot be shared through DLPack. Copy it with .cpu() first.")
    return original(*args, **kwargs)


def _name_other_gpus(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """PyTorch keeps streams for one kind of accelerator, and asserts that every gradient's device has one."""
    try:
        return original(*args, **kwargs)
    except RuntimeError as error:
        if "INTERNAL ASSERT" not in str(error) or "_stream" not in str(error):
            raise
    raise RuntimeError(
        "sinter: PyTorch cannot run a backward pass on cuda or mps in a process that has imported torch_sinter. "
        "Move the tensors to 'sinter', or train on that GPU in another process."
    )


def apply() -> None:
    for owner, name in [(torch.Tensor, "__dlpack__"), (torch.Tensor, "__dlpack_device__")]:
        around(owner, name)(_refuse_dlpack)
    for module in (torch, torch.utils.dlpack):
        around(module, "to_dlpack")(_refuse_dlpack)
    around(torch.UntypedStorage, "_byteswap")(_swap_bytes_on_cpu)
    with optional_patch("the error message for a backward pass on cuda or mps"):
        require_names(torch.autograd, "_engine_run_backward")
        around(torch.autograd, "_engine_run_backward")(_name_other_gpus)
    with optional_patch("the patch that formats tensors on the CPU"):
        require_names(torch._tensor_str, "_tensor_str")
        around(torch._tensor_str, "_tensor_str")(_format_values_on_cpu)
