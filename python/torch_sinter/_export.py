"""Makes torch.export decompose the device's fused attention op, which no other device or runtime implements."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram

from sinter_run.wrapping import around

_FUSED_ATTENTION = torch.ops.aten._scaled_dot_product_fused_attention_overrideable.default


def _get_dimension_order(tensor: torch.Tensor) -> list[int]:
    """Returns the dimensions from outermost to innermost. A broadcast dimension counts as outermost."""
    return sorted(range(tensor.dim()), key=lambda dim: tensor.stride(dim) or math.inf)[::-1]


def _decompose_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_bias: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    compute_dtype = torch.promote_types(query.dtype, torch.float32)
    group_size = query.size(1) // key.size(1)
    if group_size != 1:
        key, value = key.repeat_interleave(group_size, 1), value.repeat_interleave(group_size, 1)
    scores = query.to(compute_dtype) @ key.to(compute_dtype).mT
    scores = scores * (1 / torch.sym_sqrt(query.size(3)) if scale is None else scale)  # type: ignore[attr-defined]
    if attn_bias is not None:
        scores = scores + attn_bias
    if is_causal:
        scores = scores.masked_fill(~scores.new_ones(scores.shape[2:], dtype=torch.bool).tril(), -math.inf)
    weights = torch.ops.aten._safe_softmax(scores, -1)
    if dropout_p > 0:
        weights = torch.dropout(weights, dropout_p, True)
    output = (weights @ value.to(compute_dtype)).to(query.dtype)

    # The views that follow in the graph were traced with the strides of the fused op.
    order = _get_dimension_order(torch.empty_like(query) if output.shape == query.shape else query)
    output = output.permute(order).contiguous().permute([order.index(dim) for dim in range(4)])
    return output, scores.logsumexp(-1), None, None, query.size(2), key.size(2), None, None, None


def _run_decompositions(
    original: Callable[..., ExportedProgram],
    program: ExportedProgram,
    decomp_table: Any = None,
    *args: Any,
    **kwargs: Any,
) -> ExportedProgram:
    """Extends only this call's table: Inductor shares the default table, and rejects an entry for the op."""
    table = torch.export.default_decompositions() if decomp_table is None else decomp_table
    return original(program, {_FUSED_ATTENTION: _decompose_attention} | dict(table.items()), *args, **kwargs)


def apply() -> None:
    around(ExportedProgram, "run_decompositions")(_run_decompositions)
