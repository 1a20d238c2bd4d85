"""Detects host computations that a replay would freeze: optimizer arithmetic, schedulers and random draws."""

import contextlib
import pickle
import random
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook


def make_capture_error(reason: str, note: str = "") -> RuntimeError:
    return RuntimeError(f"sinter: capture: the step cannot be replayed, because {reason}. {note}".rstrip())


def is_host_generator(value: Any) -> bool:
    if issubclass(type(value), torch._C.Generator):
        return value.device.type == "cpu"
    numpy_random = sys.modules.get("numpy.random")
    numpy_types = (numpy_random.Generator, numpy_random.RandomState, numpy_random.BitGenerator) if numpy_random else ()
    return issubclass(type(value), (random.Random, *numpy_types))


def _get_generator_state(generator: object) -> object:
    if isinstance(generator, torch._C.Generator):
        return generator.get_state().tolist()
    # A SystemRandom has no state, and counts as changed.
    return object() if isinstance(generator, random.SystemRandom) else pickle.dumps(generator)


def _get_random_states(generators: list[object]) -> list[object]:
    return [random.getstate(), *map(_get_generator_state, [torch.default_generator, *generators])]


def _check_optimizer(optimizer: Optimizer) -> None:
    name = type(optimizer).__name__
    for group in optimizer.param_groups:
        lr = group.get("lr")
        is_lr_on_device = lr is None or (isinstance(lr, Tensor) and lr.device.type == "sinter")
        option = "capturable" if "capturable" in group else "fused"
        if not is_lr_on_device or not (group.get("fused") or group.get(option, True)):
            raise make_capture_error(
                f"{name} computes its numbers in Python. "
                f"Make it with {option}=True and lr=torch.tensor(..., device='sinter'), and keep the scheduler outside"
            )


@contextlib.contextmanager
def check_host_state(optimizers: list[Optimizer], generators: list[object]) -> Iterator[list[str]]:
    """Yields a list that, after the block, holds the reasons why the block cannot be replayed."""
    thread_id = threading.get_ident()
    lr_versions: dict[Tensor, int] = {}

    def save_lr_versions(optimizer: Optimizer) -> None:
        for group in optimizer.param_groups:
            if isinstance(lr := group.get("lr"), Tensor):
                lr_versions.setdefault(lr, lr._version)

    def check_step(optimizer: Optimizer, *_: object) -> None:
        if threading.get_ident() == thread_id:
            _check_optimizer(optimizer)
            save_lr_versions(optimizer)

    for optimizer in optimizers:
        save_lr_versions(optimizer)
    random_states = _get_random_states(generators)
    reasons: list[str] = []
    with register_optimizer_step_pre_hook(check_step):
        yield reasons
    if any(lr._version != version for lr, version in lr_versions.items()):
        reasons.append("it changes the learning rate. Call the scheduler outside the step")
    if _get_random_states(generators) != random_states:
        reasons.append(
            "it draws random numbers on the CPU, with PyTorch, NumPy or `random`. "
            "Draw them on the device, or pass them as an argument"
        )
