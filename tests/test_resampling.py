"""Interpolation, grid sampling and uneven pooling against the CPU."""

import pytest
import torch
import torch.nn.functional as F

from support import DEVICE, compare

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_images(mode, antialias, layout):
    def resize(x):
        sizes = [{"size": (40, 9)}, {"size": (1, 23), "align_corners": True}, {"scale_factor": (0.31, 1.2)}]
        return [F.interpolate(x, mode=mode, antialias=antialias, **size) for size in sizes]

    compare(resize, torch.randn(2, 5, 17, 23).contiguous(memory_format=layout).requires_grad_(), **CLOSE)


def test_signals_and_volumes():
    def resize(signal, volume):
        return F.interpolate(signal, 1000, mode="linear"), F.interpolate(volume, scale_factor=1.5, mode="trilinear")

    compare(resize, leaf(1, 2, 333), leaf(2, 2, 3, 4, 5), **CLOSE)


@pytest.mark.parametrize("antialias", [False, True])
def test_the_gradient_is_true_where_a_scale_leaves_the_size(antialias):
    x = torch.randn(1, 1, 3, 4, dtype=torch.float64).to(DEVICE).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: F.interpolate(x, None, 1.1, "bicubic", antialias=antialias), x)


def test_an_infinity_reaches_only_its_own_outputs():
    x = torch.zeros(1, 1, 4, 30)
    x[..., 0] = torch.inf
    y = F.interpolate(x.to(DEVICE), (4, 7), mode="bilinear", antialias=True)
    assert y.isfinite().all(2).flatten().tolist() == [False] + [True] * 6


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3)])
def test_grid_sample(mode, rank, padding):
    def sample(x, grid):
        return [F.grid_sample(x, grid * 1.5, mode, padding, corners) for corners in (False, True)]

    compare(sample, leaf(2, 3, *(5, 9, 4)[:rank]), leaf(2, *(6, 7, 2)[:rank], rank), **CLOSE)


def test_grid_sample_far_outside():
    compare(
        lambda x, grid: F.grid_sample(x, grid, "bicubic", "border", True),
        torch.randn(1, 1, 3, 3),
        torch.full((1, 1, 1, 2), 1e30),
    )


def test_adaptive_and_fractional_maxima():
    x = torch.randn(2, 3, 11, 14).round()
    x[0, 0, 2, 3:5] = torch.nan

    def pool(x, samples):
        fractional = F.fractional_max_pool2d(x, (2, 3), (5, 6), return_indices=True, _random_samples=samples)
        return F.adaptive_max_pool2d(x, (4, 20), return_indices=True), fractional

    compare(pool, x.requires_grad_(), torch.rand(2, 3, 2), **CLOSE)


def test_unpooling():
    compare(lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2), leaf(2, 3, 6, 8))
    with pytest.raises(RuntimeError, match="max_unpool: index 4"):
        F.max_unpool2d(torch.ones(1, 1, 1, 1, device=DEVICE), torch.full((1, 1, 1, 1), 4, device=DEVICE), 2).cpu()
