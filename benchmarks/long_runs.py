#!/usr/bin/env python3
"""Show that long runs level off, and that planning time is linear. It needs Linux.

benchmarks/long_runs.py shapes     10,000 steps, each with a new shape
benchmarks/long_runs.py unread     a million ops with no read
benchmarks/long_runs.py planning   the first plan of ever deeper transformers
benchmarks/long_runs.py bits       a hash of each suite workload's losses and weights after four steps
"""

import argparse
import gc
import hashlib
import os
import time
from pathlib import Path

import torch
from torch import nn

from sinter_bench.training import Mode, Training
from sinter_bench.workloads import SUITE
from torch_sinter import module as sinter
from torch_sinter._library import call


def show_footprint(when: str) -> None:
    stats = sinter.stats()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    libraries = {line.split()[4] for line in Path("/proc/self/maps").read_text().splitlines() if " r-xp " in line}
    counts = {
        "MB resident": resident // 10**6,
        "MB on the device": stats["reserved_bytes"] // 10**6,
        "open files": len(os.listdir("/proc/self/fd")),
        "libraries": len(libraries),
        "plans": stats["plans_cached"],
        "kernels": stats["kernels_loaded"],
        "cache files": sum(1 for _ in Path(call("cache")).rglob("*")),
        "pending ops": stats["pending_ops"],
    }
    print(f"{when}:", ", ".join(f"{count} {name}" for name, count in counts.items()), flush=True)


def transformer(layers: int) -> tuple[nn.Module, torch.optim.Optimizer]:
    model = nn.Sequential(*(nn.TransformerEncoderLayer(32, 2, 64, batch_first=True) for _ in range(layers)))
    return model.to("sinter"), torch.optim.AdamW(model.parameters())


def record_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: int, length: int) -> None:
    optimizer.zero_grad()
    model(torch.randn(batch, length, 32).to("sinter")).square().mean().backward()
    optimizer.step()


def shapes() -> None:
    model, optimizer = transformer(1)
    for step, number in enumerate(torch.randperm(10_000).tolist(), 1):
        record_step(model, optimizer, 1 + number // 200, 1 + number % 200)
        sinter.synchronize()
        if step % 1000 == 0:
            show_footprint(f"step {step}")


def unread() -> None:
    x = torch.zeros(1024, device="sinter")
    for ops in range(2, 1_000_001, 2):
        x = (x + 3) - 2
        if ops % 100_000 == 0:
            show_footprint(f"op {ops}")
    assert x.tolist() == [500_000] * 1024


def planning() -> None:
    gc.disable()
    for layers in (4, 16, 48, 160, 480):
        model, optimizer = transformer(layers)
        seconds = []
        # The first steps compile. Then a new length needs only planning, and an old one not even that.
        for length in (8, 8, 9, 9, 10, 10, 11, 11, 12, 12):
            before, start = sinter.stats(), time.perf_counter()
            record_step(model, optimizer, 2, length)
            sinter.synchronize()
            seconds.append(time.perf_counter() - start)
        ops, planning = sinter.stats()["ops"] - before["ops"], min(seconds[2::2]) - min(seconds[3::2])
        print(f"{ops} ops: {1e3 * planning:.0f} ms of planning, {1e6 * planning / ops:.1f} us an op", flush=True)


def bits() -> None:
    for name in SUITE:
        training = Training(name, "sinter", Mode())
        digest = hashlib.sha256(repr([training.step() for _ in range(4)]).encode())
        for weight in training.model.parameters():
            digest.update(weight.detach().cpu().contiguous().numpy().tobytes())
        print(name, digest.hexdigest()[:16], flush=True)


def main() -> None:
    runs = {run.__name__: run for run in (shapes, unread, planning, bits)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", choices=runs)
    torch.manual_seed(0)
    runs[parser.parse_args().run]()


if __name__ == "__main__":
    main()
