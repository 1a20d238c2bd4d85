"""The values of the elementwise ops: every dtype, special values, gradients, and the accuracy of the vector math."""

import math
import operator
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from support import DEVICE, assert_close, compare, no_fallback

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.0, 3.0, -3.0, 1e-3, 30.0, -30.0, math.inf, -math.inf, math.nan]


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


def powers(*exponents):
    return {f"x ** {exponent}": partial(torch.pow, exponent=exponent) for exponent in exponents}


EXACT_UNARY = named(torch, "neg abs sign sgn floor ceil trunc round relu nan_to_num")
TESTS = named(torch, "isnan isinf isposinf isneginf signbit logical_not")
COMPARISONS = named(torch, "eq ne lt le gt ge logical_and logical_or logical_xor maximum minimum fmax fmin heaviside")
QUOTIENTS = named(torch, "floor_divide remainder fmod") | {
    mode: partial(torch.div, rounding_mode=mode) for mode in ("trunc", "floor")
}
BITWISE = named(torch, "bitwise_and bitwise_or bitwise_xor")
SHIFTS = named(torch, "bitwise_left_shift bitwise_right_shift") | named(operator, "lshift rshift")
FUNCTIONS = (
    named(torch, "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sigmoid erf erfc erfinv lgamma logit")
    | named(torch, "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sinc")
    | named(torch.special, "entr")
)
BINARY_FUNCTIONS = named(torch, "add sub rsub mul div pow atan2 hypot copysign logaddexp logaddexp2 xlogy") | named(
    torch.special, "xlog1py"
)
ACTIVATIONS = (
    named(F, "relu relu6 gelu silu mish elu selu celu leaky_relu softplus logsigmoid glu")
    | named(F, "hardtanh hardsigmoid hardswish hardshrink softshrink")
    | named(torch, "sigmoid tanh")
    | {
        "gelu tanh": partial(F.gelu, approximate="tanh"),
        "softplus steep": partial(F.softplus, beta=3, threshold=4),
        "threshold": partial(F.threshold, threshold=0.25, value=-7),
        "elu in place": lambda x: F.elu_(x * 1, 0.5),
        "leaky_relu in place": lambda x: F.leaky_relu_(x * 1, 0.2),
        "prelu": lambda x: F.prelu(x, x[0] * 0.1),
    }
)


def evaluate(functions, *arguments):
    """Each function's result by name. They share a plan, so that the compiler starts once."""
    results = {name: function(*arguments) for name, function in functions.items()}
    torch.sinter.synchronize()
    return results


def check(functions, *arguments, widen=False, **tolerances):
    """With `widen`, a 16-bit result must be the CPU's float32 result, rounded. The CPU's own may round more often."""
    with no_fallback():
        actual = evaluate(functions, *(x.to(DEVICE) for x in arguments))
    expected = evaluate(functions, *(x.float() if widen and x.itemsize == 2 else x for x in arguments))
    if widen:
        expected = {name: x.to(arguments[0].dtype) for name, x in expected.items()}
    assert_close(actual, expected, **tolerances)


def floats(dtype):
    return torch.cat([torch.tensor(SPECIAL), torch.randn(30) * 3, torch.rand(17)]).to(dtype)


def integers(dtype):
    limits = torch.iinfo(dtype)
    return torch.tensor([limits.min + 1, limits.max, 0, 1, -1, 2, -2, 3, 7, -7, 8, 31, 32, 63, 64, 100]).to(dtype)


