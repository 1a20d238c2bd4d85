"""Sorting, selection, searching and counting against the CPU, at lengths that take each algorithm."""

import pytest
import torch

from support import DEVICE, compare, counting

LENGTHS = [1, 7, 256, 257, 5000]
SPECIAL = [torch.nan, torch.inf, -torch.inf, 0.0, -0.0, -torch.nan]


def with_ties(*shape, dtype=torch.float32):
    x = (torch.randn(shape) * 20).round()
    if dtype.is_floating_point:
        x.view(-1)[torch.randint(x.numel(), (len(SPECIAL),))] = torch.tensor(SPECIAL)
    return (x > 0 if dtype == torch.bool else x.long() if dtype == torch.uint8 else x).to(dtype)


@pytest.mark.parametrize("length", LENGTHS)
def test_sort_is_stable(length):
    def sort(x):
        return x.sort(stable=True), x.sort(descending=True, stable=True), x.t().sort(dim=0, stable=True)

    compare(sort, with_ties(3, length))


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "int32", "int8", "uint8", "bool"])
def test_sort_of_each_dtype(dtype):
    compare(lambda x: x.sort(descending=True, stable=True), with_ties(600, dtype=getattr(torch, dtype)))


def test_sort_tells_large_integers_apart():
    x = torch.cat([torch.randint(-3, 3, (300,)) + 2**62, torch.tensor([2**63 - 1, -(2**63), 2**63 - 1])])
    compare(lambda x: x.sort(stable=True), x)


def test_a_new_length_compiles_no_kernel():
    for length in (1000, 3000):
        with counting() as moved:
            kept = torch.randn(2, length).to(DEVICE).sort()
    assert kept.values.shape == (2, 3000)
    assert moved["kernels_loaded"] == 0 or torch.sinter.target() != "cpu"


@pytest.mark.parametrize(("length", "count"), [(5, 5), (300, 0), (300, 1), (9001, 50), (1000, 400)])
def test_top_k(length, count):
    x = torch.randperm(2 * length).view(2, length).float().requires_grad_()
    compare(lambda x: (x.topk(count), x.topk(count, largest=False), x.kthvalue(max(count, 1))), x)


def test_top_k_never_picks_its_padding():
    values, indices = torch.full((1, 1001), torch.nan).to(DEVICE).topk(20, largest=False)
    assert values.isnan().all()
    assert indices.tolist() == [list(range(20))]


def test_medians_and_modes():
    x = with_ties(4, 301)
    compare(lambda x: (x.median(1), x.nanmedian(1), x.median(), x.nanmedian(), x.nan_to_num().mode().values), x)


@pytest.mark.parametrize("shape", [(0,), (40,), (30, 5), (400, 2)])
def test_unique(shape):
    def distinct(x):
        everything = {"return_inverse": True, "return_counts": True}
        return [
            form(x, dim=dim, **everything) for form in (torch.unique, torch.unique_consecutive) for dim in (None, 0)
        ]

    compare(distinct, torch.randint(-1, 2, shape))


@pytest.mark.parametrize(("low", "high"), [(-300, 700), (2**40, 2**40 + 2**31 - 1), (-(2**63), 2**63 - 1), (5, 6)])
def test_unique_of_many_integers(low, high):
    x = torch.randint(low, high, (50,))[torch.randint(50, (9000,))]
    compare(lambda x: x.unique(return_inverse=True, return_counts=True), x)


def test_long_scans():
    x = torch.randint(-9, 9, (2, 140_001))
    compare(lambda x: (x.cumsum(1), x.t().cumsum(0), x.float().cumsum(1).cummax(1), x[0].cummin(0), x.nonzero()), x)


def test_searches():
    def search(ascending, x):
        found = [torch.searchsorted(ascending, x, right=right) for right in (False, True)]
        return found, torch.bucketize(x, ascending[0]), torch.bucketize(2, ascending[0]), torch.isin(x, ascending)

    compare(search, torch.randint(-50, 50, (3, 70)).sort().values.float(), with_ties(3, 33))


def test_a_nan_is_the_greatest_boundary():
    ascending, x = (torch.tensor(x, device=DEVICE) for x in ([0, 1, 2, torch.nan], [1, 3, torch.nan]))
    assert torch.searchsorted(ascending, x).tolist() == [1, 3, 4]


def test_histograms():
    def count(x, weights):
        whole = (x * 3).abs().long()
        return x.histc(7), x.histc(5, -1, 1), x.histogram(6, weight=weights), whole.bincount(), whole.bincount(weights)

    compare(count, torch.randn(500), torch.rand(500), rtol=1e-5, atol=1e-5)


def test_positions_of_a_fixed_number_of_elements():
    def find(x):
        return [x.nonzero_static(size=size, fill_value=-2) for size in (0, 3, 40)], x[:0].nonzero_static(size=2)

    compare(find, torch.randint(2, (4, 5)))


def test_repeat_interleave():
    x, repeats = torch.randn(4, 3, requires_grad=True), torch.tensor([2, 0, 3, 1])
    compare(lambda x, n: (x.repeat_interleave(n, 0), x.repeat_interleave(n, 0, output_size=6)), x, repeats)
    with pytest.raises(RuntimeError, match="output_size"):
        torch.repeat_interleave(repeats.to(DEVICE), output_size=7).cpu()
