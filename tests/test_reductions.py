"""Reductions and scans against the CPU."""

import pytest
import torch

from support import DEVICE, assert_close, compare, counting

NAN, INF = float("nan"), float("inf")


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize("dims", [None, 0, -1, (0, 2)], ids=str)
def test_sums_and_spreads(dims):
    def reduce(x):
        return x.sum(dims), x.mean(dims, keepdim=True), x.nansum(dims), torch.var_mean(x, dims), x.std(dims)

    compare(reduce, leaf(5, 3, 37), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0), (1, 1)], ids=str)
def test_degenerate_shapes(shape):
    def reduce(x):
        return x.sum(), x.mean(0), x.prod(-1), x.all(), x.any(0), x.cumsum(0), x.norm(), x.logsumexp(0), x.softmax(0)

    compare(reduce, torch.randn(shape))


def test_strided_and_broadcast_inputs():
    compare(lambda x: (x.permute(2, 0, 1).sum((0, 2)), x[:, ::2].amax(1), x[:1].expand(7, 6, 9).sum(0)), leaf(4, 6, 9))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32], ids=str)
def test_integers_add_up_in_64_bits(dtype):
    def reduce(x):
        return x.sum(1), x.cumsum(1), x[:, :4].prod(1), x.all(1), x.any(), x.max(1), x.count_nonzero(0)

    compare(reduce, torch.randint(0, 2**31 - 1, (4, 300)).to(dtype))


def test_the_requested_dtype_applies_before_the_sum():
    def reduce(x):
        return x.sum(dtype=torch.int32), x.sum(0, dtype=torch.float64), x.long().mean(dtype=torch.float32)

    compare(reduce, torch.randn(6, 7) * 5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bit_floats_add_up_in_float32(dtype):
    ones = torch.ones(2, 8192, dtype=dtype).to(DEVICE)
    assert ones.sum(1).tolist() == ones.t().sum(0).tolist() == ones.cumsum(1)[:, -1].tolist() == [8192, 8192]


def test_a_long_sum_keeps_its_precision():
    x = torch.rand(3_000_000)
    assert_close(x.to(DEVICE).sum().double(), x.double().sum(), rtol=1e-5, atol=0)


def test_variance_survives_a_large_mean():
    x = torch.randn(4, 64) + 3000
    assert_close(x.to(DEVICE).var(1).double(), x.double().var(1), rtol=1e-4, atol=0)


def test_extremes_pick_the_first_of_equals_and_any_nan():
    x = torch.randint(3, (5, 70)).float()
    x[1, 41] = x[1, 60] = x[3, 0] = NAN
    x[4] = -INF
    compare(lambda x: (x.max(1), x.min(0), x.argmax(), x.t().argmin(), x.aminmax(dim=1), x.max(), x.cummax(1)), x)


def test_gradients_of_extremes():
    compare(lambda x: (x.max(1), x.amin(0), x.cummin(1)), leaf(4, 9))


def test_vector_norms():
    orders = [0, 1, 2, 3.5, -1, INF, -INF]
    compare(lambda x: [torch.linalg.vector_norm(x, order, 1) for order in orders], leaf(3, 21), rtol=1e-5, atol=1e-5)


def test_logsumexp_of_infinities():
    compare(lambda x: x.logsumexp(1), torch.tensor([[-INF, -INF], [INF, 1], [1000, 1000], [NAN, 0]]))


def test_scans_trace_and_equality():
    compare(lambda x: (x.cumsum(0), x.cumsum(1), x.trace()), leaf(6, 19), rtol=1e-5, atol=1e-5)
    compare(lambda x: (x.cumprod(1), x.equal(x.double()), x.equal(x + 1), x.equal(x[0])), torch.randn(3, 5))


def test_new_shapes_and_orders_compile_nothing():
    def reduce(rows, order):
        x = torch.randn(rows, 48).to(DEVICE)
        return x.mean(0), x.var(1, correction=order), torch.linalg.vector_norm(x, order, 1)

    for rows in (40, 41):
        with counting():
            held = reduce(rows, 3)
    with counting() as moved:
        held = reduce(43, 2.5)
    assert moved["kernels_loaded"] == 0 and moved["launches"] > 0 and len(held) == 3


@pytest.mark.parametrize("invert", [False, True])
def test_isin(invert):
    x = torch.tensor([[1.0, 2.5, torch.nan], [-0.0, 7.0, 3.0]])
    for candidates in (torch.tensor([[0, 3], [7, 9]]), torch.tensor(torch.nan), torch.tensor([])):
        compare(lambda x, candidates: torch.isin(x, candidates, invert=invert), x, candidates)
