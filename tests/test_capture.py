"""torch.sinter.capture gives what the step's Python would, or says why it cannot."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:.*the step changes `self.runs`")


def adam(weights, **options):
    return torch.optim.AdamW(weights, lr=torch.tensor(1e-2, device="sinter"), capturable=True, **options)


def sgd(weights):
    return torch.optim.SGD(weights, lr=torch.tensor(1e-2, device="sinter"), momentum=0.9, fused=True)


class Loop:
    def __init__(self, optimizer=adam, zero="first", recompute=False):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(5, 8, False), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3)).to(
            "sinter"
        )
        self.optimizer = optimizer(self.model.parameters())
        self.zero, self.recompute, self.runs = zero, recompute, 0

    def loss(self, x, y):
        x = x.to("sinter")
        logits = checkpoint(self.model, x, use_reentrant=False) if self.recompute else self.model(x)
        return nn.functional.cross_entropy(logits, y.to("sinter"))

    def backward(self, x, y):
        self.runs += 1
        loss = self.loss(x, y)
        loss.backward()
        return loss

    def step(self, x, y):
        if self.zero == "first":
            self.optimizer.zero_grad()
        loss = self.backward(x, y)
        self.optimizer.step()
        if self.zero == "last":
            self.optimizer.zero_grad()
        return loss

    def state(self):
        return [x if x is None else x.cpu() for w in self.model.parameters() for x in (w, w.grad)] + [
            x.cpu() for x in self.model.buffers()
        ]


def batch(size=6):
    return torch.randn(size, 5), torch.randint(3, (size,))


def assert_same(script, **options):
    """Returns how often the captured step's Python ran."""
    outcomes = []
    for wrap in (lambda step: step, torch.sinter.capture):
        loop = Loop(**options)
        losses = script(loop, wrap)
        outcomes.append([[loss.item() for loss in losses], loop.state(), torch.sinter.get_rng_state()])
    torch.testing.assert_close(outcomes[1], outcomes[0])
    return loop.runs


@pytest.mark.parametrize("options", [{}, {"zero": "last"}, {"optimizer": sgd}, {"recompute": True}], ids=str)
def test_new_inputs_random_numbers_and_rates_take_effect(options):
    def script(loop, wrap):
        step, schedule, losses = wrap(loop.step), torch.optim.lr_scheduler.StepLR(loop.optimizer, 7), []
        for i in range(12):
            x, y = batch()
            losses.append(step(x.to("sinter"), y) if i % 2 else step(x.t().contiguous().t(), y))
            schedule.step()
        return losses

    assert assert_same(script, **options) == 3


def test_new_shapes_modes_and_options_are_captured_afresh():
    def script(loop, wrap):
        step, losses = wrap(loop.step), []
        for i in range(60):
            loop.model.train(not 20 <= i < 30)
            loop.optimizer.param_groups[0]["weight_decay"] = 0.01 if i < 40 else 5.0
            if i == 50:
                loop.optimizer.load_state_dict(copy.deepcopy(loop.optimizer.state_dict()))
            losses.append(step(*batch(4 + i % 2)))
        return losses

    assert assert_same(script) < 20


def test_gradients_add_up_for_an_optimizer_outside():
    def script(loop, wrap):
        backward, losses = wrap(loop.backward), []
        for _ in range(8):
            losses += [backward(*batch()) for _ in range(3)]
            loop.optimizer.step()
            loop.optimizer.zero_grad()
        return losses

    assert assert_same(script, optimizer=sgd) < 8


def test_nested_arguments_and_results():
    @torch.sinter.capture
    def step(batch, scale=1):
        total = batch["a"] + batch["b"][0] + torch.tensor([1.0, 2.0], device="sinter")
        return {"sum": total * scale, "rest": (None, "text", total[:1])}

    for i in range(8):
        scale = 2 if i < 4 else 3
        result = step({"a": torch.full((2,), float(i)), "b": [torch.ones(2)]}, scale=scale)
        assert result["sum"].tolist() == [(i + 2) * scale, (i + 3) * scale]
        assert result["rest"][:2] == (None, "text")
        assert result["rest"][2].tolist() == [i + 2]


def test_a_bad_label_raises_and_spares_the_weights():
    loop = Loop()
    step = torch.sinter.capture(loop.step)
    for _ in range(5):
        step(*batch()).item()
    before = loop.model[0].weight.cpu()
    with pytest.raises(IndexError, match="out of range"):
        step(batch()[0], torch.full((6,), 7)).item()
    assert torch.equal(loop.model[0].weight.cpu(), before)
    assert step(*batch()).isfinite()


def refused(step, remedy, arguments=lambda i: (torch.ones(2),)):
    step = torch.sinter.capture(step)
    with pytest.raises(RuntimeError, match=remedy):
        [step(*arguments(i)) for i in range(6)]
    assert torch.ones(1, device="sinter").item() == 1


def test_what_cannot_be_replayed_is_refused():
    count, kept = iter(range(2, 100)), []
    table = torch.ones(100, device="sinter")
    refused(lambda x: x.sum().item(), "read it outside")
    refused(lambda x: x * next(count), "`mul` takes differs")
    refused(lambda x: x * table[next(count)], "Pass them as arguments")
    refused(lambda x: x * torch.full((2,), next(count)).to("sinter"), "from the CPU")
    refused(lambda x: x.repeat(next(count)), "other ops")
    refused(lambda x: (x + 1, next(count)), "Return tensors")
    refused(lambda x: kept.append(x + 1), "keeps a new tensor")
    refused(lambda x: x.add_(1), "in place")
    refused(lambda x: x if random.random() < 2 else -x, "random numbers on the CPU")
    refused(lambda x, i: x * i, "Make it a tensor", lambda i: (torch.ones(2), i))
    refused(lambda x: x, "requires a gradient", lambda i: (torch.ones(2, requires_grad=True),))
    refused(lambda x: x, "is a set", lambda i: ({1},))


def test_optimizers_that_compute_in_python_are_refused():
    refused(Loop(torch.optim.Adam).step, "capturable=True and lr=torch.tensor", lambda i: batch())
    refused(Loop(torch.optim.SGD).step, "fused=True", lambda i: batch())
    loop = Loop()
    schedule = torch.optim.lr_scheduler.StepLR(loop.optimizer, 1000)
    refused(lambda *batch: (loop.step(*batch), schedule.step()), "scheduler outside", lambda i: batch())
