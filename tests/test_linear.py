"""A linear layer is one op on the device, and must still take part in all that PyTorch's composite does."""

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

from support import compare, counting


def leaf(*shape, **options):
    return torch.randn(shape, requires_grad=True, **options)


@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 5), (2, 1, 3, 5), (0, 5)])
def test_values_and_gradients(shape):
    compare(lambda x, w, b: (F.linear(x, w, b), F.linear(x, w)), leaf(*shape), leaf(4, 5), leaf(4))


def test_other_forms():
    compare(lambda x, w: F.linear(x.transpose(0, 1), w.t()), leaf(2, 3, 5), leaf(5, 4))
    compare(F.linear, leaf(3, 5), leaf(5))
    compare(F.linear, leaf(3, 5), leaf(4, 5), leaf(3, 1))
    compare(F.linear, leaf(3, 5), torch.randn(4, 5), leaf(4))
    compare(F.linear, torch.randint(9, (3, 5)), torch.randint(9, (4, 5)))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        F.linear(torch.ones(3, 5, device="sinter"), torch.ones(4, 6, device="sinter"))


def test_it_is_one_instruction_each_way():
    x, w, b, seed = (torch.ones(shape).to("sinter").requires_grad_() for shape in [(2, 3, 5), (4, 5), (4,), (2, 3, 4)])
    with counting() as moved:
        F.linear(x, w, b).backward(seed.detach())
    assert moved["ops"] == 2


def test_higher_derivatives_and_transforms():
    def penalty(x, w, b):
        return torch.autograd.grad(F.linear(x, w, b).tanh().sum(), (x, w, b), create_graph=True)

    def tangent(x, w, b):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(F.linear(x, forward_ad.make_dual(w, w.cos()), b)).tangent

    def batched(x, w, b):
        y = F.linear(x, w, b)
        return torch.autograd.grad(y, (x, w), torch.stack([y, -y]).detach(), is_grads_batched=True)

    def mapped(x, w, b):
        y = F.linear(x, w, b)
        return torch.vmap(lambda seed: torch.autograd.grad(y, w, seed)[0])(torch.stack([y, -y]).detach())

    for function in (penalty, tangent, batched, mapped, torch.func.jacrev(F.linear, 1)):
        compare(function, leaf(2, 3, 5), leaf(4, 5), leaf(4), strides=False)


def test_a_dispatch_mode_sees_the_products():
    layer = torch.nn.Linear(5, 4).to("sinter")
    with FlopCounterMode(display=False) as counter:
        layer(torch.ones(3, 5, device="sinter")).sum().backward()
    assert counter.get_total_flops() == 2 * (2 * 3 * 4 * 5)
