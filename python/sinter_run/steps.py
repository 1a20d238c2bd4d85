"""Notes the loss and the time of a script's first steps. As a program, it then stops the script.

python -m sinter_run.steps DEVICE FILE SCRIPT [ARGUMENTS...]
"""

import json
import math
import os
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from sinter_run import script
from sinter_run.redirect import redirect
from sinter_run.wrapping import around

COUNT = 10


class Steps:
    """A step ends with an optimizer's. Its loss is the sum of those whose backward pass it took."""

    def __init__(self, device: str, on_step: Callable[["Steps"], None] = lambda _: None) -> None:
        self.losses: list[float] = []
        self.seconds: list[float] = []  # the first step's start is not known
        pending: list[torch.Tensor] = []
        unscaled: dict[int, torch.Tensor] = {}
        ends = [math.nan]
        synchronize = torch.get_device_module(device).synchronize

        # Both runs of a comparison are to start from the same weights.
        random.seed(0)
        torch.manual_seed(0)
        if "numpy" in sys.modules:
            sys.modules["numpy"].random.seed(0)

        @around(torch.amp.GradScaler, "scale")
        def scale(original: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
            scaled = original(scaler, outputs)
            if len(self.losses) < COUNT and isinstance(outputs, torch.Tensor):
                unscaled[id(scaled)] = outputs.detach()
            return scaled

        @around(torch.Tensor, "backward")
        def backward(original: Callable[..., None], loss: torch.Tensor, *args: Any, **kwargs: Any) -> None:
            if len(self.losses) < COUNT and loss.numel() == 1:
                pending.append(unscaled.pop(id(loss), loss).detach().clone())
            original(loss, *args, **kwargs)

        def end_step(*_: object) -> None:
            if not pending:
                return
            synchronize()
            self.losses.append(sum(loss.item() for loss in pending))
            pending.clear()
            ends.append(time.perf_counter())
            self.seconds.append(ends[-1] - ends[-2])
            on_step(self)

        register_optimizer_step_post_hook(end_step)


def main() -> None:
    device, file, *command = sys.argv[1:]

    def save(steps: Steps) -> None:
        Path(file).write_text(json.dumps([steps.losses, steps.seconds]))
        if len(steps.losses) == COUNT:
            os._exit(0)

    torch.zeros(1, device=device)  # fails now if the device is not there
    redirect(device)
    Steps(device, save)
    script.run(command)


if __name__ == "__main__":
    main()
