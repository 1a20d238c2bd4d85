"""Gives fake tensors the strides of the device's real results, which the views in a traced graph depend on.

PyTorch's meta functions assume that an unknown device makes these results contiguous, or lays them out as CUDA does.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch._subclasses.fake_tensor import FakeTensorMode

from sinter_run.wrapping import around

# For each of an op's first results, the indices of the arguments that decide its memory format: it is channels-last if
# any of them is, and otherwise contiguous.
_FORMAT_SOURCES: dict[str, list[tuple[int, ...]]] = {
    "convolution": [(0, 1)],
    "_convolution": [(0, 1)],
    "convolution_backward": [(1, 2), (2,)],
    "avg_pool3d": [(0,)],
    "avg_pool3d_backward": [(1,)],
    "_adaptive_avg_pool3d": [(0,)],
    "_adaptive_avg_pool3d_backward": [(1,)],
    "adaptive_max_pool3d": [(0,), (0,)],
    "adaptive_max_pool3d_backward": [(1,)],
    "fractional_max_pool2d_backward": [(1,)],
    "fractional_max_pool3d_backward": [(1,)],
    "max_unpool2d": [(0,)],
    "max_unpool3d": [(0,)],
    "reflection_pad2d_backward": [(1,)],
    "reflection_pad3d": [(0,)],
    "reflection_pad3d_backward": [(1,)],
    "replication_pad2d_backward": [(1,)],
    "replication_pad3d": [(0,)],
    "replication_pad3d_backward": [(1,)],
    "upsample_bicubic2d_backward": [(0,)],
    "_upsample_bicubic2d_aa_backward": [(0,)],
    "_upsample_lanczos2d_aa_backward": [(0,)],
    "upsample_nearest3d_backward": [(0,)],
    "_upsample_nearest_exact3d_backward": [(0,)],
    "native_batch_norm_backward": [(1,)],
    "channel_shuffle": [(0,)],
    "pixel_shuffle": [()],
    "pixel_unshuffle": [()],
    "nonzero_static": [()],
}


def _choose_memory_format(op_name: str, sources: list[torch.Tensor]) -> torch.memory_format:
    for source in sources:
        is_unbatched = "3d" in op_name and source.dim() == 4
        if not is_unbatched and (memory_format := suggest_memory_format(source)) != torch.contiguous_format:
            return memory_format
    return torch.contiguous_format


def _dispatch_fake(original: Callable[..., Any], mode: FakeTensorMode, op: Any, *arguments: Any) -> Any:
    result = original(mode, op, *arguments)
    op_name = op.name().removeprefix("aten::")
    if op_name not in _FORMAT_SOURCES or result is NotImplemented:
        return result
    _, args, _ = arguments
    if args[0].device.type != "sinter":
        return result
    outputs = [result] if isinstance(result, torch.Tensor) else list(result)
    with mode:
        for index, source_indices in enumerate(_FORMAT_SOURCES[op_name]):
            if outputs[index] is not None:
                memory_format = _choose_memory_format(op_name, [args[i] for i in source_indices])
                outputs[index] = torch.empty_like(outputs[index], memory_format=memory_format)
    return outputs[0] if isinstance(result, torch.Tensor) else tuple(outputs)


def apply() -> None:
    around(FakeTensorMode, "_dispatch_impl")(_dispatch_fake)
