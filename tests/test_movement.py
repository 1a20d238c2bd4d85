"""Concatenation, padding, rearrangement and resizing against the CPU, forward and backward."""

import pytest
import torch
import torch.nn.functional as F

from support import compare

each_layout = pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)


def leaf(*shape, layout=torch.contiguous_format):
    return torch.randn(shape).contiguous(memory_format=layout).requires_grad_()


@each_layout
def test_cat_and_stack(layout):
    def join(a, b):
        return torch.cat([a, b, a[:, :0]], 1), torch.cat([a, a], -1), torch.stack([a, a * 2]), torch.stack([b, b], -1)

    compare(join, leaf(2, 3, 4, 5, layout=layout), leaf(2, 9, 4, 5, layout=layout))


def test_cat_promotes_and_skips_empty_vectors():
    def join(a, b, nothing):
        return torch.cat([a, b]), torch.cat([nothing, b, b], 1), torch.cat([nothing, nothing], 2), torch.stack([a, b])

    compare(join, torch.randint(9, (2, 3)), torch.randn(2, 3).half(), torch.empty(0))


def test_many_pieces():
    compare(
        lambda *pieces: (torch.cat(pieces), torch.stack([piece[0] for piece in pieces])),
        *[leaf(n % 5 + 1) for n in range(70)],
    )


@each_layout
def test_constant_padding(layout):
    def pad(x):
        return F.pad(x, (1, 2, 0, 3)), F.pad(x, (-1, 2, 1, -2, 1, 0), value=-3.5), F.pad(x, (-1, 0)), F.pad(x, (0, 0))

    compare(pad, leaf(2, 3, 4, 9, layout=layout))


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_padding_with_own_elements(mode):
    def pad(x):
        return F.pad(x[0], (3, 1), mode), F.pad(x, (2, -1, 0, 3), mode), F.pad(x, (1, 1, 2, 0, 1, 2), mode)

    compare(pad, leaf(2, 3, 4, 9), rtol=1e-5, atol=1e-5)


def test_gradients_of_views():
    def views(x):
        return x[1:3], x[:, -7:100:3], x[:, 5:2], x[-1], x[:, 4], x.unfold(1, 4, 2), x.unfold(0, 1, 3), x.diagonal(1)

    compare(views, leaf(5, 13))


def test_flip_roll_and_repeat():
    def move(x):
        return x.flip(0, 2), x.mT.flip(1), x.roll(5), x.roll((-1, 20), (0, 2)), x.repeat(2, 1, 3, 2), x.repeat(1, 0, 1)

    compare(move, leaf(3, 4, 9), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("diagonal", [0, -2, 3, 2**40])
def test_triangles(diagonal):
    compare(lambda x: (x.tril(diagonal), x.mT.triu(diagonal), (x > 0).triu_(diagonal)), leaf(2, 5, 11))


@each_layout
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_resizing(mode, layout):
    def resize(x):
        return [
            F.interpolate(x, mode=mode, **how)
            for how in ({"scale_factor": (2, 3)}, {"size": (3, 10)}, {"scale_factor": 1.7})
        ]

    compare(resize, leaf(2, 8, 5, 7, layout=layout), rtol=1e-5, atol=1e-5)


def test_nearest_resizing_of_signals_and_volumes():
    compare(lambda x: (F.interpolate(x[0, 0], size=9), F.interpolate(x, scale_factor=2)), leaf(1, 2, 3, 4, 5))


def test_pixel_shuffle():
    compare(lambda x: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 3)), leaf(2, 8, 3, 6))


def test_large_transpositions():
    x = torch.randn(3, 301, 70)
    compare(
        lambda x: (x.transpose(1, 2).contiguous(), x[0].t().contiguous() + x[1].t(), x.cumsum(2)),
        x,
        rtol=1e-4,
        atol=1e-5,
    )
    compare(lambda x, y: x.add_(y.t()), torch.randn(300, 300), torch.randn(300, 300))


def test_a_flattened_channels_last_piece():
    image = torch.randn(3, 4, 5, 6).contiguous(memory_format=torch.channels_last)
    compare(lambda a, image: torch.cat([a, (image + 1).flatten(1)], 1), torch.randn(3, 7), image)
