"""Special functions over their whole range, against the CPU's float64 results."""

import mpmath
import pytest
import torch
from torch import special

from support import DEVICE, assert_close, compare, no_fallback

POSITIVE = torch.cat([torch.logspace(-6, 1.9, 300), torch.tensor([2.0, 8.0, 10.0])])
REAL = torch.cat([POSITIVE, -POSITIVE, torch.zeros(1)])
UNIT = torch.cat([torch.logspace(-30, -0.01, 200), torch.linspace(0, 1, 101)])
DTYPES = {torch.float32: 2e-5, torch.float64: 1e-12}

# Each function with its arguments, and with a definition if PyTorch's own is not exact.
RELATIVE = {
    "i0": (REAL, None),
    "i0e": (REAL * 100, None),
    "i1": (REAL, None),
    "i1e": (REAL * 100, None),
    "modified_bessel_k0": (POSITIVE, None),
    "modified_bessel_k1": (POSITIVE, None),
    "scaled_modified_bessel_k0": (POSITIVE * 100, None),
    "scaled_modified_bessel_k1": (POSITIVE * 100, None),
    "erfcx": (torch.cat([POSITIVE * 1e4, -POSITIVE / 10]), None),
    "log_ndtr": (torch.cat([-POSITIVE, POSITIVE / 10]), None),
    "ndtri": (UNIT, None),
    "erfinv": (torch.cat([UNIT, -UNIT]), None),
}
OSCILLATING = {
    "bessel_j0": (REAL, lambda x: mpmath.besselj(0, x)),
    "bessel_j1": (REAL, lambda x: mpmath.besselj(1, x)),
    "bessel_y0": (POSITIVE, lambda x: mpmath.bessely(0, x)),
    "bessel_y1": (POSITIVE, lambda x: mpmath.bessely(1, x)),
    "airy_ai": (REAL / 4, mpmath.airyai),
}


def on_device(function, dtype, *arguments):
    with no_fallback():
        return function(*(x.to(DEVICE, dtype) for x in arguments)).cpu().double()


def by_definition(definition, *arguments):
    rows = zip(*(x.tolist() for x in arguments), strict=True)
    return torch.tensor([float(definition(*row)) for row in rows], dtype=torch.float64)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", RELATIVE | OSCILLATING)
def test_accuracy(name, dtype):
    (x, definition), function = (RELATIVE | OSCILLATING)[name], getattr(special, name)
    expected = by_definition(definition, x) if definition else function(x.double())
    assert_close(on_device(function, dtype, x), expected, rtol=DTYPES[dtype], atol=DTYPES[dtype] if definition else 0)


@pytest.mark.parametrize("name", [*RELATIVE, *OSCILLATING, "spherical_bessel_j0"])
def test_edges(name):
    compare(getattr(special, name), torch.tensor([0.0, -1.0, 1.0, torch.nan]))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_incomplete_gamma(dtype):
    a, ratio = torch.cartesian_prod(
        torch.logspace(-2, 4, 13), torch.tensor([1e-3, 0.3, 0.9, 0.99, 1, 1.02, 1.2, 3])
    ).t()
    x = a * ratio + (a < 1) * ratio
    lower = by_definition(lambda a, x: mpmath.gammainc(a, 0, x, regularized=True), a, x)
    assert_close(on_device(torch.igamma, dtype, a, x), lower, rtol=5 * DTYPES[dtype], atol=DTYPES[dtype] / 10)
    assert_close(on_device(torch.igammac, dtype, a, x), 1 - lower, rtol=5 * DTYPES[dtype], atol=DTYPES[dtype] / 10)


def test_edges_of_functions_of_two_arguments():
    a, x = torch.cartesian_prod(*[torch.tensor([-1.5, 0, 1, 2, 3.5, torch.inf, torch.nan])] * 2).t()
    compare(
        lambda a, x: (
            torch.igamma(a, x),
            torch.igammac(a, x),
            special.zeta(a[:35].nan_to_num(), x[:35].nan_to_num(4, 4)),
        ),
        a,
        x,
    )


@pytest.mark.parametrize("order", [1, 2, 5])
def test_polygamma(order):
    x = torch.cat([POSITIVE, torch.linspace(-5.9, -0.1, 22)]).double()
    compare(lambda x: torch.polygamma(order, x), x, rtol=1e-7, atol=1e-9)


def test_gradients_of_gamma_and_beta_samples():
    shapes = torch.tensor([0.05, 0.7, 3.0, 40.0], dtype=torch.float64)
    a, b, place = torch.cartesian_prod(shapes, shapes, torch.tensor([0.1, 0.6, 0.95], dtype=torch.float64)).t()

    def gamma_slope(a, x):
        change = mpmath.diff(lambda a: mpmath.gammainc(a, 0, x, regularized=True), a)
        return -change * mpmath.gamma(a) * x ** (1 - a) * mpmath.exp(x)

    def beta_slope(x, a, total):
        change = mpmath.diff(lambda s: mpmath.betainc(s, total - a, 0, x, regularized=True), a)
        return -change * mpmath.beta(a, total - a) * x ** (1 - a) * (1 - x) ** (a - total)

    with mpmath.workdps(80):
        for function, definition, arguments in (
            (torch._standard_gamma_grad, gamma_slope, (a, b * place)),
            (torch._dirichlet_grad, beta_slope, (place, a, a + b)),
        ):
            assert_close(
                on_device(function, torch.float32, *arguments), by_definition(definition, *arguments), rtol=1e-3, atol=0
            )


def test_polynomials_of_many_degrees():
    def evaluate(x, degree):
        return (
            special.legendre_polynomial_p(x, degree),
            special.chebyshev_polynomial_u(x, 3),
            special.hermite_polynomial_h(x, degree),
        )

    compare(evaluate, torch.linspace(-1, 1, 9).double(), torch.arange(-2, 21).view(-1, 1))


def test_divisors_of_the_largest_fibonacci_numbers():
    a, b = torch.tensor([[7540113804746346429, 0, -12, 0], [4660046610375530309, 5, 18, 0]])
    compare(lambda a, b: (a.gcd(b), b.gcd(a), a[1:].lcm(b[1:])), a, b)


def test_frexp():
    compare(torch.frexp, torch.tensor([0, -0.0, 1, -3e38, 2e-38, torch.inf, torch.nan]))


def test_running_log_sum_exp():
    x = torch.randn(3, 300) * 50
    x[0, :3], x[1, 100], x[2, 200] = -torch.inf, torch.inf, torch.nan
    compare(lambda x: x.logcumsumexp(1), x)
