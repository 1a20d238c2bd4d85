"""Flash attention in both directions."""

import pytest
import torch
import torch.nn.functional as F

from support import DEVICE, assert_close, compare

attend = F.scaled_dot_product_attention
CLOSE = {"rtol": 1e-4, "atol": 1e-4, "strides": False}


def heads(length, width, count=3, dtype=torch.float32):
    return torch.randn(2, count, length, width).to(dtype).requires_grad_()


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys", "width"), [(1, 1, 1), (1, 70, 16), (37, 37, 20), (150, 290, 48)])
def test_sizes(queries, keys, width, causal):
    arguments = heads(queries, width), heads(keys, width), heads(keys, width + 3)
    compare(lambda q, k, v: attend(q, k, v, is_causal=causal), *arguments, **CLOSE)


def test_masks_with_a_row_that_sees_nothing():
    mask = torch.rand(2, 1, 40, 140) < 0.5
    mask[0, 0, 3] = False
    compare(attend, heads(40, 8), heads(140, 8), heads(140, 8), mask, **CLOSE)


@pytest.mark.parametrize("learned", [False, True])
def test_added_bias(learned):
    bias = torch.randn(3, 9, 11).requires_grad_(learned)
    compare(lambda *xs: attend(*xs, scale=0.7), heads(9, 8), heads(11, 8), heads(11, 8), bias, **CLOSE)


def test_queries_share_keys():
    arguments = heads(70, 16, 6), heads(70, 16, 2), heads(70, 16, 2)
    compare(lambda *xs: attend(*xs, is_causal=True, enable_gqa=True), *arguments, **CLOSE)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.bfloat16, 3e-2)])
def test_other_floats(dtype, tolerance):
    compare(attend, *(heads(30, 16, dtype=dtype) for _ in range(3)), strides=False, rtol=tolerance, atol=tolerance)


def test_dropout_drops_the_same_weights_in_both_directions():
    length, rate = 150, 0.25
    q, k, v, seed = (heads(length, width) for width in (8, 8, length, length))

    def dropped(*arguments):
        torch.manual_seed(5)
        return attend(*(x.to(DEVICE) for x in arguments), dropout_p=rate).cpu()

    # With the identity for values, the result is the weights themselves.
    kept = dropped(q, k, torch.eye(length).expand(2, 3, -1, -1)) != 0
    assert kept.float().mean().item() == pytest.approx(1 - rate, abs=0.01)
    ours = dropped(q, k, v)
    theirs = ((q @ k.mT / 8**0.5).softmax(-1) * kept / (1 - rate)) @ v
    results = [(y, torch.autograd.grad(y, (q, k, v), seed)) for y in (ours, theirs)]
    assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_torch_nn(norm_first):
    layer = torch.nn.TransformerEncoderLayer(
        8, 2, 16, activation="gelu", batch_first=True, norm_first=norm_first
    ).eval()
    padding = torch.arange(5) >= torch.tensor([[5], [3], [0]])

    @torch.no_grad()
    def infer(x, padding, causal):
        layer.to(x.device)
        attended = [layer.self_attn(x, x, x, padding, average_attn_weights=mean) for mean in (False, True)]
        return attended, layer(x), layer(x, causal), layer(x, None, padding), layer(x, causal, padding)

    compare(infer, torch.randn(3, 5, 8), padding, torch.ones(5, 5).triu(1) > 0, strides=False, rtol=1e-4, atol=1e-5)
