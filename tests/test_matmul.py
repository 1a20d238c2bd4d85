"""Products of matrices, with the work that fuses into them."""

import pytest
import torch
import torch.nn.functional as F

from support import DEVICE, assert_close, compare, counting

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 1, 1), (1, 40, 64), (33, 7, 1), (5, 1, 9), (7, 300, 17), (130, 70, 290), (600, 530, 70), (3, 0, 4), (0, 3, 4)],
)
def test_products_of_every_transposition(m, k, n):
    def products(a, b, at, bt):
        return a @ b, at.t() @ b, a @ bt.t(), at.t() @ bt.t()

    compare(products, leaf(m, k), leaf(k, n), leaf(k, m), leaf(n, k), rtol=1e-4, atol=3e-4)


def test_strided_and_broadcast_operands():
    compare(lambda a, b: a[1::2, ::3] @ b[:1].expand(7, -1)[:, 2::2], leaf(19, 21), leaf(4, 45), **CLOSE)


def test_a_long_sum_with_few_results():
    a, b = torch.randn(9, 20000), torch.randn(20000, 11)
    assert_close(a.to(DEVICE) @ b.to(DEVICE), (a.double() @ b.double()).float(), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_floats(dtype):
    tolerance = {torch.float64: 1e-12, torch.bfloat16: 3e-2, torch.float16: 4e-3}[dtype]
    arguments = leaf(20, 37, dtype=dtype), leaf(29, 37, dtype=dtype), leaf(29, dtype=dtype)
    compare(F.linear, *arguments, rtol=tolerance, atol=tolerance)


def test_integers_are_exact():
    compare(torch.mm, torch.randint(-(2**30), 2**30, (5, 6)), torch.randint(-(2**20), 2**20, (6, 7)))


def test_batches_and_vectors():
    def products(a, b, c, v):
        sums = torch.baddbmm(c, a, b, beta=0.5, alpha=2), torch.addbmm(c, a, b), torch.addmv(c[:, 0], a[0], v)
        return a @ b, a @ b[0], a @ v, v @ v, torch.addr(a[1], c[:, 1], v), sums

    compare(products, leaf(3, 5, 18), leaf(3, 18, 7), leaf(5, 7), leaf(18), **CLOSE)


def test_a_factor_of_zero_hides_nan():
    compare(lambda c, a: torch.addmm(c, a, a, beta=0), torch.full((4, 4), torch.nan), torch.randn(4, 4), **CLOSE)


def test_prologue_and_epilogue_share_the_product_s_launch():
    x, w, b = torch.randn(50, 30).bfloat16(), torch.randn(40, 30), torch.randn(40)

    def layer(x, w, b):
        return F.gelu(F.linear(x.float(), w, b)) * 2

    on_device = x.to(DEVICE), w.to(DEVICE), b.to(DEVICE)
    with counting() as moved:
        y = layer(*on_device)
    assert moved["launches"] == 1
    assert_close(y, layer(x, w, b), **CLOSE)


@pytest.mark.parametrize("rows", [1, 2])
def test_a_row_or_two_by_a_large_matrix(rows):
    a, b = torch.randint(-3, 4, (rows, 603)).float(), torch.randint(-3, 4, (603, 1040)).float()
    compare(lambda a, b: (a @ b, a @ b.t().contiguous().t()), a, b, rtol=0, atol=0)


def test_a_product_that_updates_its_addend_in_place():
    c, a, b = (torch.randint(-3, 4, shape).float() for shape in [(50, 64), (50, 700), (700, 64)])
    compare(lambda c, a, b: c.addmm_(a, b), c, a, b, rtol=0, atol=0)
