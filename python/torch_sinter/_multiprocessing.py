"""Sends device tensors to other processes. The receiver gets a copy, since device memory cannot be shared."""

import warnings
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage, reduce_tensor

from sinter_run.wrapping import around


def _rebuild_storage(host_storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """Runs in the receiver, which registers the device when it unpickles this function."""
    return torch.UntypedStorage(host_storage.nbytes(), device="sinter").copy_(host_storage)


def _reduce_storage(storage: torch.UntypedStorage) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    if storage.device.type != "sinter":
        return reduce_storage(storage)
    return _rebuild_storage, (storage.cpu(),)


def _reduce_parameter(parameter: torch.nn.Parameter) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    if parameter.device.type == "sinter" and parameter.requires_grad:
        warnings.warn(
            "sinter: another process receives a copy of each parameter, so updates in one process do not reach the "
            "other. Use torch.distributed to train one model in several processes.",
            stacklevel=1,
        )
    return reduce_tensor(parameter)


def _share_memory(original: Callable[..., Any], storage: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
    """PyTorch does nothing here for an add-on device, since it assumes that the memory is shared as CUDA's is."""
    if storage.device.type == "sinter":
        raise RuntimeError("sinter: share_memory_: the device's memory cannot be shared; move the tensor to the CPU")
    return original(storage, *args, **kwargs)


def apply() -> None:
    around(torch.UntypedStorage, "share_memory_")(_share_memory)
    ForkingPickler.register(torch.nn.Parameter, _reduce_parameter)
    ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
