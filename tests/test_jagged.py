"""Nested tensors with the jagged layout."""

import pytest
import torch
import torch.nn.functional as F
from torch.nested import nested_tensor_from_jagged

from support import DEVICE, assert_close, compare, no_fallback


@pytest.mark.parametrize(
    ("key_offsets", "lengths", "options"),
    [
        ([0, 3, 3, 9], None, {}),
        ([0, 3, 3, 9], None, {"is_causal": True, "scale": 0.3}),
        ([0, 5, 7, 9], None, {"enable_gqa": True}),
        ([0, 3, 3, 9], [2, 0, 4], {}),
    ],
)
def test_attention_matches_attention_over_each_sequence(key_offsets, lengths, options):
    offsets = [[0, 3, 3, 9], key_offsets, key_offsets]
    key_heads = 1 if "enable_gqa" in options else 2
    inputs = [torch.randn(9, heads, 4, requires_grad=True) for heads in (2, key_heads, key_heads)]

    def get_sequence(values, offsets, index):
        end = offsets[index + 1] if lengths is None else offsets[index] + lengths[index]
        return values[offsets[index] : end]

    def make_jagged(values, offsets):
        own_lengths = lengths and torch.tensor(lengths).to(DEVICE)
        return nested_tensor_from_jagged(values.to(DEVICE), torch.tensor(offsets).to(DEVICE), own_lengths)

    def attend_over_sequence(index):
        sequences = [get_sequence(x, own, index).transpose(0, 1) for x, own in zip(inputs, offsets, strict=True)]
        return F.scaled_dot_product_attention(*sequences, **options).transpose(0, 1)

    with no_fallback():
        operands = [make_jagged(x, own).transpose(1, 2) for x, own in zip(inputs, offsets, strict=True)]
        output = F.scaled_dot_product_attention(*operands, **options).transpose(1, 2).values()
    actual = torch.cat([get_sequence(output, offsets[0], index) for index in (0, 2)])
    expected = torch.cat([attend_over_sequence(index) for index in (0, 2)])
    results = [(y, torch.autograd.grad(y.square().sum(), inputs)) for y in (actual, expected)]
    assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.softmax(1).values(),
        lambda x: x.detach().sum(1),
        lambda x: x.to_padded_tensor(-1.5),
        lambda x: F.linear(x, x.values()[:2]).values(),
    ],
)
def test_ops_along_the_ragged_dimension(function):
    values, offsets = torch.randn(9, 4, requires_grad=True), torch.tensor([0, 3, 3, 4, 9])
    compare(lambda *xs: function(nested_tensor_from_jagged(*xs)), values, offsets, strides=False)


@pytest.mark.parametrize("padding", [-3.0, float("inf"), float("-inf")])
@pytest.mark.parametrize("dtype", [torch.int8, torch.int64])
def test_integer_padding_saturates_and_long_sequences_are_truncated(padding, dtype):
    def pad(values, offsets):
        return torch.ops.aten._jagged_to_padded_dense_forward(values, [offsets], [3], padding)

    compare(pad, torch.arange(7).to(dtype), torch.tensor([0, 2, 7], dtype=torch.int32))
