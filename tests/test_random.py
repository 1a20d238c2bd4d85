"""Dropout and the random distributions. The bits are not the CPU's, so samples are held against their distributions."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import distributions

from support import DEVICE, assert_close, counting, no_fallback

COUNT = 100_000
# By the Dvoretzky-Kiefer-Wolfowitz inequality, a true sample's distribution function strays this far once in a million.
STRAY = math.sqrt(math.log(2e6) / (2 * COUNT))


def draw(fill, dtype=torch.float32):
    with no_fallback():
        return fill(torch.empty(COUNT, dtype=dtype, device=DEVICE)).cpu()


def assert_follows(sample, distribution):
    quantiles = distribution.cdf(sample.double().sort().values)
    assert (quantiles - torch.linspace(0, 1, COUNT)).abs().max() < STRAY


def assert_share(flags, share):
    assert abs(flags.double().mean().item() - share) < STRAY


CONTINUOUS = {
    "uniform": (lambda x: x.uniform_(-2, 3), distributions.Uniform(-2.0, 3.0)),
    "normal": (lambda x: x.normal_(1, 2), distributions.Normal(1.0, 2.0)),
    "normal with means": (lambda x: torch.normal(x.fill_(1), 2), distributions.Normal(1.0, 2.0)),
    "normal with deviations": (lambda x: torch.normal(1.0, x.fill_(2)), distributions.Normal(1.0, 2.0)),
    "normal with both": (lambda x: torch.normal(x.new_ones(1), x.fill_(2)), distributions.Normal(1.0, 2.0)),
    "log_normal": (lambda x: x.log_normal_(0.5, 0.7), distributions.LogNormal(0.5, 0.7)),
    "exponential": (lambda x: x.exponential_(3), distributions.Exponential(3.0)),
    "cauchy": (lambda x: x.cauchy_(1, 2), distributions.Cauchy(1.0, 2.0)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_distributions(name, dtype):
    fill, distribution = CONTINUOUS[name]
    sample = draw(fill, dtype)
    assert sample.dtype == dtype
    assert sample.isfinite().all()
    assert_follows(sample, distribution)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_uniform_stays_below_its_bound(dtype):
    sample = draw(lambda x: x.uniform_(), dtype)
    assert sample.min() >= 0
    assert sample.max() < 1
    assert_share(sample < 0.5, 0.5)


def test_neighbours_and_successive_draws_are_unrelated():
    first, second = draw(torch.randn_like), draw(torch.randn_like)
    correlations = torch.stack([first, second, first.roll(1), second.roll(1), first.roll(8)]).corrcoef()
    assert (correlations - torch.eye(5)).abs().max() < 5 / math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32])
def test_bernoulli(dtype):
    assert_share(draw(lambda x: x.bernoulli_(0.3), dtype), 0.3)
    assert not draw(lambda x: x.bernoulli_(0), dtype).any()
    assert draw(lambda x: x.bernoulli_(1), dtype).all()


def test_bernoulli_with_a_probability_each():
    p = torch.tensor([0, 0.2, 0.9, 1]).to(DEVICE).expand(COUNT, 4)
    with no_fallback():
        samples = torch.bernoulli(p), torch.bernoulli(p, out=p.new_empty(0))
    for sample in samples:
        shares = sample.cpu().mean(0)
        assert_close(shares, p[0], rtol=0, atol=STRAY)
        assert shares[::3].tolist() == [0, 1]


def test_geometric():
    sample = draw(lambda x: x.geometric_(0.25), torch.int32)
    assert sample.min() == 1
    for trials in (1, 2, 8):
        assert_share(sample <= trials, 1 - 0.75**trials)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.float32])
def test_whole_numbers_in_a_range(dtype):
    sample = draw(lambda x: x.random_(-2, 3), dtype)
    assert sample.unique().tolist() == [-2, -1, 0, 1, 2]
    for value in range(-2, 3):
        assert_share(sample == value, 0.2)


@pytest.mark.parametrize(
    ("dtype", "last"), [(torch.bool, 1), (torch.uint8, 255), (torch.int32, 2**31 - 1), (torch.int64, 2**63 - 1)]
)
def test_whole_numbers_up_to_the_limit_of_the_dtype(dtype, last):
    sample = draw(lambda x: x.random_(), dtype).long()
    assert sample.min() >= 0
    assert_share(sample > last // 2, 0.5)
    assert_share(sample & 1, 0.5)


def test_all_64_bits():
    assert_share(draw(lambda x: x.random_(-(2**63), None), torch.int64) < 0, 0.5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_scales_what_it_keeps(dtype):
    x = (torch.rand(COUNT // 100, 100) + 1).to(dtype).t().to(DEVICE).requires_grad_()
    with no_fallback():
        y = F.dropout(x, 0.2)
        y.backward(torch.ones_like(y))
    kept = y.cpu() != 0
    assert y.stride() == x.stride()
    assert_share(kept, 0.8)
    assert_close(y, x.cpu() * kept * 1.25)
    assert_close(x.grad, kept.to(dtype) * 1.25)


@pytest.mark.parametrize(("p", "train"), [(0.0, True), (1.0, True), (0.5, False)])
def test_dropout_that_leaves_nothing_to_chance(p, train):
    x = torch.randn(1000)
    with no_fallback():
        assert_close(torch.native_dropout(x.to(DEVICE), p, train), torch.native_dropout(x, p, train))


def test_a_seed_gives_the_same_numbers_in_any_layout():
    def fill(x):
        return x.normal_(generator=torch.Generator(DEVICE).manual_seed(5)).cpu()

    plain = fill(torch.empty(6, 9, device=DEVICE))
    assert torch.equal(plain, fill(torch.empty(9, 6, device=DEVICE).t()))
    assert torch.equal(plain.flatten(), fill(torch.empty(108, device=DEVICE)[::2]))


def test_a_repeated_plan_draws_new_numbers():
    x = torch.ones(500).to(DEVICE)
    first = F.dropout(x, 0.5).cpu()
    with counting() as moved:
        assert not torch.equal(F.dropout(x, 0.5).cpu(), first)
        assert 0.8 < (F.dropout(x, 0.9).cpu() == 0).float().mean() < 1
    assert moved["plans_built"] == 0


@pytest.mark.parametrize(
    "fill",
    [
        lambda x: x.uniform_(1, 0),
        lambda x: x.normal_(0, -1),
        lambda x: x.long().normal_(),
        lambda x: x.bernoulli_(1.5),
        lambda x: x.exponential_(0),
        lambda x: x.geometric_(1),
        lambda x: x.random_(3, 3),
        lambda x: x.byte().random_(0, 300),
        lambda x: x[:1].expand(3).uniform_(),
    ],
)
def test_bad_arguments_raise_as_on_the_cpu(fill):
    with pytest.raises(RuntimeError) as expected:
        fill(torch.zeros(3))
    with pytest.raises(RuntimeError) as raised:
        fill(torch.zeros(3, device=DEVICE))
    assert raised.type is expected.type


@pytest.mark.parametrize(("op", "sample"), [("bernoulli", torch.bernoulli), ("normal", lambda x: torch.normal(0.0, x))])
def test_bad_parameters_in_a_tensor_raise_at_the_read(op, sample):
    with pytest.raises(RuntimeError, match=op):
        sample(torch.tensor([0.5, -1.0]).to(DEVICE)).cpu()


def test_dropout_masks_have_no_pattern():
    masks = torch.stack([torch.dropout(torch.ones(1 << 18, device="sinter"), 0.5, True).cpu() - 1 for _ in range(8)])
    lagged = [masks[0].roll(1 << bit) for bit in range(17)]
    series = torch.stack([*masks, *lagged, masks[0] * lagged[0] * lagged[1] * masks[0].roll(3), torch.ones(1 << 18)])
    correlations = series @ series.t() / (1 << 18) - torch.eye(len(series))
    assert correlations.abs().max() < 5 / (1 << 9)  # standard deviations
