"""The host checks indices and answers reads from what it knows about integer tensors, without running the tape."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

from support import DEVICE, assert_close, difference, hide_from_host


@contextlib.contextmanager
def assert_no_flush():
    before = torch.sinter.stats()
    yield
    assert difference(torch.sinter.stats(), before)["plans_run"] == 0


def count_device_checks(indices, row_count=10):
    """Returns how many checks a loss on these labels puts on the tape."""
    logits = torch.empty(indices.numel(), row_count, device=DEVICE)
    labels = indices.flatten().long()
    before = torch.sinter.stats()["ops"]
    F.nll_loss(logits, labels)
    return torch.sinter.stats()["ops"] - before - 1


def assign(x, key, value):
    x[key] = value
    return x


INTEGER_OPS = {
    "arithmetic": lambda x, y: (x + y, x - 3 * y, x * y, -x, x.abs(), x.clamp(1, 5), torch.maximum(x, y)),
    "division": lambda x, y: (x // 3, x % 3, x.fmod(3), x.div(y | 1, rounding_mode="trunc"), x // (y | 1)),
    "bits": lambda x, y: (x & y, x | y, x ^ y, ~x, x << 3, x >> 2, x << y),
    "comparisons": lambda x, y: (x == y, x != 2, x < y, x >= 1, ~(x > y) & (y <= 3), torch.where(x > y, x, 1)),
    "casts": lambda x, y: [(x * 50).to(t) for t in (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int64)],
    "views": lambda x, y: (x.t().contiguous(), x[1:, ::2] + 1, x.flip(0), x.roll(2, 1), x[0].expand(3, 5) + 0),
    "joins": lambda x, y: (torch.cat([x, y]), torch.stack([x, y, x, y, x], 1), F.pad(x, (1, 2), value=9), x.tril()),
    "reductions": lambda x, y: (x.sum(), x.sum(0), x.prod(1), x.amax(1), x.min(), x.argmax(1), (x > 0).all(1), x.any()),
    "scans": lambda x, y: (x.cumsum(0), x.cumsum(1), (x > 0).cumsum(1), x.cummax(1).values),
    "indexing": lambda x, y: (x[y.long() % 4], x.gather(1, y.long() % 5), x.scatter_add(1, y.long() % 5, y)),
    "writes": lambda x, y: (assign(x.clone(), x > y, 7), assign(y.clone(), (1, slice(2)), 3), y.clone()[1:].mul_(2)),
    "factories": lambda x, y: (x.new_full((3,), 4), x.new_zeros(2), torch.arange(9, 0, -2, device=x.device)),
    "sorting": lambda x, y: (x.sort(stable=True), torch.isin(x, y[0])),
}


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int8, torch.uint8])
@pytest.mark.parametrize("function", INTEGER_OPS.values(), ids=INTEGER_OPS)
def test_host_evaluation_matches_cpu_and_kernels(function, dtype):
    x, y = (torch.randint(-120, 120, (4, 5)).to(dtype) for _ in range(2))
    actual = function(x.to(DEVICE), y.to(DEVICE))
    with assert_no_flush():
        assert_close(actual, function(x, y))
    torch.sinter.synchronize()
    assert_close(actual, function(x, y))


def test_mask_read_does_not_flush_pending_work():
    activations = torch.randn(8, 8).to(DEVICE) @ torch.randn(8, 8).to(DEVICE)
    mask = torch.ones(4, 9000, dtype=torch.long).to(DEVICE)
    with assert_no_flush():
        assert mask[0].all()
        mask[1, 3] = 0
        assert not mask.all()
    assert activations.isfinite().all()


def make_scores():
    return torch.randn(6, 10).to(DEVICE)


def make_large_labels():
    return torch.randint(10, (2**19 + 1,)).index_fill(0, torch.tensor(3), -100).to(DEVICE)


VALID_LABELS = {
    "upload": lambda: torch.tensor([0, 9, -100]).to(DEVICE),
    "constructor": lambda: torch.tensor([0, 9], device=DEVICE),
    "slice of an upload with other values": lambda: torch.arange(50).to(DEVICE)[3:10],
    "shifted": lambda: F.pad(torch.randint(10, (2, 7)).to(DEVICE), (0, 1), value=-100)[:, 1:].reshape(-1),
    "masked on the device": lambda: torch.arange(10).to(DEVICE).masked_fill(make_scores()[0] > 0, -100),
    "argmax": lambda: make_scores().argmax(1),
    "topk": lambda: make_scores().topk(2).indices,
    "argsort": lambda: make_scores().argsort(),
    "bucketize": lambda: torch.bucketize(make_scores(), torch.arange(9.0).to(DEVICE)),
    "arange": lambda: torch.arange(10, device=DEVICE),
    "randint": lambda: torch.randint(10, (50,), device=DEVICE),
    "randperm": lambda: torch.randperm(10, device=DEVICE),
    "comparison": lambda: make_scores() > 0,
    "clamp": lambda: make_scores().long().clamp(0, 9),
    "large upload": make_large_labels,
    "batch of a large upload": lambda: make_large_labels()[torch.randint(1000, (8,), device=DEVICE)],
}


@pytest.mark.parametrize("make_labels", VALID_LABELS.values(), ids=VALID_LABELS)
def test_provably_valid_labels_need_no_device_check(make_labels):
    assert count_device_checks(make_labels()) == 0


def test_unproven_labels_get_a_device_check():
    assert count_device_checks(hide_from_host(torch.arange(3).to(DEVICE))) == 1
    assert count_device_checks(make_scores().fill_(0).argmax(1), row_count=9) == 1


@pytest.mark.parametrize("invalid", [-1, 10, -101])
def test_invalid_label_in_large_upload_raises_at_the_call(invalid):
    labels = make_large_labels().cpu()
    labels[12345] = invalid
    with pytest.raises(IndexError, match=f"index {invalid} is out of range"):
        count_device_checks(labels.to(DEVICE))


WRITES = {
    "in place": lambda x: x.add_(7),
    "view": lambda x: x[1:].fill_(10),
    "upload": lambda x: x.copy_(torch.tensor([0, 0, 10, 0])),
    "partial upload": lambda x: x[2:3].copy_(torch.tensor([10])),
    "float source": lambda x: x.copy_(torch.full((4,), 10.0, device=DEVICE)),
    "other dtype": lambda x: x.view(torch.int32)[::2].fill_(10),
    "float view": lambda x: x.view(torch.float32)[::2].fill_(1),
    "storage": lambda x: x.untyped_storage().fill_(1),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_write_invalidates_earlier_proof(write):
    labels = torch.arange(4).to(DEVICE)
    copy = labels + 0
    assert count_device_checks(labels) == 0
    write(labels)
    assert count_device_checks(copy) == 0
    with pytest.raises(IndexError, match="out of range"):
        count_device_checks(labels)
        torch.sinter.synchronize()


def test_dropped_write_is_forgotten():
    counter = torch.tensor([5]).to(DEVICE)
    make_scores()[hide_from_host(torch.tensor([6]).to(DEVICE))]
    counter += 1
    with pytest.raises(IndexError):
        torch.sinter.synchronize()
    assert (counter + 1).item() == 6


def test_position_counter_stays_known_over_many_steps():
    table, position = torch.randn(300, 2).to(DEVICE), torch.zeros(1, dtype=torch.long, device=DEVICE)
    for _ in range(300):
        table[position]
        position += 1
    with pytest.raises(IndexError, match="index 300"):
        table[position]


def test_evicted_upload_is_checked_by_its_range():
    labels = torch.tensor([0, 10]).to(DEVICE)
    others = [torch.zeros(2**19, dtype=torch.long).to(DEVICE) for _ in range(5)]
    with pytest.raises(IndexError, match="index 10"):
        count_device_checks(labels)
    assert count_device_checks(others[0]) == 0


def test_integer_division_by_zero_raises_at_the_call():
    x = torch.arange(3).to(DEVICE)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        x // x
