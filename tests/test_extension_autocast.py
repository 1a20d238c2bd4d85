"""Autocast for ops whose rules name only the devices that their library knows."""

import pytest
import torch

from support import DEVICE, assert_close, counting, no_fallback, run_python


def make_operands():
    return torch.randn(4).bfloat16().to(DEVICE).requires_grad_(), torch.randn(4).to(DEVICE)


def define_dot(name):
    @torch.library.custom_op(f"autocast_tests::{name}", mutates_args=())
    def dot(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a.dot(b)

    return dot


@pytest.mark.parametrize("by_name", [False, True])
def test_cuda_rule_applies_on_the_device(by_name):
    op = define_dot(f"dot_{by_name}")
    if by_name:
        torch.library.register_autocast(f"autocast_tests::dot_{by_name}", "cuda", torch.float32)
    else:
        op.register_autocast("cuda", torch.float32)
    a, b = make_operands()
    with no_fallback(), torch.no_grad(), torch.autocast(DEVICE, torch.bfloat16):
        result = op(a, b)
    assert_close(result, a.cpu().float().dot(b.cpu()))


@pytest.mark.skipif(torch.__version__ < "2.16", reason="older releases take rules only for cpu and cuda")
@pytest.mark.parametrize("device_types", [("cuda", DEVICE), (DEVICE, "cuda")])
def test_rule_for_the_device_takes_precedence(device_types):
    op = define_dot("_".join(device_types))
    for device_type in device_types:
        op.register_autocast(device_type, torch.float16 if device_type == DEVICE else torch.float32)
    with torch.no_grad(), torch.autocast(DEVICE, torch.bfloat16):
        assert op(*make_operands()).dtype == torch.float16


def test_rule_that_was_registered_before_the_import():
    source = """
        import torch

        @torch.library.custom_op("early::negate", mutates_args=())
        def negate(x: torch.Tensor) -> torch.Tensor:
            return -x

        negate.register_autocast("cuda", torch.float16)
        import torch_sinter

        with torch.autocast("sinter", torch.bfloat16):
            print(negate(torch.ones(2).to("sinter")).dtype)
    """
    assert run_python(source) == "torch.float16\n"


@pytest.mark.filterwarnings("ignore:sinter. autocast_tests")
def test_cpu_kernel_runs_with_the_cpu_rule_in_both_directions():
    """The rule is a kernel of its own, as in torchvision."""
    library = torch.library.Library("autocast_tests", "FRAGMENT")
    library.define("cpu_dot(Tensor a, Tensor b) -> Tensor")
    op = torch.ops.autocast_tests.cpu_dot.default

    def apply_rule(a, b):
        with torch.autocast("cpu", enabled=False):
            return op(a.float(), b.float()).to(a.dtype)

    def save_inputs(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    def compute_gradients(ctx, gradient):
        assert {x.dtype for x in (gradient, *ctx.saved_tensors)} == {torch.float32}
        return gradient * ctx.saved_tensors[1], None

    library.impl("cpu_dot", torch.dot, "CPU")
    library.impl("cpu_dot", apply_rule, "AutocastCPU")
    torch.library.register_autograd(op, compute_gradients, setup_context=save_inputs, lib=library)
    a, b = make_operands()
    with counting() as counts, torch.autocast(DEVICE, torch.bfloat16):
        result = op(a, b)
    assert not torch.is_autocast_enabled("cpu")
    assert (result.device.type, counts["fallbacks"]) == (DEVICE, {"autocast_tests::cpu_dot": 1})
    assert_close(result, a.cpu().float().dot(b.cpu()).bfloat16())
    assert_close(torch.autograd.grad(result, a)[0], b.cpu().bfloat16())


def test_op_without_a_rule_gets_its_operands_unchanged():
    with no_fallback(), torch.autocast(DEVICE, torch.bfloat16):
        x = torch.ones(4).to(DEVICE)
        assert define_dot("without_rule")(x, x).item() == 4


def test_higher_order_op():
    x = torch.randn(3, 3)
    with torch.autocast(DEVICE, torch.bfloat16):
        result = torch.cond(x.to(DEVICE).sum() < 100, lambda y: y @ y, lambda y: -y @ y, (x.to(DEVICE),))
    assert_close(result, x.bfloat16() @ x.bfloat16())
