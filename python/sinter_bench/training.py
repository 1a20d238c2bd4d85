"""One contender's run of a workload, and the evidence that it computed the same as another's."""

import math
import operator
import time
from dataclasses import dataclass
from typing import Any

import torch

from sinter_bench.catalog import WORKLOADS

STEPS_PER_PASS = 8


@dataclass(frozen=True)
class Mode:
    fused: bool = False  # the optimizer
    compile: str | None = None
    capture: bool = False


# "eager" and "sinter" run the very same script.
CONTENDERS = {
    "eager": Mode(),
    "fused": Mode(fused=True),
    "compile": Mode(fused=True, compile="default"),
    "graphs": Mode(fused=True, compile="reduce-overhead"),
    "sinter": Mode(),
    "sinter-compile": Mode(fused=True, compile="default"),
    "sinter-capture": Mode(fused=True, capture=True),
}


class Training:
    def __init__(self, name: str, device: str, mode: Mode) -> None:
        self.work, self.device, self.steps = WORKLOADS[name], device, 0
        torch.manual_seed(0)
        self.model = self.work.model()
        self.batches = self.work.batches()
        self.model.to(device).train(self.work.loop != "inference")
        self.forward = torch.compile(self.model, mode=mode.compile) if mode.compile else self.model
        self.run = self._infer if self.work.loop == "inference" else self._train
        options: dict[str, Any] = {"fused": True} if mode.fused else {}
        self.optimizer = self.work.optimizer([w for w in self.model.parameters() if w.requires_grad], **options)
        if mode.capture:
            for group in self.optimizer.param_groups:
                group["lr"] = torch.tensor(group["lr"], device=device)
            self.run = torch.get_device_module(device).capture(self.run)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9999)

    def _loss(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        with torch.autocast(self.device, self.work.autocast, enabled=self.work.autocast is not None):
            out = self.forward(**{k: v.to(self.device) for k, v in batch.items()})
        return getattr(out, "loss", out)

    def _infer(self, **batch: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            return self._loss(batch)

    def _train(self, **batch: torch.Tensor) -> torch.Tensor:
        work = self.work
        if work.loop == "zero-first":
            self.optimizer.zero_grad()
        loss = self._loss(batch)
        loss.backward()
        if work.loop == "trainer":
            assert not (torch.isnan(loss) or torch.isinf(loss))
        if work.clip:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), work.clip)
        self.optimizer.step()
        if work.loop != "zero-first":
            self.optimizer.zero_grad()
        return loss

    def step(self) -> float:
        loss = self.run(**self.batches[self.steps % len(self.batches)])
        self.steps += 1
        if self.work.loop != "inference":
            self.schedule.step()
        return loss.item()

    def timed_pass(self) -> float:
        start = time.perf_counter()
        losses = [self.step() for _ in range(STEPS_PER_PASS)]
        torch.get_device_module(self.device).synchronize()
        assert all(map(math.isfinite, losses)), losses
        return time.perf_counter() - start


def sample(tensor: torch.Tensor) -> list[float]:
    values = tensor.detach().cpu().flatten()
    return values[:: len(values) // 4096 | 1].double().tolist()


def evidence(training: Training) -> dict[str, list[float]]:
    """After four steps without dropout: the losses, each weight's averaged gradient, and the whole update."""
    torch.backends.cudnn.allow_tf32 = False
    for module in training.model.modules():
        if isinstance(module, torch.nn.RNNBase):
            module.dropout = 0.0
        elif not isinstance(module, torch.nn.BatchNorm2d):
            module.training = False
    weights = dict(training.model.named_parameters())
    start = [x for w in weights.values() for x in sample(w)]
    found = {"losses": [training.step() for _ in range(4)]}
    if training.work.loop == "inference":
        return found
    found["update"] = list(map(operator.sub, [x for w in weights.values() for x in sample(w)], start))
    for name, weight in weights.items():
        if state := training.optimizer.state[weight]:
            found[f"gradient of {name}"] = sample(state.get("exp_avg", state.get("momentum_buffer")))
    return found
