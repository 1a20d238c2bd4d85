"""Dtypes that CUDA accepts and the CPU does not. The reference is the CPU's result in a wider dtype."""

import pytest
import torch

from support import DEVICE, assert_close, no_fallback

pytestmark = pytest.mark.filterwarnings("ignore:sinter. aten", "ignore:ComplexHalf")


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64])
@pytest.mark.parametrize("arguments", [(8, 0, 7), (4, 2, 6), (3, 0, 0), (2, 20, 30)])
def test_integer_histc(dtype, arguments):
    x = torch.randint(10, (50,))
    with no_fallback():
        actual = x.to(DEVICE, dtype).histc(*arguments)
    assert_close(actual, x.double().histc(*arguments).to(dtype))


def test_integer_histc_edge_cases():
    assert torch.full((5,), 3).to(DEVICE).histc(3).tolist() == [0, 5, 0]
    assert torch.zeros(0, dtype=torch.int32).to(DEVICE).histc(2).tolist() == [0, 0]
    assert (2**60 + torch.arange(4)).to(DEVICE).histc(4).tolist() == [1, 1, 1, 1]
    with pytest.raises(RuntimeError, match="max must be larger than min"):
        torch.arange(4).to(DEVICE).histc(2, 3, 1)


def test_bool_abs_and_trace():
    x = torch.rand(5, 5) < 0.5
    with no_fallback():
        assert_close((x.to(DEVICE).abs(), x.to(DEVICE).trace()), (x, x.long().trace()))


def test_complex_nansum_and_nanmean():
    z = torch.randn(3, 4, dtype=torch.complex64)
    z[0, 1], z[2, 2] = complex(torch.nan, 1), complex(1, torch.nan)
    total = z.masked_fill(z.isnan(), 0).sum(1)
    with no_fallback():
        assert_close((z.to(DEVICE).nansum(1), z.to(DEVICE).nanmean(1)), (total, total / torch.tensor([3, 4, 3])))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_float8_scatter(dtype):
    x, source = torch.randn(2, 3, 4).to(dtype)
    index = torch.tensor([[3, 0], [1, 2]])
    for own, reference in [(source.to(DEVICE), source.float()), (-1.5, -1.5)]:
        with no_fallback():
            actual = x.to(DEVICE).scatter(1, index.to(DEVICE), own)
        assert_close(actual.cpu().float(), x.float().scatter(1, index, reference))


@pytest.mark.parametrize("is_inference", [False, True])
@pytest.mark.parametrize(
    ("dtype", "spectrum_dtype"), [(torch.float16, torch.complex32), (torch.bfloat16, torch.complex64)]
)
def test_16_bit_fourier_transforms(dtype, spectrum_dtype, is_inference):
    x = torch.randn(4, 8).to(dtype)
    with torch.inference_mode(is_inference):
        spectrum = torch.fft.rfft2(x.to(DEVICE))
        written = torch.fft.rfft2(x.to(DEVICE), out=spectrum.new_empty(0))
        restored = torch.fft.irfft2(spectrum)
    assert (spectrum.dtype, written.dtype, restored.dtype) == (spectrum_dtype, spectrum_dtype, spectrum_dtype.to_real())
    expected = torch.fft.rfft2(x.float()).to(spectrum_dtype).to(torch.complex64)
    assert_close([y.cpu().to(torch.complex64) for y in (spectrum, written)], [expected] * 2, rtol=1e-3, atol=1e-5)
    assert_close(restored.cpu().float(), x.float(), rtol=1e-3, atol=2e-3)
