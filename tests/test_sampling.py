"""Tests that the samplers which reject or sort follow their distributions."""

import math

import pytest
import torch
from torch import distributions

from support import DEVICE, no_fallback

COUNT = 100_000


def assert_fits(observed, chances):
    """Pearson's test, at about five standard deviations. Rare outcomes are counted as one."""
    expected = chances.double() * observed.sum()
    common = expected >= 10
    rest = (observed[~common].sum() - expected[~common].sum()) ** 2 / expected[~common].sum().clamp(min=10)
    statistic = ((observed - expected)[common] ** 2 / expected[common]).sum() + rest
    assert statistic < common.sum() + 5 * math.sqrt(2 * common.sum()) + 5


def draw(distribution, *parameters):
    with no_fallback():
        return distribution(*(torch.tensor(x).to(DEVICE) for x in parameters)).sample((COUNT,)).cpu()


def assert_counts_fit(counts, distribution):
    outcomes = torch.arange(counts.max() + 1, dtype=torch.float64)
    assert_fits(counts.long().bincount(), distribution.log_prob(outcomes).exp())


@pytest.mark.parametrize("rate", [0.0, 0.3, 9.9, 10.0, 75.0, 3e5])
def test_poisson(rate):
    assert_counts_fit(draw(distributions.Poisson, rate), distributions.Poisson(torch.tensor(rate).double()))


@pytest.mark.parametrize(("trials", "chance"), [(1.0, 0.5), (12.0, 0.9), (20.0, 0.5), (1000.0, 0.009), (1e5, 0.7)])
def test_binomial(trials, chance):
    expected = distributions.Binomial(trials, torch.tensor(chance).double())
    assert_counts_fit(draw(distributions.Binomial, trials, chance), expected)


def test_binomial_without_chance():
    counts = torch.binomial(*torch.tensor([[5.0, 5, 0], [0, 1, 0.5]]).to(DEVICE))
    assert counts.tolist() == [0, 5, 0]


@pytest.mark.parametrize("shape", [0.1, 0.9, 1.0, 4.5, 1e4])
def test_gamma(shape):
    quantiles = torch.igamma(torch.tensor(shape).double(), draw(distributions.Gamma, shape, 1.0).double())
    assert_fits(quantiles.histc(50, 0, 1), torch.full((50,), 1 / 50))


def test_dirichlet():
    shares = draw(distributions.Dirichlet, [1.0, 0.5, 2.5]).double()
    torch.testing.assert_close(shares.sum(1), torch.ones(COUNT).double(), rtol=0, atol=1e-6)
    assert_fits(((1 - shares[:, 0]) ** 3).histc(50, 0, 1), torch.full((50,), 1 / 50))


def test_a_beta_sample_has_its_mean_s_gradient():
    a = torch.tensor(2.0, device=DEVICE, requires_grad=True)
    with no_fallback():
        distributions.Beta(a, torch.tensor(3.0, device=DEVICE)).rsample((COUNT,)).mean().backward()
    assert a.grad.item() == pytest.approx(3 / 25, rel=0.01)


def test_multinomial():
    weights = torch.tensor([0, 3, 0, 1, 0.5, 2, 0])
    with no_fallback():
        replaced = weights.to(DEVICE).multinomial(COUNT, replacement=True).cpu()
        pairs = weights.to(DEVICE).expand(COUNT, -1).multinomial(2).cpu()
    chances = weights / weights.sum()
    assert (weights[replaced] > 0).all()
    assert_fits(replaced.bincount(minlength=7), chances)
    both = (chances.view(-1, 1) * chances / (1 - chances.view(-1, 1))).fill_diagonal_(0).flatten()
    assert (both[pairs[:, 0] * 7 + pairs[:, 1]] > 0).all()
    assert_fits((pairs[:, 0] * 7 + pairs[:, 1]).bincount(minlength=49), both)


@pytest.mark.parametrize("weights", [[0.0, 0.0], [1.0, -1.0], [1.0, torch.nan], [1.0, torch.inf]])
def test_multinomial_refuses_what_is_no_distribution(weights):
    with pytest.raises(RuntimeError, match="invalid multinomial distribution"):
        torch.tensor(weights).to(DEVICE).multinomial(1).item()


def test_randperm():
    with no_fallback():
        long = torch.randperm(COUNT, device=DEVICE).cpu()
        short = torch.stack([torch.randperm(3, device=DEVICE) for _ in range(600)]).cpu()
    assert long.sort().values.equal(torch.arange(COUNT))
    tenths = long * 10 // COUNT
    assert_fits((tenths[::2] * 10 + tenths[1::2]).bincount(), torch.full((100,), 0.01))
    assert_fits(short.unique(dim=0, return_counts=True)[1], torch.full((6,), 1 / 6))


def test_rrelu():
    x = torch.tensor([-1.0, 2.0]).repeat(COUNT, 1).to(DEVICE).requires_grad_()
    with no_fallback():
        y = torch.nn.functional.rrelu(x, 0.1, 0.3, training=True)
        y.sum().backward()
    assert (x.grad * x).equal(y)
    assert (y[:, 1] == 2).all()
    assert_fits(x.grad[:, 0].cpu().histc(20, 0.1, 0.3), torch.full((20,), 1 / 20))