def pairs(x, y=None):
    return [axis.flatten() for axis in torch.meshgrid(x, x if y is None else y, indexing="ij")]


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_ops_on_floats(dtype):
    x = floats(dtype)
    check(EXACT_UNARY | TESTS | named(torch, "frac"), x, rtol=0, atol=0)
    check(COMPARISONS | named(torch, "copysign"), *pairs(x), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_floats(dtype):
    x = floats(dtype)
    check(FUNCTIONS | named(torch, "digamma") | powers(0, 1, 2, 3, -1, -2, 1.7), x, widen=True)
    check(BINARY_FUNCTIONS | QUOTIENTS, *pairs(x), widen=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_ops_on_integers(dtype):
    x = integers(dtype)
    check(EXACT_UNARY | TESTS | named(torch, "bitwise_not sqrt sigmoid") | powers(0, 1, 2, 3, 0.5), x)
    check(COMPARISONS | BITWISE | SHIFTS | named(torch, "add sub rsub mul div pow"), *pairs(x))
    check(QUOTIENTS, *pairs(x, x[x != 0]))


def test_ops_on_bools():
    x = torch.tensor([False, True])
    check(TESTS | named(torch, "bitwise_not sign exp"), x)
    check(COMPARISONS | BITWISE | named(torch, "add mul div"), *pairs(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_ops_with_settings(dtype):
    functions = powers(0.5, -0.5) | {
        "2 ** x": lambda x: 2**x,
        "clamp": lambda x: x.clamp(-1, 2),
        "clamp crossed": lambda x: x.clamp(2, -1),
        "clamp to NaN": lambda x: x.clamp(math.nan, 1),
        "clamp to tensors": lambda x: x.clamp(-x.abs() / 2, x * x),
        "round to tenths": lambda x: x.round(decimals=1),
        "round to tens": lambda x: x.round(decimals=-1),
        "logit": lambda x: x.logit(0.1),
        "nan_to_num": lambda x: x.nan_to_num(1, 2, 3),
        "angle": lambda x: (x + 0.125).angle(),
        "lerp near start": lambda x: x.lerp(x * 3, 0.25),
        "lerp near end": lambda x: x.lerp(x * 3, 0.75),
        "lerp by tensor": lambda x: x.lerp(x + 1, x),
        "addcmul": lambda x: x.addcmul(x, x + 1, value=0.3),
        "addcdiv": lambda x: x.addcdiv(x, x + 1, value=0.3),
        "masked_fill": lambda x: x.masked_fill(x > 1, -math.inf),
        "masked_fill by tensor": lambda x: x.masked_fill(x > 1, x[4]),
    }
    check(functions, floats(dtype))
    check(named(torch, "nextafter"), *pairs(floats(dtype)), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_activations(dtype):
    x = floats(dtype)
    # The CPU's float32 GELU of infinity depends on the library that computes it.
    check(ACTIVATIONS, x[x != math.inf][1:].view(-1, 2), widen=True)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_gradients(name):
    x = torch.cat([torch.tensor([0, 0.5, -0.5, 1, -1, 6, 30, -30]), torch.randn(56) * 3])
    compare(ACTIVATIONS[name], x.view(-1, 4).requires_grad_())


def test_gradients_of_functions():
    x = torch.rand(40).clamp(0.05, 0.95).requires_grad_()
    compare(lambda x: [function(x) for function in FUNCTIONS.values() if function is not torch.acosh], x)


def every_magnitude():
    """float32 numbers of both signs, evenly spread over all bit patterns, and thickly where models live."""
    patterns = torch.arange(0, 0x7F800000, 16411, dtype=torch.int32).view(torch.float32)
    return torch.cat([patterns, -patterns, torch.linspace(-104, 104, 100001), torch.tensor(SPECIAL)])


@pytest.mark.parametrize(
    ("function", "units"),
    [(torch.exp, 2), (torch.log, 2), (torch.tanh, 4), (torch.erf, 4), (torch.expm1, 4), (torch.log1p, 4)],
)
def test_vector_math_is_accurate(function, units):
    x = every_magnitude()
    if torch.sinter.target() == "vulkan":  # its drivers may flush subnormal numbers to zero
        magnitudes = torch.stack([x.double(), function(x.double())]).abs()
        x = x[~((magnitudes > 0) & (magnitudes < 2 * torch.finfo().tiny)).any(0)]
    with no_fallback():
        actual = function(x.to(DEVICE)).cpu()
    expected = function(x.double()).float()
    assert_close(actual, expected, rtol=units * 2.0**-23, atol=units * 2.0**-149)
    numbers = ~expected.isnan()
    assert torch.equal(actual[numbers].signbit(), expected[numbers].signbit())


@pytest.mark.parametrize("name", ["gelu", "gelu tanh", "silu", "mish", "softplus"])
def test_smooth_activations_are_accurate(name):
    def value_and_slope(x):
        y = ACTIVATIONS[name](x.requires_grad_())
        return y.float(), torch.autograd.grad(y, x, torch.ones_like(y))[0].float()

    x = torch.linspace(-100, 100, 200001)
    assert_close(value_and_slope(x.to(DEVICE)), value_and_slope(x.double()), rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_erfinv_near_its_ends(dtype):
    small = torch.logspace(-7, -0.01, 200, dtype=dtype)
    check(
        named(torch, "erfinv"),
        torch.cat([small, small**4, 1 - small, small - 1]),
        rtol=8 * torch.finfo(dtype).eps,
        atol=0,
    )


@pytest.mark.parametrize("function", [torch.sin, torch.cos])
def test_sines_are_accurate_at_every_size_and_near_their_zeros(function):
    zeros = torch.arange(1, 100_000, dtype=torch.float64) * torch.pi / 2
    x = torch.cat([zeros.float(), torch.randn(100_000) * 10 ** torch.empty(100_000).uniform_(-20, 30)])
    ours = function(x.to("sinter")).cpu()
    torch.testing.assert_close(ours.double(), function(x.double()), rtol=3 * 2**-23, atol=0)


def test_fake_quantization():
    def quantize(x, scale, zero):
        whole = torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15)
        return whole, torch.fake_quantize_per_channel_affine(x, scale, zero, 1, -8, 7)

    compare(quantize, torch.randn(9, 3, requires_grad=True), torch.rand(3) + 0.1, torch.tensor([0, -2, 7]).int())
