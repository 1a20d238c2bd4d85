"""Races contenders on one workload. Each has its own process, and is suspended while another takes its turn."""

import math
import multiprocessing
import os
import resource
import signal
import statistics
import sys
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any

import torch

from sinter_bench.accuracy import Comparison, compare_values
from sinter_bench.catalog import WORKLOADS
from sinter_bench.energy import Meter
from sinter_bench.training import CONTENDERS, STEPS_PER_PASS, Training, evidence


@dataclass(frozen=True)
class Rules:
    peer: str  # PyTorch's device
    rounds: int
    seconds: float  # the least time for a turn


@dataclass
class Figures:
    first_pass_s: float
    step_ms: float = math.nan
    step_joules: float | None = None
    peak_rss_mb: float = math.nan


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, Figures]  # the subject's first
    comparison: Comparison  # of the subject with the first peer

    @property
    def times(self) -> list[float]:
        return [figures.step_ms for figures in self.figures.values()]

    @property
    def speedup(self) -> float:
        return min(self.times[1:]) / self.times[0]


class ContenderError(Exception):
    pass


def _contend(name: str, contender: str, rules: Rules, pipe: Connection) -> None:
    device, mode = rules.peer, CONTENDERS[contender]
    if contender.startswith("sinter"):
        import torch_sinter  # noqa: F401

        device = "sinter"
    training = Training(name, device, mode)
    pipe.send(training.timed_pass() if rules.rounds else math.nan)
    while pipe.recv():
        times = [training.timed_pass()]
        while sum(times) < rules.seconds:
            times.append(training.timed_pass())
        pipe.send(statistics.mean(times) / STEPS_PER_PASS)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    del training
    torch.get_device_module(device).synchronize()
    pipe.send((peak, evidence(Training(name, device, replace(mode, compile=None)))))


def race(name: str, contenders: list[str], rules: Rules, meter: Meter) -> Outcome:
    context = multiprocessing.get_context("spawn")
    processes: dict[str, Any] = {}
    pipes: dict[str, Connection] = {}

    def turn(contender: str, more: bool | None = None) -> Any:
        os.kill(processes[contender].pid, signal.SIGCONT)
        if more is not None:
            pipes[contender].send(more)
        try:
            answer = pipes[contender].recv()
        except EOFError:
            raise ContenderError(f"{contender} failed, as its message above says") from None
        if more is not False:
            os.kill(processes[contender].pid, signal.SIGSTOP)
        return answer

    figures: dict[str, Figures] = {}
    found = []
    try:
        for contender in contenders:
            pipes[contender], theirs = context.Pipe()
            process = context.Process(target=_contend, args=(name, contender, rules, theirs))
            process.start()
            processes[contender] = process
            theirs.close()
            figures[contender] = Figures(turn(contender))
        rounds = [{c: meter.during(turn, c, True) for c in contenders} for _ in range(rules.rounds)]
        for contender, own in figures.items():
            turns = [each[contender] for each in rounds]
            own.step_ms = 1e3 * statistics.median([seconds for seconds, _ in turns] or [math.nan])
            joules = [seconds * watts for seconds, watts in turns if watts is not None]
            own.step_joules = statistics.median(joules) if joules else None
            own.peak_rss_mb, proof = turn(contender, False)
            found.append(proof)
            processes[contender].join(30)
    finally:
        for process in processes.values():
            process.kill()
    return Outcome(figures, compare_values(found[0], found[1], WORKLOADS[name]))
