"""Losses against the CPU, forward and backward."""

import pytest
import torch
import torch.nn.functional as F

from support import compare

CLOSE = {"rtol": 1e-5, "atol": 1e-5}
each_reduction = pytest.mark.parametrize("reduction", ["none", "mean", "sum"])


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@each_reduction
@pytest.mark.parametrize(("scores", "labels"), [((11,), ()), ((9, 11), (9,)), ((2, 11, 3, 5), (2, 3, 5))], ids=str)
def test_cross_entropy(scores, labels, reduction):
    def losses(x, target, weight):
        ignoring = F.cross_entropy(x, target, weight, ignore_index=3, reduction=reduction)
        return F.cross_entropy(x, target, reduction=reduction), ignoring

    compare(losses, leaf(*scores), torch.randint(2, 6, labels), torch.rand(11), **CLOSE)


def test_cross_entropy_with_smoothing_and_padding():
    target = torch.tensor([1, -100, 4, -100, 0])
    compare(lambda x, target: F.cross_entropy(x, target, label_smoothing=0.1), leaf(5, 7), target, **CLOSE)


def test_ignored_samples_count_for_nothing_even_if_infinite():
    x = torch.randn(3, 4)
    x[1] = float("-inf")
    compare(F.nll_loss, x.requires_grad_(), torch.tensor([2, -100, 0]))


@pytest.mark.parametrize("samples", [0, 3])
def test_the_mean_of_no_samples_is_nan_with_zero_gradient(samples):
    compare(F.nll_loss, leaf(samples, 4), torch.full((samples,), -100))


@each_reduction
def test_distance_losses(reduction):
    def losses(x, target):
        return (
            F.mse_loss(x, target, reduction=reduction),
            F.smooth_l1_loss(x.t(), target.t(), reduction=reduction, beta=0.7),
            F.huber_loss(x, target, reduction=reduction, delta=1.3),
        )

    compare(losses, leaf(6, 13), leaf(6, 13), **CLOSE)


def test_mse_loss_promotes_its_operands():
    compare(F.mse_loss, torch.randn(6, 13).bfloat16(), torch.randn(6, 13))


@each_reduction
def test_binary_cross_entropy(reduction):
    x, target = torch.rand(5, 9), torch.rand(5, 9)
    x[0, :4], target[0, :4] = torch.tensor([0, 0, 1, 1]), torch.tensor([0, 1, 0, 1])
    compare(
        lambda *tensors: F.binary_cross_entropy(*tensors, reduction=reduction),
        x.requires_grad_(),
        target,
        torch.rand(9),
        **CLOSE,
    )
