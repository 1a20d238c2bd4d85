#!/usr/bin/env python3
"""`python -m torch_sinter bench`, but by default only the suite, and only against eager PyTorch on the CPU."""

import argparse
import sys

from sinter_bench import command

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    command.add_arguments(parser)
    parser.set_defaults(names=["suite"], against="eager", peer="cpu")
    sys.exit(command.run(parser.parse_args()))
