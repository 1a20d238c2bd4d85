"""Complex numbers against the CPU."""

import pytest
import torch

from support import DEVICE, assert_close, compare, counting

PARTS = torch.tensor([-30, -2, -1, -0.5, -1e-4, -0.0, 0.0, 1e-4, 0.5, 1, 2, 30])
GRID = torch.view_as_complex(torch.cartesian_prod(PARTS, PARTS))
FUNCTIONS = "abs angle sgn sqrt exp expm1 log log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"


def leaf(*shape):
    return torch.randn(shape, dtype=torch.complex64, requires_grad=True)


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_functions_on_both_sides_of_their_cuts(name):
    function = getattr(torch, name)
    assert_close(function(GRID.to(DEVICE)), function(GRID.cdouble()).to(function(GRID).dtype), rtol=2e-5, atol=1e-7)


def test_division_neither_overflows_nor_underflows():
    z = torch.tensor([3e30 + 4e30j, 3e-30 - 4e-30j])
    compare(lambda z: (z / z.conj(), z.abs(), z / 0), z)


def test_powers_of_zero():
    compare(lambda z: (z**0.5, z ** (2 + 1j), z**0, z ** (z + 1)), torch.zeros(2, dtype=torch.complex64))


def test_arithmetic_with_real_tensors_and_numbers():
    def mix(z, x):
        return z * x + 2j, (1 - z) / (x + 3), z**2, z**-1, 2**z, z.add(x, alpha=1j), z.where(x > 0, 1j), x * (1 + 1j)

    compare(mix, leaf(3, 4), torch.rand(4, requires_grad=True), rtol=1e-5, atol=1e-5)


def test_a_chain_of_ops_is_fused():
    z = torch.randn(1000, dtype=torch.complex64).to(DEVICE)
    with counting() as moved:
        kept = ((z * z + 1) * z - 2j).exp().abs()
    assert kept.dtype == torch.float32
    assert moved["launches"] == 1


def test_conversions_and_lazy_flags():
    def convert(z):
        written = torch.zeros_like(z)
        written.conj().copy_(z)
        return z.conj().clone(), z.conj().imag + 0, z.cdouble(), z.bool(), z.real.to(torch.complex64), written

    compare(convert, leaf(5).detach())


def test_movement_reductions_and_products():
    def use(a, b, index):
        moved = torch.cat([a, b.real]).flip(0)[index], a.index_add(0, index, b[:2]), a.triu(), a.cumsum(0)
        return moved, a.sum(1), a.var(), a.norm(), a @ b.mH, a[0].vdot(b[0]), a.addmm(a, b, beta=1j, alpha=2)

    compare(use, leaf(4, 4), leaf(4, 4), torch.tensor([3, 1]), strides=False, rtol=1e-5, atol=1e-5)


def test_the_largest_magnitude_is_found_again_for_its_gradient():
    compare(lambda z: torch.linalg.vector_norm(z, torch.inf, 1, dtype=torch.complex64), leaf(50, 5))


def test_rotary_embedding():
    def rotate(x, angles):
        return torch.view_as_real(torch.view_as_complex(x) * torch.polar(torch.ones_like(angles), angles))

    compare(rotate, torch.randn(2, 6, 8, 2, requires_grad=True), torch.randn(6, 8))


def test_normal_numbers_have_unit_variance():
    z = torch.randn(100_000, dtype=torch.complex64, device=DEVICE)
    assert_close(torch.view_as_real(z).t().cov(), torch.eye(2) / 2, rtol=0, atol=0.01)


def test_a_solver_that_conjugates_by_a_flag():
    factors, pivots = torch.linalg.lu_factor(leaf(3, 3).detach())
    compare(lambda *x: torch.linalg.lu_solve(*x, left=False, adjoint=True), factors, pivots, leaf(2, 3), fallback=True)
