"""What is particular to the GPU targets: running ahead, rounding products only where allowed, and staged uploads."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import DEVICE, assert_close, compare, counting

pytestmark = pytest.mark.skipif(torch.sinter.target() == "cpu", reason="needs a GPU target")


class Twins:
    """One model on the device and on the CPU."""

    def __init__(self):
        layers = [layer for _ in range(12) for layer in (nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh())]
        self.theirs = nn.Sequential(*layers)
        self.ours = copy.deepcopy(self.theirs).to(DEVICE)
        self.optimizers = [torch.optim.SGD(model.parameters(), lr=1e-3) for model in (self.ours, self.theirs)]

    def step(self, x, labels, scale=1.0, end=lambda logits: logits):
        for model, optimizer, device in zip((self.ours, self.theirs), self.optimizers, (DEVICE, "cpu"), strict=True):
            optimizer.zero_grad()
            loss = F.cross_entropy(end(model(x.to(device) * scale)), labels.to(device))
            loss.backward()
            optimizer.step()
            yield loss.item()

    def train(self, steps, **options):
        for _ in range(steps):
            ours, theirs = self.step(torch.randn(32, 8), torch.randint(8, (32,)), **options)
            assert ours == pytest.approx(theirs, rel=1e-3)
        assert_close(self.ours.state_dict(), self.theirs.state_dict(), rtol=1e-3, atol=1e-4)


def test_most_of_a_step_runs_while_it_is_recorded():
    twins = Twins()
    twins.train(3)
    with counting() as moved:
        twins.train(2, scale=3.0)
    assert moved["plans_built"] == 0
    assert moved["launches_ahead"] > 0.8 * moved["launches"]


def test_a_step_that_takes_another_turn_loses_nothing():
    twins = Twins()
    twins.train(3)
    twins.train(1, end=torch.neg)
    twins.train(1)


def test_a_bad_label_that_was_met_ahead_leaves_the_weights():
    twins = Twins()
    twins.train(3)
    with pytest.raises(IndexError, match="nll_loss: index 8"):
        next(twins.step(torch.randn(32, 8), torch.full((32,), 8)))
    assert_close(list(twins.ours.parameters()), list(twins.theirs.parameters()), rtol=1e-3, atol=1e-4)


def test_float32_is_rounded_only_where_pytorch_s_settings_allow_it():
    x, identity = torch.full((64, 64), 1 + 2**-16).to(DEVICE), torch.eye(64).to(DEVICE)

    def are_exact():
        convolved = F.conv2d(x.view(1, 64, 8, 8), identity.view(64, 64, 1, 1))
        return [bool((y == 1 + 2**-16).all()) for y in (x @ identity, convolved)]

    has_tf32 = torch.sinter.target() == "cuda"
    assert are_exact() == [True, True]
    try:
        torch.backends.cudnn.allow_tf32 = True
        assert are_exact() == [True, not has_tf32]
        torch.set_float32_matmul_precision("high")
        assert are_exact() == [not has_tf32, not has_tf32]
    finally:
        torch.backends.cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")


def test_the_driver_folds_no_nan_away():
    def undefined(x):
        zeros = torch.zeros_like(x)
        return zeros * x, x * zeros, zeros / (x - x), x - x, zeros[:0].sum() * x, zeros[:0].mean()

    compare(undefined, torch.tensor([torch.inf, torch.nan, -1.0]))


def test_subnormals_can_be_told_apart():
    x = torch.tensor([0, 1, 2, 7, -(2**31), -(2**31) + 1], dtype=torch.int32).view(torch.float32)

    def bits(x, y):
        return x == y, x.nextafter(y).view(torch.int32), x.frexp(), x.flatten().argsort(stable=True)

    compare(bits, x.view(-1, 1), x)


def test_uploads_larger_than_the_staging_memory_arrive_whole():
    pieces = [torch.arange(7_000_000, dtype=torch.int32) + i for i in range(4)]
    assert_close([piece.to(DEVICE) for piece in pieces], pieces)
