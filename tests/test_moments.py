"""Variances and normalizations of data whose mean or magnitude is extreme. The reference is float64."""

import pytest
import torch
import torch.nn.functional as F

from support import DEVICE, assert_close, compare

DATA = {
    "constant": lambda shape: torch.full(shape, 1234.567),
    "large_mean": lambda shape: torch.randn(shape) + 1e4,
    "large_scale": lambda shape: torch.randn(shape) * 1e18,
    "near_overflow": lambda shape: (torch.rand(shape) - 0.3) * 3e38,
    "small_scale": lambda shape: torch.randn(shape) * 1e-25,
    "outlier_first": lambda shape: torch.randn(shape).flatten().index_fill(0, torch.tensor(0), 1e9).view(shape),
}


@pytest.mark.parametrize(("shape", "dim"), [((200_000, 3), 0), ((3, 5000), 1)])
@pytest.mark.parametrize("name", DATA)
def test_std_and_var(name, shape, dim):
    x = DATA[name](shape)
    on_device = x.to(DEVICE)
    (std, mean), (var, _) = torch.std_mean(on_device, dim), torch.var_mean(on_device, dim)
    expected_std, expected_mean = torch.std_mean(x.double(), dim)
    assert_close((std, var), (expected_std.float(), expected_std.square().float()), rtol=1e-5, atol=0)
    assert ((mean.cpu() - expected_mean).abs() <= 2e-7 * expected_mean.abs() + 1e-6 * expected_std).all()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_float64_std_beyond_the_range_of_its_squares(scale):
    x = torch.randn(100, dtype=torch.float64)
    assert_close((x * scale).to(DEVICE).std(), x.std() * scale, rtol=1e-12, atol=0)


def test_std_of_infinities_and_nan():
    x = torch.tensor([[torch.inf, 1, 2], [1, 2, -torch.inf], [torch.nan, 1, 2], [0, 0, 0]])
    compare(lambda x: (x.std(1), x.var(1)), x)
    assert_close(torch.var_mean(x.to(DEVICE), 1)[1], x.mean(1))


@pytest.mark.parametrize("name", ["constant", "large_mean", "outlier_first"])
def test_group_norm(name):
    x = DATA[name]((2, 4, 1500))
    assert_close(F.group_norm(x.to(DEVICE), 2), F.group_norm(x.double(), 2).float(), rtol=1e-5, atol=1e-5)


UNCORRECTED_NORMALIZATIONS = [lambda x: F.layer_norm(x, x.shape[1:]), F.instance_norm]


@pytest.mark.parametrize("normalize", UNCORRECTED_NORMALIZATIONS)
def test_error_with_a_large_mean_is_comparable_to_the_cpus(normalize):
    x = DATA["large_mean"]((8, 4, 1500))
    expected = normalize(x.double())
    device_error, cpu_error = ((normalize(x.to(device)).cpu() - expected).abs().max() for device in (DEVICE, "cpu"))
    assert device_error <= 4 * cpu_error


@pytest.mark.parametrize("normalize", UNCORRECTED_NORMALIZATIONS)
def test_normalization_with_an_outlier(normalize):
    x = DATA["outlier_first"]((8, 4, 1500))
    assert_close(normalize(x.to(DEVICE)), normalize(x.double()).float(), rtol=1e-5, atol=1e-6)
