#!/usr/bin/env python3
"""Profile the workloads' steps on the target that SINTER_TARGET names.

For each workload it prints the launches and the bytes that they move, beside the ops other than views that eager
PyTorch dispatches on the CPU, and then the launches that take the most time. Launches are timed one at a time, so each
figure includes the cost of starting a kernel on an idle device.
"""

import argparse
import math
import os
import re
import subprocess
import sys
from collections import defaultdict
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sinter_bench.catalog import expand
from sinter_bench.training import Mode, Training

STEPS = 4
LAUNCH = re.compile(r" *([\d.]+) us +([\d.]+) GB/s +([\d.]+) TFLOP/s  (.*)")


class OpCounter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.count = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += op.namespace == "aten" and not op.is_view
        return op(*args, **(kwargs or {}))


def eager_ops(name: str) -> int:
    training = Training(name, "cpu", Mode())
    training.step()
    with OpCounter() as counter:
        training.step()
    return counter.count


def run_steps(names: list[str]) -> None:
    """The child's part. SINTER_DEBUG prints a line for each launch."""
    from torch_sinter.module import stats

    for name in names:
        training = Training(name, "sinter", Mode())
        for _ in range(3):
            training.step()
        torch.accelerator.synchronize()
        before = stats()["bytes_moved"]
        print(f"begin {name}", file=sys.stderr, flush=True)
        for _ in range(STEPS):
            training.step()
        torch.accelerator.synchronize()
        print(f"end {(stats()['bytes_moved'] - before) / STEPS}", file=sys.stderr, flush=True)


def report(name: str, log: str, moved: float, top: int, counts_ops: bool) -> None:
    # By kernel: launches, microseconds, kilobytes and millions of operations, each for one step.
    totals: dict[str, list[float]] = defaultdict(lambda: [0.0] * 4)
    for time, bandwidth, speed, label in LAUNCH.findall(log):
        if not label.startswith("planning"):
            figures = (1, float(time), float(time) * float(bandwidth), float(time) * float(speed))
            key = re.sub(r"%\d+ ?|= | strides.*", "", label).replace(", ", ",")
            totals[key] = [total + figure / STEPS for total, figure in zip(totals[key], figures, strict=True)]
    launches, time, _, _ = map(math.fsum, zip(*totals.values(), strict=True))
    beside = f" for {eager_ops(name)} eager ops" if counts_ops else ""
    print(f"{name}: {launches:.0f} launches{beside}, {moved / 1e6:.1f} MB, {time / 1e3:.2f} ms")
    for key, (launches, time, kilobytes, work) in sorted(totals.items(), key=lambda item: -item[1][1])[:top]:
        print(f"  {time:8.0f} us {launches:4.0f}x {kilobytes / time:6.0f} GB/s {work / time:7.2f} TFLOP/s  {key[:100]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=["suite"], help="workloads or groups, as race.py takes them")
    parser.add_argument("--top", type=int, default=12, help="how many kernels to list for each workload")
    parser.add_argument("--no-eager", action="store_true", help="do not count eager PyTorch's ops")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    names = expand(args.names)
    if args.child:
        run_steps(names)
        return
    environment = {**os.environ, "SINTER_DEBUG": "time"}
    command = [sys.executable, __file__, "--child", *names]
    child = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True, check=False)
    for name, log, moved in re.findall(r"^begin (\S+)$(.*?)^end (\S+)$", child.stderr, re.DOTALL | re.MULTILINE):
        report(name, log, float(moved), args.top, not args.no_eager)
    if child.returncode != 0:
        sys.exit(LAUNCH.sub("", child.stderr).strip())


if __name__ == "__main__":
    main()
