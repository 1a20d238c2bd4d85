"""The optimizers of torch.optim, gradient clipping and the gradient scaler."""

import math

import pytest
import torch
from torch import optim

from support import DEVICE, assert_close, compare, counting, no_fallback

STEPS = 3


def problem(dtype=torch.float32):
    """Parameters, and their gradients for each step."""
    parameters = [torch.randn(7).to(dtype), torch.randn(3, 5).to(dtype).t()]
    return parameters, [[torch.randn_like(x) for x in parameters] for _ in range(STEPS)]


def train(optimizer, gradients):
    """Takes a step for each list of gradients, and returns the optimizer's state."""
    parameters = optimizer.param_groups[0]["params"]
    for step in gradients:
        for parameter, gradient in zip(parameters, step, strict=True):
            parameter.grad = gradient
        optimizer.step()
        torch.sinter.synchronize()
    return list(optimizer.state.values())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (optim.Adam, {"amsgrad": True, "weight_decay": 0.1, "maximize": True}),
        (optim.AdamW, {}),
        (optim.Adamax, {}),
        (optim.NAdam, {}),
        (optim.RAdam, {}),
        (optim.Adagrad, {"lr_decay": 0.1}),
        (optim.Adadelta, {}),
        (optim.Adafactor, {}),
        (optim.RMSprop, {"centered": True, "momentum": 0.5}),
        (optim.Rprop, {}),
        (optim.ASGD, {}),
    ],
)
@pytest.mark.parametrize("foreach", [True, False])
def test_optimizers(kind, options, foreach):
    compare(lambda xs, gradients: train(kind(xs, lr=0.05, foreach=foreach, **options), gradients), *problem())


FUSED = [
    (optim.SGD, {}),
    (optim.SGD, {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1, "maximize": True}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True}),
    (optim.Adam, {}),
    (optim.Adam, {"amsgrad": True, "weight_decay": 0.1, "maximize": True, "betas": (0.0, 0.5)}),
    (optim.AdamW, {"weight_decay": 0.1}),
    (optim.Adagrad, {"lr_decay": 0.1, "weight_decay": 0.1, "maximize": True}),
]


@pytest.mark.parametrize(("kind", "options"), FUSED)
def test_fused_optimizers(kind, options):
    compare(lambda xs, gradients: train(kind(xs, lr=0.05, fused=True, **options), gradients), *problem())


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_fused_adamw_in_other_dtypes(dtype):
    compare(lambda xs, gradients: train(optim.AdamW(xs, lr=0.05, fused=True), gradients), *problem(dtype))


@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW])
@pytest.mark.parametrize("moved", [True, False])
def test_fused_optimizers_take_a_tensor_for_the_rate(kind, moved):
    def run(xs, gradients, rate):
        return train(kind(xs, lr=rate if moved else rate.cpu(), fused=True), gradients)

    compare(run, *problem(), torch.tensor(0.05))


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}])
def test_a_changing_rate_builds_no_plan(options):
    parameters = [torch.ones(9).to(DEVICE), torch.ones(2, 4).to(DEVICE)]
    gradients = [torch.ones_like(x) for x in parameters]
    optimizer = optim.AdamW(parameters, lr=0.1, **options)
    train(optimizer, [gradients] * 2)
    with counting() as moved:
        for rate in (0.05, 1.0, 0.0):
            optimizer.param_groups[0]["lr"] = rate
            train(optimizer, [gradients])
    assert moved["plans_built"] == 0


@pytest.mark.parametrize("limit", [0.5, 100.0])
def test_gradient_clipping(limit):
    def clip(parameters, gradients):
        for parameter, gradient in zip(parameters, gradients[0], strict=True):
            parameter.grad = gradient
        return torch.nn.utils.clip_grad_norm_(parameters, limit)

    compare(clip, *problem())


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}])
def test_the_scaler_skips_steps_that_overflow(options):
    def run(device):
        parameters = [torch.linspace(-1, 1, size).to(device).requires_grad_() for size in (5, 8)]
        optimizer = optim.AdamW(parameters, lr=0.1, **options)
        scaler = torch.amp.GradScaler(device, init_scale=256.0, growth_interval=2)
        history = []
        for factor in (1.0, math.inf, 1.0, 1.0, math.nan, 1.0):
            optimizer.zero_grad()
            scaler.scale(parameters[0].square().sum() + parameters[1].exp().sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            history.append([scaler.get_scale(), *(x.detach().clone() for x in parameters)])
        return history

    with no_fallback():
        actual = run(DEVICE)
    assert [step[0] for step in actual] == [256, 128, 128, 256, 128, 128]
    assert_close(actual, run("cpu"))


def test_the_scale_does_not_grow_to_infinity():
    def update(scale, streak, found):
        return torch._amp_update_scale_(scale, streak, found, 2.0, 0.5, 1)

    compare(update, torch.tensor(3e38), torch.tensor(0, dtype=torch.int32), torch.tensor(0.0))


@pytest.mark.parametrize("kind", [optim.Adam, optim.AdamW])
def test_default_adam_is_one_instruction_for_each_weight_and_keeps_its_state_s_form(kind):
    parameters, gradients = problem()
    weights = [x.to(DEVICE).requires_grad_() for x in parameters]
    optimizer = kind(weights, weight_decay=0.1)
    gradients = [[x.to(DEVICE) for x in step] for step in gradients]
    train(optimizer, gradients[:1])
    stale = (weights[0] * weights[0]).sum()
    with counting() as moved:
        states = train(optimizer, gradients[1:2])
    assert moved["ops"] == len(weights)
    assert [(state["step"].device.type, state["step"].item()) for state in states] == [("cpu", 2)] * 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@pytest.mark.parametrize("kind", [optim.Adam, optim.AdamW])
def test_capturable_adam_follows_the_default(kind):
    parameters, gradients = problem()
    ours = [x.to(DEVICE) for x in parameters]
    options = {"weight_decay": 0.1, "amsgrad": True, "maximize": True}
    capturable = kind(ours, lr=torch.tensor(0.1, device=DEVICE), capturable=True, **options)
    train(capturable, [[x.to(DEVICE) for x in step] for step in gradients])
    train(kind(parameters, lr=0.1, **options), gradients)
    assert_close(ours, parameters)
