#!/usr/bin/env python3
"""Check each GPU target of this machine against the CPU, race it against PyTorch's own device, and profile it.

It needs no network. Everything that it prints also goes to files in the report's folder.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from sinter_bench.catalog import GROUPS

HERE = Path(__file__).parent
TESTS = HERE.parent / "tests"
# These do not run kernels, or choose a target of their own.
NOT_CHECKED = {
    "test_bench.py",
    "test_build.py",
    "test_capture_bytecode.py",
    "test_device_import.py",
    "test_examples.py",
    "test_metal.py",
    "test_patching.py",
    "test_targets.py",
    "test_unified.py",
}

# One of each kind, which keeps the whole report to a few minutes.
SAMPLE = ["spectra-16", "bert-1", "gpt", "resnet18"]

Command = list[str | Path]


def python(target: str, arguments: Command) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "SINTER_TARGET": target, "TRANSFORMERS_VERBOSITY": "error"}
    return subprocess.run(
        [sys.executable, *arguments],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )


def check(names: list[str]) -> list[Command]:
    files = sorted(path for path in TESTS.glob("test_*.py") if path.name not in NOT_CHECKED)
    shares = min(max(1, (os.cpu_count() or 1) // 2), len(files))
    return [["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *files[i::shares]] for i in range(shares)]


def race(names: list[str]) -> list[Command]:
    peer = next(name for name in ("cuda", "mps", "cpu") if torch.get_device_module(name).is_available())
    return [[HERE / "race.py", *names, "--peer", peer, "--rounds", "2", "--seconds", "0.2"]]


def matmul(names: list[str]) -> list[Command]:
    return [[HERE / "gpu_matmul.py"]]


def profile(names: list[str]) -> list[Command]:
    return [[HERE / "launches.py", *names, "--no-eager"]]


# Each part gives commands, which run side by side.
PARTS: dict[str, Callable[[list[str]], list[Command]]] = {
    "check": check,
    "race": race,
    "matmul": matmul,
    "profile": profile,
}


def present(targets: list[str]) -> list[str]:
    found = []
    for target in targets:
        probe = python(target, ["-c", "import torch, torch_sinter; print(torch.sinter.get_device_name())"])
        print(f"{target}: {probe.stdout.strip().splitlines()[-1]}", flush=True)
        found += [target] if probe.returncode == 0 else []
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--targets", nargs="+", default=["metal", "cuda", "vulkan"])
    parser.add_argument("--workloads", nargs="+", default=SAMPLE, help=f"workloads or groups: {', '.join(GROUPS)}")
    parser.add_argument("--folder", type=Path, default=Path("build/gpu-report"), help="default: %(default)s")
    args = parser.parse_args()
    targets = present(args.targets)
    args.folder.mkdir(parents=True, exist_ok=True)
    doctor = python("", ["-m", "torch_sinter", "doctor"]).stdout
    (args.folder / "doctor.txt").write_text(doctor)
    print(doctor, flush=True)
    failed = [] if targets else ["no GPU target can start"]
    for part in args.parts:
        for target in targets:
            start, commands = time.perf_counter(), PARTS[part](args.workloads)
            with ThreadPoolExecutor(len(commands)) as pool:
                # The race is run as users would, with small plans on the processor.
                chosen = f"{target},cpu" if part == "race" else target
                runs = list(pool.map(python, [chosen] * len(commands), commands))
            text = "".join(run.stdout for run in runs)
            (args.folder / f"{target}-{part}.txt").write_text(text)
            print(f"\n==== {part} on {target}: {time.perf_counter() - start:.0f} s\n{text}", flush=True)
            failed += [f"{part} on {target}"] if any(run.returncode for run in runs) else []
    print(f"failed: {', '.join(failed)}" if failed else f"all passed; the report is in {args.folder}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
