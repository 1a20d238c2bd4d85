"""Runs tasks in worker processes, since a process has one target and a crash must fail only its own task."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator

import stand_ins
from conformance.results import Result, Task

WORKER_COMMAND = [sys.executable, "-m", "conformance.worker"]


def get_environment(target: str) -> dict[str, str]:
    if target == "vulkan":
        return stand_ins.lavapipe() | {"VK_INSTANCE_LAYERS": ""}
    return {"cuda": stand_ins.harness, "metal": stand_ins.metal}.get(target, lambda: {"SINTER_TARGET": "cpu"})()


def run_tasks(target: str, tasks: Iterable[Task]) -> Iterator[tuple[Task, Result]]:
    """Yields each task with its result. If the worker terminates, its task fails and a new worker continues."""
    remaining = iter(tasks)
    task = next(remaining, None)
    while task is not None:
        environment = os.environ | get_environment(target)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(WORKER_COMMAND, env=environment, text=True, **pipes) as worker:
            if not worker.stdout.readline():
                raise RuntimeError(f"the worker for the {target} target exited with status {worker.wait()} at startup")
            while task is not None and worker.returncode is None:
                print(json.dumps(task), file=worker.stdin, flush=True)
                if line := worker.stdout.readline():
                    yield task, Result.from_dict(json.loads(line))
                elif worker.wait() in (-signal.SIGINT, -signal.SIGTERM):
                    raise KeyboardInterrupt
                else:
                    yield task, Result(exception=f"the process terminated with status {worker.returncode}")
                task = next(remaining, None)
