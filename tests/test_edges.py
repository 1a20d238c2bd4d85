"""Values and sizes at which devices tend to go wrong in silence."""

import pytest
import torch
import torch.nn.functional as F

from support import DEVICE, compare, no_fallback

INF, NAN = torch.inf, torch.nan
ODD_ROWS = torch.tensor([[1, NAN, 3], [INF, 0, -INF], [-INF, -INF, -INF], [INF, INF, 2], [NAN, INF, NAN], [0, -0.0, 0]])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_empty_tensors(shape):
    def use(x):
        reduced = x.sum(0), x.mean(1), x.prod(), x.norm(dim=1), x.logsumexp(1), x.any(0), x.cumsum(1), x.logcumsumexp(0)
        ordered = x.sort(), x.topk(0), x.detach().unique(), x.nonzero(), x[x > 0], x.detach().histc(2)
        return reduced, ordered, x @ x.t(), x.t() @ x, x.softmax(1), torch.cat([x, x]), torch.cdist(x, x, p=1), x.i0()

    compare(use, torch.zeros(shape, requires_grad=True), strides=False)


def test_empty_batches():
    def use(x, weight, grid):
        pooled = F.max_pool2d(x, 2), F.adaptive_max_pool2d(x, 2), F.adaptive_avg_pool2d(x, 3)
        resized = F.interpolate(x, 5, mode="bilinear"), F.grid_sample(x, grid, align_corners=True)
        return pooled, resized, F.conv2d(x, weight), F.layer_norm(x, (4,))

    compare(use, *(torch.randn(shape, requires_grad=True) for shape in ((0, 2, 4, 4), (3, 2, 1, 1), (0, 3, 3, 2))))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_nan_and_infinity(dtype):
    def use(x):
        extremes = x.max(1), x.min(1), x.amax(0), x.max(), x.cummax(1), x.maximum(x.flip(0)), x.fmax(x.flip(0))
        clamped = x.clamp(-1, 1), x.clamp(x.flip(0), x.flip(1)), x.clamp(x[0, 1]), x.relu(), F.hardtanh(x)
        return extremes, clamped, x.softmax(1), x.log_softmax(1), x.logsumexp(1), F.max_pool1d(x, 2, 1), x.nansum(1)

    compare(use, ODD_ROWS.to(dtype))


@pytest.mark.parametrize("additive", [False, True])
def test_fully_masked_attention_rows(additive):
    mask = torch.rand(2, 1, 40, 70) > 0.5
    mask[0, 0, 3], mask[1] = False, False
    mask = torch.zeros(mask.shape).masked_fill(~mask, -INF) if additive else mask
    q, k, v = (torch.randn(2, 3, length, 8, requires_grad=True) for length in (40, 70, 70))
    compare(F.scaled_dot_product_attention, q, k, v, mask, strides=False, rtol=1e-4, atol=1e-5)


def test_integers_beyond_2_to_the_53():
    def use(x, y):
        arithmetic = x + y, x * 3 - 1, x // y, x % y, x + (2**60 + 1), x >> 1, x.abs(), x @ (y > 2).long()
        compared = x == 2**53, x > x.flip(0), x.clamp(max=2**60 + 1), torch.isin(x, x[:2] + 1), x.sort().values
        made = torch.full_like(x, 2**62 + 1), torch.arange(2**60, 2**60 + 3, device=x.device), x.where(y > 2, 2**55 + 1)
        return arithmetic, compared, made, x.sum(), x.cumsum(0), x.max(0), x.unique(), x.double(), x.float()

    compare(use, torch.tensor([2**53, 2**53 + 1, -(2**60) - 1, 2**60 + 3]), torch.tensor([1, 3, -7, 2**54 + 1]))


@pytest.mark.parametrize("turned", [False, True])
def test_dimensions_beyond_65536(turned):
    def use(x, index):
        x = x.t() if turned else x
        products = x @ x.t(), x.t() @ x[:, :2], torch.bmm(x.t()[:, None], x.t()[:, :, None])
        convolved = F.conv1d(x, x[None, :, :3]), F.conv1d(x.t()[:, None], x[:1, None, :2]), F.avg_pool1d(x, 2)
        indexed = x[:, index], x.index_add(1, index, x[:, :2]), x.argmax(1), x.topk(2), F.pad(x, (1, 1), "reflect")
        return products, convolved, indexed, x.softmax(1), F.layer_norm(x, x.shape[1:]), x.cumsum(1), x.sum(0)

    x = torch.randn((70_001, 3) if turned else (3, 70_001))
    compare(use, x, torch.tensor([70_000, 65_536]), strides=False, rtol=1e-4, atol=1e-3)


@pytest.mark.skipif(torch.sinter.mem_get_info()[1] < 7 << 30, reason="needs 5 GB")
def test_tensors_beyond_2_to_the_31_elements():
    length = 2**31 + 2**16
    with no_fallback():
        x = torch.ones(length, dtype=torch.uint8, device=DEVICE)
        x[torch.tensor([length - 2], device=DEVICE)] = 7
        x[-1] = 3
        torch.sinter.synchronize()
        assert (x + 1)[-3:].tolist() == [2, 8, 4]
        assert x.sum().item() == length + 8
        assert x.argmax().item() == length - 2
        assert x.view(-1, 2**16).amax(1)[-2:].tolist() == [1, 7]
        assert x.flip(0)[:3].tolist() == [3, 7, 1]
        assert x.take(torch.tensor([2**31, -2], device=DEVICE)).tolist() == [1, 7]
    del x
    torch.sinter.empty_cache()


def test_ranks_beyond_64():
    def turned(x):
        x = x.view([2] * 8 + [1] * 62)
        return (x.permute(*reversed(range(70))).reshape(x.shape) + x).flatten()

    compare(turned, torch.randn(256))


def test_too_many_elements_are_refused_at_the_call():
    with pytest.raises(RuntimeError, match=r"sum: .* limit of 2\^40 elements"):
        torch.ones(1, device=DEVICE).expand(2**20, 2**21).sum()
