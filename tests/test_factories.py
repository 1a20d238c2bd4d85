"""Fills, progressions and identity matrices."""

import math

import pytest
import torch

from support import DEVICE, assert_close, compare, counting, no_fallback


def check(make, **tolerances):
    with no_fallback():
        actual = make(DEVICE)
    torch.sinter.synchronize()
    assert_close(actual, make("cpu"), **tolerances)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32, torch.float64])
def test_constant_tensors(dtype):
    def make(device):
        options = {"dtype": dtype, "device": device}
        like = torch.empty(2, 3, **options).t()
        return (
            [torch.zeros(5, **options), torch.ones(0, 2, **options), torch.full((2, 2), 3.7, **options)],
            [torch.zeros_like(like), torch.ones_like(like), torch.scalar_tensor(2, **options)],
            [torch.eye(3, **options), torch.eye(2, 4, **options)],
        )

    check(make, rtol=0, atol=0, check_stride=True)


def test_fills_through_views():
    def fill(x, value):
        x[:, 1].fill_(-math.inf)
        x.diagonal().zero_()
        x[2, 2:].expand(3, 3).fill_(7)
        x[3].fill_(value)
        x[0, 3:].fill_(torch.tensor(9))

    compare(fill, torch.randn(4, 5), torch.tensor(4))


def test_a_cpu_tensor_is_filled_from_the_device():
    assert torch.zeros(2).fill_(torch.tensor(3.0).to(DEVICE)).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("arguments", "dtype"),
    [
        ((7,), torch.int64),
        ((2**40, 2**40 + 50, 7), torch.int64),
        ((10, -5, -3), torch.int32),
        ((250, 260), torch.uint8),
        ((3, 3), torch.int64),
        ((-1, 1, 0.1), torch.float32),
        ((0.5, 1000, 0.37), torch.float32),
        ((-1, 1, 0.1), torch.float64),
        ((0, 20, 0.5), torch.bfloat16),
    ],
)
def test_arange(arguments, dtype):
    check(lambda device: torch.arange(*arguments, dtype=dtype, device=device))


def test_arange_fills_an_out_of_the_right_size_as_it_is():
    compare(lambda out: torch.arange(6, out=out), torch.zeros(2, 3))


@pytest.mark.filterwarnings("ignore:torch.range is deprecated")
def test_range_includes_its_end():
    check(
        lambda device: [torch.range(1, 4, 0.5, device=device), torch.range(5, 0, -2, dtype=torch.int64, device=device)]
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("steps", [0, 1, 2, 7, 100])
def test_linspace_and_logspace(steps, dtype):
    check(lambda device: torch.linspace(-2.3, 10, steps, dtype=dtype, device=device))
    check(lambda device: torch.logspace(-2, 3, steps, base=3, dtype=dtype, device=device))


def test_linspace_reaches_both_ends():
    x = torch.linspace(0.1, 1e6 + 0.3, 1001, device=DEVICE)
    assert torch.equal(x[::1000].cpu(), torch.tensor([0.1, 1e6 + 0.3]))


def test_new_lengths_compile_nothing():
    def make(length):
        return torch.arange(3, length, device=DEVICE).cpu(), torch.linspace(0, 1, length, device=DEVICE).cpu()

    for length in range(100, 108):
        make(length)
    with counting() as moved:
        for length in range(108, 140):
            assert make(length)[0].tolist() == list(range(3, length))
    assert moved["kernels_loaded"] == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda device: torch.arange(0, 5, 0, device=device),
        lambda device: torch.arange(0, 5, -1, device=device),
        lambda device: torch.arange(0, math.inf, device=device),
        lambda device: torch.arange(2, dtype=torch.bool, device=device),
        lambda device: torch.linspace(0, 1, -1, device=device),
        lambda device: torch.eye(-1, device=device),
        lambda device: torch.full((2,), 300, dtype=torch.uint8, device=device),
        lambda device: torch.zeros(2, device=device).fill_(torch.ones(2, device=device)),
    ],
)
def test_bad_arguments_raise_as_on_the_cpu(make):
    with pytest.raises(RuntimeError) as expected:
        make("cpu")
    with pytest.raises(RuntimeError) as raised:
        make(DEVICE)
    assert raised.type is expected.type
