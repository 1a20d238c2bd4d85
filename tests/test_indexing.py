"""Reads and writes at positions that tensors give, against the CPU."""

import pytest
import torch
import torch.nn.functional as F

from support import DEVICE, assert_close, compare, counting


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize("options", [{}, {"padding_idx": 2}, {"scale_grad_by_freq": True}], ids=str)
def test_embedding(options):
    compare(lambda ids, table: F.embedding(ids, table, **options), torch.randint(7, (4, 9)), leaf(11, 20))


def test_embedding_of_odd_index_tensors():
    def look_up(ids, table):
        return F.embedding(ids.int().t(), table), F.embedding(ids[0, 0], table), F.embedding(ids[:0], table)

    compare(look_up, torch.randint(7, (4, 9)), leaf(7, 5))


def test_index_select_gather_and_take():
    def read(x, index):
        return (
            [x.index_select(dim, index[0, 0]) for dim in range(3)],
            [x.gather(dim, index) for dim in range(3)],
            x.transpose(0, 2).take(index * 9 - 20),
        )

    compare(read, leaf(5, 6, 7), torch.randint(5, (3, 4, 6)), rtol=1e-5, atol=1e-5)


def test_tensors_of_rank_0():
    def use(x, i):
        return x.gather(0, i), x.index_select(0, i), x.scatter_add(0, i, x), x.index_fill(0, i, 2), x.index_add(0, i, x)

    compare(use, torch.tensor(1.5), torch.tensor(0))


def test_advanced_indexing():
    def read(x, i, j):
        return x[i], x[:, i, j], x[i, :, j], x[..., j], x[1, i, None, :, j], x.permute(3, 1, 0, 2)[j], x[i[:0]]

    compare(read, leaf(4, 5, 6, 7), torch.randint(-4, 4, (3, 1)), torch.randint(-4, 4, (2,)), rtol=1e-5, atol=1e-5)


def test_masks():
    def read(x, mask):
        return x[mask], x[:, mask[0]], x[mask & False], x.masked_select(mask[..., None]), mask.nonzero()

    compare(read, leaf(4, 5, 3), torch.rand(4, 5) < 0.5)


def test_indices_on_the_cpu_are_read_at_the_call():
    x, rows, mask = torch.randn(5, 3), torch.tensor([4, -2]), torch.tensor([True, False, True])
    expected = x[rows], x[:, mask]
    actual = x.to(DEVICE)[rows], x.to(DEVICE)[:, mask]
    rows.zero_()
    mask.zero_()
    assert_close(actual, expected)


def test_indexed_writes():
    def write(x, rows, values, mask):
        x[rows] = values
        x[:, 1:4].index_put_((rows % 2,), values[:, :3], accumulate=True)
        x.t()[rows, rows] = 7
        x[mask] = x[mask] * 2
        x.put_(rows * 3, values[0, :3]).put_(rows * 0, values[1, :3], accumulate=True)

    compare(write, torch.randn(6, 8), torch.tensor([4, -1, 0]), torch.randn(3, 8), torch.rand(6, 8) < 0.5)


def test_filling_under_a_mask_reads_nothing():
    x = torch.randn(6, 8)
    ours = x.to(DEVICE)
    with counting():
        before = torch.sinter.stats()["plans_run"]
        ours[ours > 0] = 0.5
        ours[:, ours[0] < 0] = torch.tensor(-1.0)
        assert torch.sinter.stats()["plans_run"] == before
    x[x > 0] = 0.5
    x[:, x[0] < 0] = -1
    assert_close(ours, x)


@pytest.mark.parametrize("dim", [0, 1])
def test_scatter(dim):
    def write(x, index, source):
        unique = torch.tensor([[2, 0, 1], [0, 1, 3]], device=x.device)
        return x.scatter(dim, unique, source[:2, :3]), x.scatter(dim, index, 1.5), x.scatter_add(dim, index, source)

    compare(write, leaf(5, 9), torch.randint(5, (4, 8)), leaf(4, 8))


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_combining_writes(dtype, include_self):
    def write(x, index, source):
        kinds = ["prod", "mean", "amax", "amin"]
        return (
            [x.scatter_reduce(0, index, source, kind, include_self=include_self) for kind in ["sum", *kinds]],
            [x.index_reduce(0, index[:, 0], source, kind, include_self=include_self) for kind in kinds],
        )

    compare(write, (torch.randn(5, 4) * 4).to(dtype), torch.randint(4, (7, 3)), (torch.randn(7, 4) * 4).to(dtype))


@pytest.mark.parametrize("dim", [0, 1])
def test_writes_of_slices(dim):
    def write(x, source):
        index = torch.tensor([3, 0, 2], device=x.device)
        source = source.movedim(0, dim)
        added = x.index_add(dim, index // 2, source, alpha=0.5)
        return (
            added,
            x.index_copy(dim, index, source),
            x.index_fill(dim, -index, 2),
            x.index_fill(dim, index, source[0, 0].detach()),  # the value's gradient needs unique, a fallback
        )

    compare(write, leaf(9, 9), leaf(3, 9))


@pytest.mark.parametrize("shape", [(1,), (1, 1), (1, 3), (1, 40)], ids=str)
def test_scatter_accumulates_into_single_row(shape):
    def accumulate(x, index, source):
        expanded_index = index.view(-1, *[1] * (x.dim() - 1)).expand_as(source)
        return (
            x[index],
            x.index_add(0, index, source),
            x.index_put((index,), source, accumulate=True),
            x.scatter_reduce(0, expanded_index, source, "amax"),
        )

    compare(accumulate, torch.randn(shape, requires_grad=True), torch.zeros(5).long(), torch.randn(5, *shape[1:]))
