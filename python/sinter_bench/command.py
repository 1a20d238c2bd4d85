"""Race Sinter against PyTorch on this machine, over whole training steps.

A step copies a batch in, runs the forward pass, the backward pass, the optimizer and the scheduler, and reads the loss.
The contenders take turns, each in its own process. Afterwards their losses, gradients and updates are compared.

    bench                                      the suite and the sweep over batch sizes
    bench bert-1 gpt --against eager,compile
    bench sweep --subject sinter-capture
    bench --rounds 0                           only the comparison
"""

import argparse
import dataclasses
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path

import torch

from sinter_bench import chart
from sinter_bench.catalog import GROUPS, WORKLOADS, expand
from sinter_bench.energy import Meter, Powermetrics, find_sources
from sinter_bench.race import ContenderError, Outcome, Rules, race
from sinter_bench.training import CONTENDERS
from sinter_bench.workloads import FromTransformers

_TARGET_FOR_PEER = {"cpu": "cpu", "cuda": "cuda", "mps": "metal,cpu"}


def _name(word: str) -> str:
    if word not in GROUPS and word not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"there is no {word!r}; choose from {', '.join([*GROUPS, *WORKLOADS])}")
    return word


def _peers(words: str) -> list[str]:
    peers = list(dict.fromkeys(word.strip() for word in words.split(",")))
    if not set(peers) <= CONTENDERS.keys():
        raise argparse.ArgumentTypeError(f"choose from {', '.join(CONTENDERS)}, with commas between")
    return peers


def _output(word: str) -> Path:
    path = Path(word).expanduser()
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write {word}")
    return path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("names", nargs="*", type=_name, default=["sweep", "suite"], help=", ".join([*GROUPS, *WORKLOADS]))
    add("--subject", default="sinter", choices=CONTENDERS)
    add("--against", type=_peers, default="eager,fused", help=f"any of {','.join(CONTENDERS)} (default: %(default)s)")
    add("--peer", choices=_TARGET_FOR_PEER, help="PyTorch's device for the same hardware (default: its best)")
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=1.0, help="the least time for each contender's turn")
    add("--need", type=float, default=0.0, help="fail below this mean speed-up over the fastest peer")
    add("--need-each", type=float, default=0.0, help="fail if any one workload is below this")
    add("--sudo", action="store_true", help="on a Mac, measure energy with powermetrics, which needs sudo")
    add("--json", type=_output, help="write every figure here")
    add("--chart", type=_output, help="write the chart here, as SVG")


def _default_peer() -> str:
    if os.environ.get("SINTER_TARGET", "").strip().lower() == "cpu":
        return "cpu"
    return next(name for name in ("cuda", "mps", "cpu") if torch.get_device_module(name).is_available())


def _rows(name: str, outcome: Outcome) -> str:
    lines: list[str] = []
    for contender, figures in outcome.figures.items():
        joules = "not available" if figures.step_joules is None else f"{figures.step_joules:.3g}"
        lines.append(
            f"{'' if lines else name:20}{contender:15}{figures.step_ms:9.2f}{figures.first_pass_s:9.1f}"
            f"{figures.peak_rss_mb:9.0f}{joules:>15}"
        )
    comparison = outcome.comparison
    lines[0] += f"{outcome.speedup:9.2f}x{comparison.loss_error:12.0e}{comparison.tensor_error:14.0e}"
    if comparison.failures:
        lines[0] += f"  WRONG: {'; '.join(comparison.failures)}"
    return "\n".join(lines)


def _meter(args: argparse.Namespace, peer: str) -> Meter:
    if not (args.sudo and sys.platform == "darwin"):
        return Meter(find_sources(has_gpu=peer == "cuda"))
    try:
        return Meter([Powermetrics(args.seconds)])
    except subprocess.CalledProcessError:
        return Meter([])


def run(args: argparse.Namespace) -> int:
    if args.subject in args.against or args.rounds < 0:
        sys.exit("sinter: bench: --against must not name the subject, and --rounds must not be negative")
    rules = Rules(args.peer or _default_peer(), args.rounds, args.seconds)
    target = os.environ["SINTER_TARGET"] = os.environ.get("SINTER_TARGET") or _TARGET_FOR_PEER[rules.peer]
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    names, meter = expand(args.names), _meter(args, rules.peer)
    if importlib.util.find_spec("transformers") is None:
        skipped = [name for name in names if isinstance(WORKLOADS[name].model, FromTransformers)]
        names = [name for name in names if name not in skipped]
        if skipped:
            print(f"Left out until you `pip install transformers`: {', '.join(skipped)}")
    print(
        f"Sinter on {target} and PyTorch {torch.__version__} on {rules.peer}, with {torch.get_num_threads()} threads."
    )
    print(f"Energy: {meter.describe()}. The first pass is 8 steps, with any compiling.\n")
    print(
        f"{'workload':20}{'contender':15}  ms/step first, s  peak MB{'J/step':>15}  speed-up  loss error  tensor error"
    )

    outcomes: dict[str, Outcome] = {}
    for name in names:
        try:
            outcomes[name] = race(name, [args.subject, *args.against], rules, meter)
        except ContenderError as error:
            print(f"{name:20}{error}", flush=True)
            continue
        print(_rows(name, outcomes[name]), flush=True)
        if args.json:
            figures = {n: {c: dataclasses.asdict(f) for c, f in o.figures.items()} for n, o in outcomes.items()}
            args.json.write_text(json.dumps(figures, indent=1))
    failed = len(names) - sum(not outcome.comparison.failures for outcome in outcomes.values())
    speedups = {name: outcome.speedup for name, outcome in outcomes.items() if math.isfinite(outcome.speedup)}
    if not speedups:
        print(f"\n{failed} of {len(names)} wrong or failed")
        return int(failed > 0 or not names)

    mean, worst = statistics.geometric_mean(speedups.values()), min(speedups.values())
    title = f"{args.subject} is {mean:.2f}x as fast as the fastest of {', '.join(args.against)} on {rules.peer}"
    print(f"\n{chart.as_text(speedups)}\n\n{title}; worst {worst:.2f}x; {failed} wrong or failed")
    if args.chart:
        args.chart.write_text(chart.as_svg(speedups, title))
    return int(failed > 0 or mean < args.need or worst < args.need_each)
