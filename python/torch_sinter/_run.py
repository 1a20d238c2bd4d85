"""Run a script that was written for cuda or mps on Sinter, unedited."""

import argparse
import atexit
import contextlib
import itertools
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sinter_run import script, steps
from sinter_run.redirect import redirect
from torch_sinter import _awake, module

_USAGE = "python -m torch_sinter run [--compare DEVICE] [--duty PERCENT] (SCRIPT | -m MODULE) [ARGUMENTS...]"
_WITH_VALUES = (["--compare"], ["--duty"])


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _summarize(start: float) -> None:
    stats = module.stats()
    fallbacks = ", ".join(f"{op} x{count}" for op, count in stats["fallbacks"].items()) or "none"
    spilled = f"{stats['bytes_spilled'] / 1e6:.0f} MB spilled, " if stats["bytes_spilled"] else ""
    sys.stdout.flush()
    _say(
        f"sinter: target {module.target()}, {time.perf_counter() - start:.1f} s, "
        f"{stats['peak_reserved_bytes'] / 1e6:.0f} MB at most, {spilled}{stats['launches']} launches, "
        f"fallbacks: {fallbacks}"
    )
    if stats["ops"] == 0:
        _say("sinter: this process put no work on the device. Does the script need an option to use a GPU?")


def _first_steps_on(device: str, command: list[str]) -> list[list[float]]:
    """The losses and the times."""
    _say(f"sinter: running the first {steps.COUNT} steps on {device}")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as output:
        file = Path(folder, "steps.json")
        other = [sys.executable, "-m", steps.__name__, device, str(file), *command]
        if subprocess.run(other, stdin=subprocess.DEVNULL, stdout=output, stderr=output, check=False).returncode != 0:
            output.seek(0)
            sys.exit(f"{output.read()[-4000:]}sinter: the script failed on {device}, so there is nothing to compare")
        return json.loads(file.read_text()) if file.exists() else [[], []]


def _compare(device: str, theirs: list[list[float]], ours: steps.Steps) -> None:
    if not ours.losses and not theirs[0]:
        _say("sinter: there are no steps to compare, since no optimizer's step followed a loss.backward()")
        return
    titles = ("step", f"{device} loss", "sinter loss", f"{device} ms", "sinter ms")
    _say("".join(f"{title:>13}" for title in titles))
    milliseconds = ([1e3 * x for x in own] for own in (theirs[1], ours.seconds))
    for step, row in enumerate(itertools.zip_longest(theirs[0], ours.losses, *milliseconds, fillvalue=math.nan), 1):
        times = ("" if math.isnan(x) else f"{x:.2f}" for x in row[2:])
        _say(f"{step:13}" + "".join(f"{cell:>13}" for cell in (f"{row[0]:.6g}", f"{row[1]:.6g}", *times)))


def _percent(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 1 <= (number := float(text.removesuffix("%"))) <= 100:
            return number
    raise argparse.ArgumentTypeError(f"must be a percentage from 1 to 100, but is {text!r}")


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m torch_sinter run", _USAGE, __doc__, allow_abbrev=False)
    parser.add_argument("--compare", choices=["cpu", "mps", "cuda"], help="show its first steps beside Sinter's")
    parser.add_argument("--duty", type=_percent, metavar="PERCENT", help="the most of the time that the device works")
    # All that follows the script or -m is the script's own.
    starts = (
        i
        for i, x in enumerate(arguments)
        if x == "-m" or not (x.startswith("-") or arguments[i - 1 : i] in _WITH_VALUES)
    )
    first = next(starts, len(arguments))
    options, command = parser.parse_args(arguments[:first]), arguments[first:]
    if command in ([], ["-m"]):
        parser.error("name a script, or a module after -m")
    if command[0] != "-m" and not Path(command[0]).exists():
        parser.error(f"there is no script {command[0]!r}")

    _awake.hold_off_idle_sleep()
    if options.duty is not None:
        module.set_duty(options.duty)
    theirs = _first_steps_on(options.compare, command) if options.compare else None
    atexit.register(_summarize, time.perf_counter())
    redirect()
    if theirs is not None:
        atexit.register(_compare, options.compare, theirs, steps.Steps("sinter"))
    script.run(command)
