"""Runs random programs under random budgets until the time is up, and stops at the first that differs from the CPU.

SINTER_SPILL=/tmp/spill python tests/soak.py SECONDS [FIRST_SEED]
"""

import collections
import contextlib
import itertools
import random
import sys
import time

import torch

import torch_sinter  # noqa: F401
from programs import Machine, write_program
from support import DEVICE, assert_close, budget, no_fallback

LEAST_BUDGET = 2048


def _run(lines, size, chance):
    """Now and then the budget changes in mid-program."""
    machine = Machine(DEVICE, whole=True)
    cut = chance.randrange(len(lines)) if chance.random() < 0.3 else 0
    with no_fallback():
        with budget(size * 4):
            machine.run(lines[:cut])
        with budget(size):
            return machine.run(lines[cut:])


def check(seed):
    """Halves the budget until the program no longer fits. Gives how often it ran, and how often it spilled."""
    chance = random.Random(seed)
    lines = write_program(seed, whole=True, sums=True, steps=chance.choice([30, 60, 100]))
    on_cpu = Machine("cpu", whole=True)
    expected = on_cpu.run(lines)
    size = 2 * sum(x.untyped_storage().nbytes() for x in on_cpu.names.values() if isinstance(x, torch.Tensor))
    size, counts = max(size, 4 * LEAST_BUDGET), collections.Counter()
    while (size := int(size * chance.uniform(0.4, 0.8))) >= LEAST_BUDGET:
        before = torch.sinter.stats()["bytes_spilled"]
        try:
            reads = _run(lines, size, chance)
        except torch.OutOfMemoryError:
            counts["refused"] += 1
            break
        assert_close(
            reads, expected, rtol=0, atol=0, msg=f"seed {seed} differs with {size} bytes:\n" + "\n".join(lines)
        )
        counts.update(runs=1, spilled=torch.sinter.stats()["bytes_spilled"] > before)
    # An upload that is refused raises at once, and may leave a plan that does not fit either.
    with contextlib.suppress(torch.OutOfMemoryError):
        torch.sinter.synchronize()
    return counts


def main(seconds, first_seed=0):
    counts, spent = collections.Counter(), 0
    for seed in itertools.count(first_seed):
        start = time.monotonic()
        counts.update(check(seed), programs=1)
        spent += min(time.monotonic() - start, 20)  # a longer time was a pause
        if seed % 100 == 0 or spent >= seconds:
            print(f"{spent:.0f} s on {torch.sinter.target()}, up to seed {seed}: {dict(counts)}", flush=True)
        if spent >= seconds:
            return


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
