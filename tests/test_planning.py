"""What fuses, and that a training loop settles: it stops building plans and compiling kernels."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import DEVICE, assert_close, counting, difference, no_fallback

VOCABULARY = 50


class Trainer:
    """A small transformer whose learning rate changes at every step."""

    def __init__(self):
        layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
        self.model = nn.Sequential(nn.Embedding(VOCABULARY, 32), layer, nn.Linear(32, VOCABULARY)).to(DEVICE)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-2)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.99)

    def step(self, length=12):
        tokens = torch.randint(VOCABULARY, (4, length)).to(DEVICE)
        loss = F.cross_entropy(self.model(tokens).flatten(0, 1), tokens.flatten())
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.schedule.step()
        return loss


def new_work(action):
    """The plans built and the kernels needed, whether the compiler or the cache on disk gave them."""
    before = torch.sinter.stats()
    with no_fallback():
        action()
    moved = difference(torch.sinter.stats(), before)
    assert moved["launches"] > 0
    return moved["plans_built"], moved["kernels_compiled"], moved["kernels_loaded"]


def test_from_the_third_step_nothing_is_planned_or_compiled():
    trainer = Trainer()
    losses = [trainer.step().item() for _ in range(2)]
    assert new_work(lambda: losses.extend(trainer.step().item() for _ in range(30))) == (0, 0, 0)
    assert losses[-1] < losses[0] / 2


def test_gradients_that_add_up_in_place_do_not_cut_the_tape():
    x, *weights = (torch.randn(8, 8).to(DEVICE).requires_grad_() for _ in range(7))
    with counting() as moved:
        for weight in weights:
            x = x + x.tanh() @ weight
        x.square().sum().backward()
    assert moved["plans_run"] == 1


def test_a_loop_that_seldom_reads_settles_too():
    trainer = Trainer()

    def fifty_steps():
        for _ in range(49):
            trainer.step()
        trainer.step().item()

    fifty_steps()
    assert new_work(lambda: [fifty_steps() for _ in range(3)]) == (0, 0, 0)


def test_new_lengths_compile_nothing():
    trainer = Trainer()
    lengths = random.Random(0).sample(range(2, 300), 108)
    for length in lengths[:8]:
        trainer.step(length).item()
    assert new_work(lambda: [trainer.step(length).item() for length in lengths[8:]]) == (100, 0, 0)


def test_slices_at_new_offsets_reuse_the_plan():
    data = torch.arange(100.0).to(DEVICE)
    sums = [(data[:10] * 2).sum().item()]
    assert new_work(lambda: sums.extend((data[i : i + 10] * 2).sum().item() for i in range(1, 5))) == (0, 0, 0)
    assert sums == [90, 110, 130, 150, 170]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ((x * 2 + 1).tanh() - x).exp(),
        lambda x: (x + 1).softmax(-1) * x,
        lambda x: F.layer_norm(x.sin() + x, (300,)).relu(),
        lambda x: (x.t() * 3).t().reshape(10, 6, 300).sum(-1),
    ],
)
def test_temporaries_never_touch_memory(function):
    x = torch.randn(60, 300)
    on_device = x.to(DEVICE)
    with counting() as moved:
        y = function(on_device)
    assert (moved["launches"], torch.sinter.stats()["arena_bytes"]) == (1, 0)
    assert_close(y, function(x), rtol=1e-4, atol=1e-4)


def test_an_optimizer_s_tensors_share_a_launch():
    weights = [torch.zeros(3 + i, 5, device=DEVICE, requires_grad=True) for i in range(40)]
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    optimizer = torch.optim.Adam(weights, lr=0.5)
    optimizer.step()
    with counting() as moved:
        optimizer.step()
    assert moved["launches"] == 1
    assert_close(weights, [torch.full(weight.shape, -1.0) for weight in weights], rtol=1e-4, atol=0)


def test_the_arena_reuses_memory():
    x, w = torch.ones(64, 64, device=DEVICE), torch.eye(64).to(DEVICE)
    with counting():
        for _ in range(20):
            x = x @ w
    assert torch.sinter.stats()["arena_bytes"] == 2 * x.nbytes
    assert_close(x, torch.ones(64, 64))


def test_the_tape_is_bounded_with_no_read():
    x, longest = torch.zeros(4, device=DEVICE), 0
    for step in range(70_000):
        x = x + 1
        if step % 1000 == 0:
            longest = max(longest, torch.sinter.stats()["pending_ops"])
    assert longest <= 32768
    assert x.tolist() == [70_000] * 4


def test_the_plan_cache_is_bounded():
    x = torch.ones(2200, device=DEVICE)
    assert [x[:length].sum().item() for length in range(2200)] == list(range(2200))
    assert torch.sinter.stats()["plans_cached"] <= 2048
