"""The workloads by name, and their groups."""

from collections.abc import Iterable

from sinter_bench.width import INFERENCE, WIDTH
from sinter_bench.workloads import BF16, LARGE, SUITE, SWEEP

GROUPS = {"suite": SUITE, "sweep": SWEEP, "bf16": BF16, "width": WIDTH, "inference": INFERENCE, "large": LARGE}
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}


def expand(words: Iterable[str]) -> list[str]:
    """The workloads that these names of workloads and groups stand for, each once."""
    return list(dict.fromkeys(name for word in words for name in GROUPS.get(word, [word])))
