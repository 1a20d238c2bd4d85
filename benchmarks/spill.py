#!/usr/bin/env python3
"""Fine-tune or sample a causal language model, and print its results, time, memory and spilling.

benchmarks/spill.py train
SINTER_MEMORY=700M SINTER_SPILL=~/spill benchmarks/spill.py train
"""

import argparse
import contextlib
import resource
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from torch_sinter import module as sinter

WARM_STEPS = 2


def train(model: Any, options: argparse.Namespace) -> Iterator[object]:
    optimizer = torch.optim.AdamW(model.train().parameters(), 5e-5)
    for _ in range(options.steps):
        tokens = torch.randint(1000, (options.batch, options.length)).to("sinter")
        optimizer.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        yield loss.item()


def generate(model: Any, options: argparse.Namespace) -> Iterator[object]:
    prompt = torch.arange(1000, 1008)[None].to("sinter")
    for _ in range(options.steps):
        tokens = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=8, do_sample=False)
        yield tokens[0, 8:].tolist()


def peak_resident_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def counters() -> dict[str, float]:
    stats = sinter.stats()
    now = {"ms": 1e3 * time.perf_counter(), "MB spilled": stats["bytes_spilled"] / 1e6}
    now["MB restored"] = stats["bytes_restored"] / 1e6
    with contextlib.suppress(FileNotFoundError):
        disk = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
        now["MB read from the disk itself"] = int(disk["read_bytes"]) / 1e6
    return now


def main() -> None:
    tasks = {"train": train, "generate": generate}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--model", default="openai-community/gpt2")
    for name, default in (("batch", 2), ("length", 128), ("steps", 8)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()

    torch.manual_seed(0)
    kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(transformers.AutoConfig.from_pretrained(options.model))]
    before = peak_resident_megabytes()
    model = kind.from_pretrained(options.model).to("sinter")
    loaded = peak_resident_megabytes()
    marks = []
    for result in tasks[options.task](model, options):
        print(result)
        marks.append(counters())
    steps = list(zip(marks[WARM_STEPS - 1 :], marks[WARM_STEPS:], strict=False))
    print("a step:", ", ".join(f"{statistics.median(b[x] - a[x] for a, b in steps):.0f} {x}" for x in marks[0]))
    peak = peak_resident_megabytes()
    print(f"resident MB at most: {before:.0f} before the model, {loaded:.0f} loading, {peak:.0f} in all")
    print(f"of those the device's: {sinter.stats()['peak_reserved_bytes'] / 1e6:.0f}")


if __name__ == "__main__":
    main()
