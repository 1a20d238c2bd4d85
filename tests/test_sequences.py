"""Embedding bags, segment reductions and the CTC loss against the CPU."""

import pytest
import torch
import torch.nn.functional as F

from support import DEVICE, compare

OFFSETS = torch.tensor([0, 0, 4, 5, 12])


@pytest.mark.parametrize("options", [{}, {"padding_idx": 2}, {"include_last_offset": True}, {"max_norm": 1.0}], ids=str)
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(mode, options):
    def bag(ids, table, offsets, weights):
        return F.embedding_bag(ids, table * 1, offsets, mode=mode, per_sample_weights=weights, **options)

    weights = torch.randn(12, requires_grad=True) if mode == "sum" else None
    compare(bag, torch.randint(5, (12,)), torch.randn(7, 19, requires_grad=True), OFFSETS, weights)


@pytest.mark.parametrize(
    ("ids", "offsets", "message"), [([7], [0], "index 7"), ([1, 2], [1], "offsets"), ([1], [0, 2], "offsets")]
)
def test_embedding_bag_refuses_bad_positions(ids, offsets, message):
    ids, table, offsets = (x.to(DEVICE) for x in (torch.tensor(ids), torch.ones(7, 2), torch.tensor(offsets)))
    with pytest.raises(RuntimeError, match=message):
        F.embedding_bag(ids, table, offsets).cpu()


@pytest.mark.parametrize("how", ["sum", "mean", "prod", "max", "min"])
def test_segment_reduce(how):
    def reduce(x, offsets):
        return torch.segment_reduce(x, how, lengths=offsets.diff()), torch.segment_reduce(
            x, how, offsets=offsets[2:], initial=2
        )

    compare(reduce, torch.randn(12, 3).mul(2).round().requires_grad_(), OFFSETS)


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("padded", [False, True])
def test_ctc_loss(padded, zero_infinity):
    # Among them are an empty target, and one that is too long for its frames.
    frames, labels = [30, 17, 9, 3, 0], [8, 5, 0, 6, 0]
    targets = torch.randint(1, 4, (5, 9) if padded else (sum(labels),))

    def loss(logits, targets):
        return F.ctc_loss(logits.log_softmax(2), targets, frames, labels, reduction="none", zero_infinity=zero_infinity)

    compare(loss, torch.randn(30, 5, 4, requires_grad=True), targets, rtol=1e-4, atol=1e-4)


def test_ctc_loss_refuses_an_unknown_class():
    with pytest.raises(RuntimeError, match="ctc_loss: a target"):
        F.ctc_loss(torch.zeros(4, 1, 3, device=DEVICE), torch.tensor([[3]], device=DEVICE), [4], [1]).item()
