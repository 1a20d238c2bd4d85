"""The checks of a run, with their targets, dtypes, entries and sample counts."""

import hashlib
from typing import NamedTuple

# Each dtype's abbreviation in docs/operators.md.
DTYPES = {"float32": "f32", "bfloat16": "bf16", "float16": "f16", "float64": "f64", "int64": "i64", "bool": "b8"}
DTYPES |= {"complex64": "c64"}
TARGETS = ("cpu", "vulkan", "cuda", "metal")


class Configuration(NamedTuple):
    check: str
    target: str
    dtype: str
    sample_count: int  # the maximum for each entry, or 0 if the check runs all samples
    entry_interval: int = 1  # about one in this many entries runs

    def includes_entry(self, entry: str) -> bool:
        """Selects by hash, so each dtype has another subset, which stays the same when PyTorch adds entries."""
        return int(hashlib.sha256(f"{self.dtype} {entry}".encode()).hexdigest(), 16) % self.entry_interval == 0


# Kernel compilation takes most of the time, and is slowest on the emulated targets.
CONFIGURATIONS = [
    *(Configuration("values", "cpu", dtype, 4 if dtype in ("float64", "complex64") else 8) for dtype in DTYPES),
    # Second derivatives amplify rounding errors, so they are compared in float64.
    Configuration("second_order", "cpu", "float64", 1),
    Configuration("variants", "cpu", "float32", 1),
    Configuration("errors", "cpu", "float32", 0),
    Configuration("modules", "cpu", "float32", 2),
    Configuration("optimizers", "cpu", "float32", 0),
    *(Configuration("values", "vulkan", dtype, 1, 1 if dtype == "float32" else 8) for dtype in DTYPES),
    Configuration("values", "cuda", "float32", 1, 8),
    Configuration("values", "metal", "float32", 1),
]
EXTENDED_CONFIGURATIONS = [
    x._replace(sample_count=8 if x.sample_count else 0, entry_interval=1) for x in CONFIGURATIONS
]
