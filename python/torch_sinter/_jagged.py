"""Attention over jagged nested tensors. Except on CUDA, PyTorch's converts them to strided nested tensors."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.nested._internal import ops, sdpa
from torch.nested._internal.nested_tensor import nested_view_from_values_offsets_lengths

from sinter_run.wrapping import around


def _pad_sequences(jagged: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns [batch, head, position, feature] padded with zeros, and a [batch, position] mask of valid positions."""
    values, offsets = jagged.transpose(1, 2).values(), jagged.offsets()
    lengths = offsets.diff() if jagged.lengths() is None else jagged.lengths()
    positions = torch.arange(jagged._get_max_seqlen(), device=values.device)
    is_valid = positions < lengths[:, None]
    rows = values[torch.where(is_valid, offsets[:-1, None] + positions, 0)]
    return torch.where(is_valid[:, :, None, None], rows, 0).transpose(1, 2), is_valid


def _unpad_sequences(padded: torch.Tensor, model: Any) -> torch.Tensor:
    """Returns the valid positions of `padded` as a jagged tensor with the offsets and lengths of `model`."""
    offsets = model.offsets()
    rows = torch.arange(model._values.size(1), device=offsets.device, dtype=offsets.dtype)
    sequences = torch.searchsorted(offsets[1:-1].contiguous(), rows, right=True)
    # With explicit lengths, the rows between two sequences belong to neither, and their values are arbitrary.
    positions = (rows - offsets[sequences]).clamp(0, padded.size(2) - 1)
    return nested_view_from_values_offsets_lengths(
        padded.transpose(1, 2)[sequences, positions],
        offsets,
        model.lengths(),
        min_seqlen=model._maybe_min_seqlen,
        max_seqlen=model._maybe_max_seqlen,
    ).transpose(1, 2)


def _compute_attention(
    original: Callable[..., torch.Tensor],
    query: Any,
    key: Any,
    value: Any,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    operands = query, key, value
    if query.device.type != "sinter" or any(x.dim() != 4 or getattr(x, "_ragged_idx", None) != 2 for x in operands):
        return original(*operands, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    query, key, value, attn_mask = sdpa._autocast(*operands, attn_mask)
    sdpa._validate_sdpa_input(query, key, value, attn_mask, dropout_p, is_causal, scale)
    (padded_query, _), (padded_key, is_valid_key), (padded_value, _) = map(_pad_sequences, (query, key, value))
    mask = is_valid_key[:, None, None, :]
    if is_causal:
        mask = mask & mask.new_ones(padded_query.size(2), padded_key.size(2)).tril()
    output = F.scaled_dot_product_attention(
        padded_query, padded_key, padded_value, mask, dropout_p, scale=scale, enable_gqa=enable_gqa
    )
    return _unpad_sequences(output, query)


def apply() -> None:
    around(ops, "jagged_scaled_dot_product_attention")(_compute_attention)
