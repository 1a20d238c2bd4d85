"""Convolution and pooling, with their gradients."""

import pytest
import torch
import torch.nn.functional as F

from support import compare

CLOSE = {"rtol": 2e-4, "atol": 2e-4}

# The input's shape, the weight's, and the options.
CONVOLUTIONS = {
    "plain": ((2, 5, 9, 8), (7, 5, 3, 3), {"padding": 1}),
    "one channel": ((3, 1, 12, 12), (8, 1, 3, 3), {}),
    "one by one": ((2, 20, 5, 5), (18, 20, 1, 1), {}),
    "one by one, strided": ((2, 20, 6, 5), (18, 20, 1, 1), {"stride": 2}),
    "stem": ((2, 3, 20, 19), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    "uneven": ((1, 4, 11, 13), (6, 4, 2, 3), {"stride": (3, 2), "padding": (0, 2), "dilation": (2, 3)}),
    "grouped": ((2, 6, 7, 7), (9, 2, 3, 3), {"groups": 3, "padding": 1}),
    "depthwise": ((2, 19, 8, 8), (19, 1, 3, 3), {"groups": 19, "padding": 1}),
    "depthwise, strided": ((2, 16, 9, 9), (32, 1, 3, 3), {"groups": 16, "stride": 2}),
    "more weights than pixels": ((2, 24, 2, 2), (40, 24, 3, 3), {"padding": 1}),
    "more weights than pixels, strided": ((2, 24, 4, 4), (40, 24, 3, 3), {"padding": 1, "stride": 2}),
    "many pixels": ((9, 2, 40, 40), (3, 2, 3, 3), {}),
    "one dimension": ((2, 3, 30), (4, 3, 5), {"stride": 2, "padding": 4}),
    "three dimensions": ((1, 2, 5, 6, 7), (3, 2, 2, 3, 3), {"padding": 1}),
    "winograd": ((2, 48, 6, 8), (56, 48, 3, 3), {"padding": 1}),
    "winograd, odd": ((3, 50, 7, 9), (49, 50, 3, 3), {"padding": (0, 3)}),
    "depthwise, large window": ((2, 9, 8, 8), (9, 1, 7, 7), {"groups": 9, "padding": 3}),
    "depthwise, long window": ((2, 9, 40), (9, 1, 31), {"groups": 9, "padding": 15}),
    "no images": ((0, 3, 6, 6), (4, 3, 3, 3), {}),
}


def leaf(*shape):
    return torch.randn(shape).requires_grad_()


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name):
    image, weight, options = CONVOLUTIONS[name]
    convolve = getattr(F, f"conv{len(image) - 2}d")
    compare(lambda *xs: convolve(*xs, **options), leaf(*image), leaf(*weight), leaf(weight[0]), rtol=2e-4, atol=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"stride": 2, "padding": 1, "output_padding": 1}, {"stride": 3, "dilation": 2, "groups": 2}]
)
def test_transposed_convolution(options):
    compare(lambda x, w: F.conv_transpose2d(x, w, **options), leaf(2, 4, 5, 6), leaf(4, 3, 3, 3), **CLOSE)


def test_channels_last_is_kept():
    x = torch.randn(2, 6, 7, 7).contiguous(memory_format=torch.channels_last).requires_grad_()
    compare(lambda x, w: F.max_pool2d(F.conv2d(x, w).relu(), 2), x, leaf(8, 6, 3, 3), **CLOSE)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 2},
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": (3, 2), "stride": (2, 3), "ceil_mode": True},
        {"kernel_size": 2, "stride": 1, "dilation": 2},
    ],
)
def test_max_pool_breaks_ties_and_passes_nan_as_pytorch_does(options):
    x = torch.randint(3, (2, 5, 9, 10)).float()
    x[0, 1, 2:4, 2:4], x[1, 0] = torch.nan, -torch.inf
    compare(lambda x: F.max_pool2d(x, return_indices=True, **options), x.requires_grad_())


@pytest.mark.parametrize("counts_padding", [True, False])
@pytest.mark.parametrize("ceil_mode", [True, False])
def test_average_pool(ceil_mode, counts_padding):
    compare(lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode, counts_padding), leaf(2, 3, 8, 9))


def test_pools_in_other_dimensions():
    compare(lambda x: (F.max_pool3d(x, 2), F.avg_pool3d(x, 2, 1), F.max_pool1d(x[0, 0], 3)), leaf(2, 3, 4, 5, 6))


@pytest.mark.parametrize("size", [1, (3, 4), (9, 2)])
def test_adaptive_average_pool(size):
    compare(lambda x: F.adaptive_avg_pool2d(x, size), leaf(2, 3, 7, 10))


def test_unfold_and_fold():
    options = {"kernel_size": (2, 3), "stride": 2, "padding": 1}
    compare(lambda x: F.fold(F.unfold(x, **options) ** 2, (7, 8), **options), leaf(2, 3, 7, 8), **CLOSE)


def test_a_batch_that_is_convolved_in_parts():
    x, w = (torch.randint(-2, 3, shape).float().requires_grad_() for shape in [(5, 48, 48, 48), (48, 48, 3, 3)])

    def convolve(x, w):
        y = F.conv2d(x, w, padding=1)
        return y.detach(), torch.autograd.grad(y, (x, w), x.detach())

    compare(convolve, x, w, rtol=0, atol=0)


def test_an_infinity_spoils_only_the_windows_that_hold_it():
    x = torch.randn(2, 48, 8, 8)
    x[0, 0, 3, 4] = torch.inf
    compare(lambda x, w: F.conv2d(x, w, padding=1).isfinite(), x, torch.randn(48, 48, 3, 3))
