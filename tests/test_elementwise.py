"""What all elementwise ops share: overloads, promotion, broadcasting, strides, numbers and errors."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from support import DEVICE, assert_close, compare, copy_to, counting, hide_from_host, no_fallback

TYPES = [torch.bool, torch.uint8, torch.int32, torch.int64, torch.bfloat16, torch.float32, torch.float64]


def test_operands_of_mixed_dtypes_promote():
    tensors = [torch.tensor([0, 1, 3]).to(dtype) for dtype in TYPES]
    compare(lambda *xs: torch.stack([(a + b).double() for a, b in itertools.combinations(xs, 2)]), *tensors)


@pytest.mark.parametrize("op", [torch.add, torch.mul, torch.div, torch.eq, torch.maximum, torch.atan2])
def test_result_dtypes(op):
    operands = [torch.ones(shape, dtype=dtype) for dtype in TYPES for shape in ((), (2,))]
    moved = copy_to(DEVICE, operands)
    with no_fallback():
        for (a, ours_a), (b, ours_b) in itertools.product(zip(operands, moved, strict=True), repeat=2):
            assert op(ours_a, ours_b).dtype == op(a, b).dtype


@pytest.mark.parametrize("number", [True, 3, 2.5, torch.tensor(2), torch.tensor(2.5, dtype=torch.float64)])
def test_result_dtypes_beside_numbers(number):
    with no_fallback():
        for dtype, shape in itertools.product(TYPES, ((), (2,))):
            x = torch.ones(shape, dtype=dtype)
            assert (x.to(DEVICE) * number).dtype == (x * number).dtype
            assert (number / x.to(DEVICE)).dtype == (number / x).dtype


def layouts(shape):
    for order in itertools.permutations(range(len(shape))):
        yield torch.empty_permuted(shape, order)
    yield torch.empty(*shape, 2)[..., 0]
    yield torch.empty(shape[-1]).expand(shape)
    yield torch.empty(shape[1:]).mT


@pytest.mark.parametrize("shape", [(2, 3, 3), (2, 1, 1), (2, 3, 1, 1), (1, 3, 2, 2), (0, 2, 2)])
def test_result_strides(shape):
    operands = list(layouts(shape))
    pairs = list(zip(operands, copy_to(DEVICE, operands), strict=True))
    with no_fallback():
        for a, ours_a in pairs:
            assert ours_a.exp().stride() == a.exp().stride()
            assert (ours_a * 2).stride() == (a * 2).stride()
            for b, ours_b in pairs:
                assert (ours_a + ours_b).stride() == (a + b).stride()


def test_broadcasting_with_gradients():
    a, b, c = (torch.randn(shape, requires_grad=True) for shape in ((4, 1, 5), (3, 1), ()))
    compare(lambda a, b, c: torch.addcmul(a, b, c, value=0.5) - torch.where(a > b, c, b), a, b, c)


def test_empty_operands():
    compare(lambda x, n: (x + 1, x.exp() * x[:1].sum(0), x > 0, n // 0), torch.ones(0, 3), torch.ones(0).long())


def test_in_place_through_views():
    def update(x, y):
        x.t().add_(y.t(), alpha=2)
        x[::2, 1:].mul_(y[0, 1:]).sigmoid_()
        x[1].lt_(0)
        return x.sub_(x[2].clone())

    compare(update, torch.randn(4, 5), torch.randn(4, 5))


def test_out_is_cast_and_resized():
    def write(x, wide, fresh, flags):
        torch.add(x, 1, out=wide)
        torch.mul(x.t(), 3, out=fresh)
        torch.gt(x, 0, out=flags)
        return wide, fresh, flags

    x = torch.randn(3, 4).bfloat16()
    compare(write, x, torch.zeros(3, 4).double(), torch.zeros(0), torch.zeros(3, 4).int(), rtol=0, atol=0)


def test_each_op_is_one_instruction():
    x = torch.ones(8).to(DEVICE)
    with counting() as moved:
        x.add_(x * 2, alpha=0.5)
        torch._foreach_mul_([x[:4], x[4:]], 2.0)
    assert moved["ops"] == 4
    assert x.tolist() == [4.0] * 8


def test_numbers_are_not_part_of_the_plan():
    x = torch.randn(16)
    ours = x.to(DEVICE)

    def step(x, s):
        return (torch.add(x, x, alpha=s).clamp(max=s) * s).lerp(x, s).masked_fill(x > s, s).cpu()

    step(ours, 0.25)
    with counting() as moved:
        for s in (0.0, 1.0, -2.0, 0.75):
            assert_close(step(ours, s), step(x, s))
    assert moved["plans_built"] == 0


def test_cpu_scalars_are_read_at_the_call():
    x, scale = torch.ones(3).to(DEVICE), torch.tensor([5.0, 2.0])[1]
    with no_fallback():
        results = [x * scale, scale - x, torch.where(x > 0, scale, x)]
    scale.zero_()
    assert [result[0].item() for result in results] == [2, 1, 2]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_factors_keep_float32_precision(dtype):
    x = torch.randn(256).to(dtype)
    compare(lambda x, s: (x * 0.3337, x / 0.3337, x * s, x == x[0].item()), x, torch.tensor(1e-3), rtol=0, atol=0)


def test_integers_wrap_and_stay_exact():
    big, small = torch.tensor([2**55 + 1, -(2**60) + 11]), torch.tensor([200, 3], dtype=torch.uint8)
    compare(lambda a, b: (a * 3 + 2**33, a // 7, a % 1000, a.add(a, alpha=5), b + 100, b - 4, -b, b * b), big, small)


def test_default_alpha_keeps_negative_zero():
    zero = torch.tensor([-0.0]).to(DEVICE)
    assert (zero + zero).signbit().item()
    assert torch.add(zero, zero, alpha=1.0).signbit().item()


BAD_CALLS = {
    "shapes": lambda x, n: x + x[:2],
    "in place would grow": lambda x, n: x[:1].add_(x),
    "float into integer": lambda x, n: n.mul_(0.5),
    "out of another dtype": lambda x, n: torch.neg(n, out=x),
    "expanded destination": lambda x, n: x[:1].expand(3).add_(1),
    "partial overlap": lambda x, n: x[1:].add_(x[:-1]),
    "float alpha for integers": lambda x, n: n.add(n, alpha=0.5),
    "bool subtraction": lambda x, n: (x > 0) - (x > 0),
    "bitwise floats": lambda x, n: x & x,
    "integer activation": lambda x, n: F.gelu(n),
    "unknown approximation": lambda x, n: F.gelu(x, approximate="fast"),
    "unknown rounding": lambda x, n: torch.div(x, x, rounding_mode="up"),
    "no bounds": lambda x, n: x.clamp(),
    "fill overflows": lambda x, n: x.half().masked_fill(x > 0, 1e9),
    "mask is not bool": lambda x, n: x.masked_fill(n, 0),
    "negative integer power": lambda x, n: n**-1,
    "division by zero": lambda x, n: n // 0,
    "division by a number that wraps to zero": lambda x, n: n.byte() % 256,
    "empty list": lambda x, n: torch._foreach_add([x], []),
    "lists differ": lambda x, n: torch._foreach_add([x], [x, x]),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_calls_raise_as_on_the_cpu(name):
    arguments = torch.ones(3), torch.arange(3)
    with pytest.raises(RuntimeError) as expected:
        BAD_CALLS[name](*copy_to("cpu", arguments))
    moved = copy_to(DEVICE, arguments)
    with pytest.raises(RuntimeError) as raised:
        BAD_CALLS[name](*moved)
    assert raised.type is expected.type
    assert_close(moved, arguments)


def test_mixed_devices_raise():
    x = torch.ones(3).to(DEVICE)
    for call in (lambda: x + torch.ones(3), lambda: torch.ones(3).add_(x), lambda: torch.tensor(1.0).mul_(x[0])):
        with pytest.raises(RuntimeError, match="same device"):
            call()


def test_computed_zero_divisor_raises_at_the_read():
    x, divisor = torch.tensor([7, 8]).to(DEVICE), torch.tensor([2, 0]).to(DEVICE)
    x.remainder_(hide_from_host(divisor))
    with pytest.raises(RuntimeError, match="remainder: ZeroDivisionError"):
        x.cpu()
    assert x.tolist() == [7, 8]


def some_tensors():
    return [torch.rand(5) + 0.5, (torch.rand(3, 4) + 0.5).t(), torch.rand(()).double() + 0.5]


def test_foreach_forms():
    def forms(a, b, scale):
        return (
            torch._foreach_add(a, 2),
            torch._foreach_sub(a, b, alpha=0.5),
            torch._foreach_div(a, [1.0, 2.0, 4.0]),
            torch._foreach_mul(a, scale),
            torch._foreach_pow(2.0, a),
            torch._foreach_maximum(a, 1.0),
            torch._foreach_lerp(a, b, 0.3),
            torch._foreach_addcmul(a, b, b, torch.tensor([1.0, 2.0, 3.0])),
            torch._foreach_sqrt(a),
        )

    compare(forms, some_tensors(), some_tensors(), torch.tensor(3.0))


def test_foreach_in_place_forms():
    def forms(a, b):
        torch._foreach_addcdiv_(a, b, b, [0.5, 1.0, -2.0])
        torch._foreach_mul_(a, torch.tensor(0.5))
        torch._foreach_neg_(a)
        torch._foreach_copy_(b[:2], a[:2])
        torch._foreach_zero_(b[2:])
        return [x._version for x in a + b]

    compare(forms, some_tensors(), some_tensors())


@pytest.mark.parametrize("order", [2, 1, float("inf")])
def test_foreach_reductions(order):
    compare(lambda xs: (torch._foreach_norm(xs, order), torch._foreach_max(xs)), some_tensors())


def test_foreach_takes_lists_that_span_devices():
    tensors = [torch.ones(2).to(DEVICE), torch.ones(2)]
    with no_fallback():
        torch._foreach_add_(tensors, 1)
        results = torch._foreach_neg(tensors)
    assert [(x.device.type, x.tolist()) for x in results] == [(DEVICE, [-2, -2]), ("cpu", [-2, -2])]


def test_a_bad_foreach_call_writes_nothing():
    tensors = copy_to(DEVICE, [torch.ones(2), torch.ones(2).long()])
    with pytest.raises(RuntimeError, match="can't be cast"):
        torch._foreach_mul_(tensors, 0.5)
    assert tensors[0].tolist() == [1, 1]
