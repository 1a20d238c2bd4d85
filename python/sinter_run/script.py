"""Runs a script or a module as Python itself would."""

import runpy
import sys
from pathlib import Path
from types import TracebackType


def _hide_own_frames() -> None:
    report = sys.excepthook

    def trimmed(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        start = trace
        while trace is not None:
            if trace.tb_frame.f_globals.get("__name__") == "runpy":
                start = trace.tb_next
            trace = trace.tb_next
        report(kind, error.with_traceback(start), start)

    sys.excepthook = trimmed


def run(command: list[str]) -> None:
    """`command` is what would follow `python`: a script or `-m MODULE`, and then its arguments."""
    _hide_own_frames()
    if command[0] == "-m":
        sys.argv = command[1:]
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = command
        sys.path[0] = str(Path(command[0]).resolve().parent)
        runpy.run_path(command[0], run_name="__main__")
