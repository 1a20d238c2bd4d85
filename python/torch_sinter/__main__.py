"""Sinter's command line."""

import argparse
import sys

from sinter_bench import command
from torch_sinter import _doctor, _run


def main() -> int:
    # A script's arguments must not meet this parser.
    if sys.argv[1:2] == ["run"]:
        _run.run(sys.argv[2:])
        return 0
    parser = argparse.ArgumentParser(prog="python -m torch_sinter", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("run", help=_run.__doc__)
    commands.add_parser("doctor", help=_doctor.__doc__, description=_doctor.__doc__).set_defaults(run=_doctor.run)
    bench = commands.add_parser("bench", help="Race Sinter against PyTorch.", description=command.__doc__)
    command.add_arguments(bench)
    bench.set_defaults(run=command.run)
    arguments = parser.parse_args()
    return arguments.run(arguments)


if __name__ == "__main__":
    sys.exit(main())
