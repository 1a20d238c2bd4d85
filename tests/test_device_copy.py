"""Copies to, from and within the device."""

import pytest
import torch

from support import DEVICE, assert_close, compare, counting, no_fallback

COMPUTED = [torch.bool, torch.uint8, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64]
ONLY_STORED = [torch.complex64, torch.complex128, torch.uint16, torch.uint64, torch.float8_e4m3fn]


@pytest.mark.parametrize("dtype", COMPUTED + ONLY_STORED, ids=str)
def test_every_dtype_is_stored_viewed_and_copied(dtype):
    host = (torch.rand(4, 6) * 9).to(dtype)
    with no_fallback():
        packed = host.to(DEVICE)[1:, ::2].t().contiguous()
        assert packed.tolist() == host[1:, ::2].t().tolist()
        assert packed[1, 2].item() == host[3, 2].item()


@pytest.mark.parametrize(("source", "destination"), [("cpu", DEVICE), (DEVICE, "cpu"), (DEVICE, DEVICE)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_copies_convert_broadcast_and_leave_gaps_alone(source, destination, dtype):
    values, canvas = torch.randn(8) * 9, torch.ones(6, 9, dtype=dtype)
    result = canvas.to(destination, copy=True)
    with no_fallback():
        result[::2, 1::2].copy_(values.to(source)[::2])
    canvas[::2, 1::2].copy_(values[::2])
    assert_close(result, canvas)


def test_a_thin_slice_of_a_large_tensor_is_downloaded():
    host = torch.randn(600, 1000)
    assert_close(host.to(DEVICE)[:, 7].cpu(), host[:, 7])


@pytest.mark.parametrize("format", [torch.preserve_format, torch.contiguous_format, torch.channels_last])
def test_copies_have_pytorchs_strides(format):
    def copies(x):
        views = x, x.permute(0, 3, 1, 2), x[:, :, ::2]
        return [(v.clone(memory_format=format), v.to(torch.float64, memory_format=format)) for v in views]

    compare(copies, torch.randn(2, 3, 4, 5))
    transposed = torch.randn(3, 4).t()
    assert transposed.to(DEVICE).stride() == transposed.to(DEVICE).cpu().stride() == transposed.stride()


@pytest.mark.filterwarnings("ignore:sinter")
def test_conjugate_and_negative_views():
    def resolve(x):
        target = torch.empty_like(x)
        target.conj().copy_(x)
        return x.conj().clone(), x.conj().cpu(), x.conj().imag.clone(), x.conj().imag.cpu(), target, x.conj()[1].item()

    host = torch.randn(4, dtype=torch.complex64)
    compare(resolve, host, strides=False, fallback=True)
    assert_close(host.conj().to(DEVICE), host.conj())


def test_uploads_never_run_the_tape():
    x = torch.ones(4).to(DEVICE)
    with counting() as moved:
        old = x.clone()
        x.copy_(torch.arange(4.0))
        assert torch.sinter.stats()["pending_ops"] == 2
    assert moved["plans_run"] == 1
    assert (old.tolist(), x.tolist()) == ([1, 1, 1, 1], [0, 1, 2, 3])


def test_a_plain_upload_and_download_launch_nothing():
    with counting() as moved:
        assert torch.arange(3).to(DEVICE).tolist() == [0, 1, 2]
    assert moved["ops"] == moved["launches"] == 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x[1:].copy_(x[:-1]), "refer to a single memory location"),
        (lambda x: x[:1].expand(4).copy_(torch.ones(4)), "refers to a single memory location"),
        (lambda x: x.copy_(torch.ones(3)), "must match the size"),
        (lambda x: torch.ones(1).copy_(x), "doesn't match the broadcast shape"),
    ],
)
@pytest.mark.parametrize("device", ["cpu", DEVICE])
def test_bad_copies_raise_as_on_the_cpu(mistake, message, device):
    with pytest.raises(RuntimeError, match=message):
        mistake(torch.ones(4).to(device))


def test_printing_is_a_plain_read():
    x = torch.tensor([1.5, -2.0]).to(DEVICE)
    with counting() as moved:
        assert repr(x) == "tensor([ 1.5000, -2.0000], device='sinter:0')"
    assert (moved["ops"], moved["fallbacks"]) == (0, {})
