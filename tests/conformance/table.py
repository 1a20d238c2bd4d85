"""Writes and reads docs/operators.md."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from conformance.accuracy import CPU_ERROR_FACTOR, MAX_ROUNDING_ERROR, TOLERANCES
from conformance.matrix import DTYPES, TARGETS
from conformance.results import Result, Task

Results = dict[Task, Result]

PATH = Path(__file__).parents[2] / "docs" / "operators.md"
ENTRIES_HEADING = "## Entries\n"
KERNELS_HEADING = "## ATen ops with kernels\n"
CHECK_TITLES = {
    "second_order": "Second derivatives, float64",
    "variants": "In-place, `out=` and non-contiguous forms",
    "errors": "Exception types",
    "modules": "Modules",
    "optimizers": "Optimizer updates",
}
COUNT_TITLES = ["Sample limit", "Samples compared", "Entries", "Native", "Fallback", "Fails", "Random", "Unchecked"]

PAGE = """\
# Operators

What runs where, for each entry of OpInfo, PyTorch's database of ops. `make conformance` writes this page,
with PyTorch {version}. It runs a seeded selection of each entry's samples, and compares outputs and gradients with
the CPU's. `vulkan` ran on lavapipe, and `cuda` and `metal` on emulators. None of the three ran on a GPU.

| Status | Meaning |
| --- | --- |
| native | At least one sample was compared, all were within [tolerance](#tolerances), and all ran on the target's kernels. |
| fallback | The same, but at least one sample ran on [PyTorch's CPU kernel](usage.md#fallbacks), or on the `cpu` target in place of a GPU target. |
| FAILS | A sample was out of tolerance, or raised where the CPU does not. [Failures](#failures) gives the causes. |
| random | Some samples have random or uninitialized values, so only their shapes and dtypes were compared. The other samples passed. |
| unchecked | No sample was compared: the CPU rejects it, or it has no element, or no tensor on the device. |

Only *native* and *fallback* count as passing. The sample limit is for each entry. A target with a lower limit can miss a fault
or a fallback that `cpu` shows, and one with fewer entries than `cpu` in a dtype ran a pseudorandom subset of them. The default
run is smaller on the GPU targets because their emulators compile slowly.

```sh
PYTHONPATH=tests .venv/bin/python -m conformance build/conformance --extended   # every entry, up to 8 samples
PYTHONPATH=tests .venv/bin/python -m conformance build/conformance --rerun --entries 'linalg.*' --targets cpu
```

Each command resumes from the results in that directory, and then rewrites this page.

{summary}
These checks run on `cpu` alone, in float32 unless noted. The limit is for each form, and for each mode of a module.

{other_checks}
## Tolerances

The reference is PyTorch's CPU result for the same inputs in float64. An element's relative error is
`|actual - expected| / (|expected| + scale)`, where `expected` is the nearer of the reference and the CPU's result in the
sample's dtype. `scale` is the median magnitude of that one tensor, so a small gradient is held to the same number of digits
as a large output. A tensor passes if either of these holds:

1. Every element's relative error is within the tolerance below. A complex dtype has that of its parts, and a tensor has that
   of the sample's dtype or its own, whichever is less precise.
2. Its largest relative error and its largest absolute error are each at most {factor} times those of PyTorch's CPU kernel against
   the reference. This admits ill-conditioned samples, such as the gradient of a saturated softmax.

{tolerances}
| Case | Rule |
| --- | --- |
| Integers, booleans, NaN, infinities | They must equal the CPU's or the reference's. |
| Zeros, and elements that the CPU gets wrong by 1/{rounding} or more | They are left out of the median. |
| No element is left, as when a gradient cancels to zero | `scale` is the largest median magnitude among the sample's inputs and results. |
| The CPU is wrong by more than 1/{rounding} of both the element and those operands, as at a discontinuity | That element does not count towards the CPU's error. |
| Subnormal results | `scale` is at least the dtype's smallest normal number. |
| float64 samples | The CPU's error is estimated as its float32 error times 2^-29. |
| The CPU has no float64 form of the sample | Its result in the sample's dtype is the reference, and only rule 1 applies. |
| `topk`, `kthvalue`, `mode`, `msort` and the medians, with equal elements | Only the values are compared, not the indices or gradients. |
| Optimizers | The update is compared, not the weight. Muon has bfloat16's tolerance, since it computes in bfloat16. |

## Failures

{failures}
## Random and unchecked entries

These do not count as passing, in at least one dtype of the first table.

{uncompared}
{entries_heading}
A cell has the status in all of the entry's dtypes, and then the exceptions. If only some dtypes ran, it names them all.

{entries}
{kernels_heading}
These are the same on every target. PyTorch builds its composite ops from them.

```
{kernels}
```
"""  # noqa: E501


def format_table(titles: list[str], rows: Iterable[Iterable[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (titles, ["---"] * len(titles), *rows))


def format_names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(set(names), key=str.lower))


def format_status(result: Result) -> str:
    """Returns the status, and says so if an entry that does not pass has a fallback."""
    return f"{result.status} (fallback)" if result.fallbacks and result.status != "fallback" else result.status


def format_cell(statuses: dict[str, str], dtype_count: int) -> str:
    """Lists each status with its dtypes. If all `dtype_count` dtypes ran, the most common status comes without them."""
    counts = Counter(statuses.values())
    ranked = sorted(counts, key=lambda status: (-counts[status], status != "native", status))
    parts = [f"{x} in {' '.join(DTYPES[dtype] for dtype in statuses if statuses[dtype] == x)}" for x in ranked]
    return "; ".join([ranked[0], *parts[1:]] if len(statuses) == dtype_count else parts) or "not run"


def count_statuses(results: Results, *fields: str) -> Iterator[list[object]]:
    """Yields a row for each combination of these fields of a task: their values, and then those of COUNT_TITLES."""
    groups = defaultdict(list)
    for task, result in results.items():
        groups[(*(getattr(task, field) for field in fields), task.sample_count or "none")].append(result)
    for key, group in groups.items():
        counts = Counter(result.status for result in group)
        totals = [sum(result.compared_count for result in group), len(group)]
        yield [*key, *totals, *(counts[x] for x in ("native", "fallback", "FAILS", "random", "unchecked"))]


def list_tolerances(results: Results) -> Iterator[list[str]]:
    for dtype, tolerance in TOLERANCES.items():
        entries = {
            task.entry
            for task, result in results.items()
            for x in result.measurements
            if x.precision == dtype and x.is_accepted and not x.is_within_tolerance
        }
        epsilon_count = tolerance / torch.finfo(getattr(torch, dtype)).eps
        yield [dtype, f"{tolerance:g}", f"{epsilon_count:.0f}", str(len(entries))]


def list_failures(results: Results, causes: dict[tuple[str, str], str]) -> Iterator[list[str]]:
    groups = defaultdict(dict)
    for task, result in results.items():
        if result.failures:
            groups[task.entry, causes[task.entry, task.dtype]][task] = result
    for (entry, cause), group in sorted(groups.items()):
        dtypes = " ".join(dict.fromkeys(DTYPES[task.dtype] for task in group))
        runs = ", ".join(dict.fromkeys(task.target if task.check == "values" else task.check for task in group))
        errors = [x.relative_error for result in group.values() for x in result.measurements if not x.is_accepted]
        yield [f"`{entry}`", dtypes, runs, f"{max(errors):.1e}" if errors else "exception", cause]


def list_entries(results: Results) -> Iterator[list[str]]:
    statuses = defaultdict(lambda: {target: {} for target in TARGETS})
    for task, result in results.items():
        statuses[task.entry][task.target][task.dtype] = format_status(result)
    for entry in sorted(statuses, key=str.lower):
        dtypes = [DTYPES[dtype] for dtype in statuses[entry]["cpu"]]
        yield [f"`{entry}`", " ".join(dtypes), *(format_cell(x, len(dtypes)) for x in statuses[entry].values())]


def list_registered_kernels() -> list[str]:
    """Returns the ATen ops, without their overloads, that have a kernel for the device."""
    names = torch._C._dispatch_get_registrations_for_dispatch_key("PrivateUse1")
    # These files register wrappers that end in a fallback or an error.
    wrapper = re.compile(r"^PrivateUse1: registered at .*/(host_composites|widening)\.cpp:", re.MULTILINE)
    names = [name for name in names if name.startswith("aten::") and not wrapper.search(torch._C._dispatch_dump(name))]
    return sorted({name.removeprefix("aten::").partition(".")[0] for name in names})


def format_page(results: Results, causes: dict[tuple[str, str], str]) -> str:
    """`causes` has the cause of each failure by entry and dtype."""
    values = {task: result for task, result in results.items() if task.check == "values"}
    others = {task: result for task, result in results.items() if task.check != "values"}
    other_rows = ([CHECK_TITLES[check], *counts] for check, *counts in count_statuses(others, "check"))
    uncompared = (
        [status, format_names(task.entry for task, result in values.items() if result.status == status)]
        for status in ("random", "unchecked")
    )
    failures = list(list_failures(results, causes))
    failure_titles = ["Entry", "Dtypes", "Targets and checks", "Largest relative error", "Cause"]
    tolerance_titles = ["Dtype", "Tolerance", "In machine epsilons", "Entries with a tensor that passes only by rule 2"]
    return PAGE.format(
        version=torch.__version__.partition("+")[0],
        summary=format_table(["Target", "Dtype", *COUNT_TITLES], count_statuses(values, "target", "dtype")),
        other_checks=format_table(["Check", *COUNT_TITLES], other_rows),
        factor=CPU_ERROR_FACTOR,
        rounding=round(1 / MAX_ROUNDING_ERROR),
        tolerances=format_table(tolerance_titles, list_tolerances(results)),
        failures=format_table(failure_titles, failures) if failures else "None.\n",
        uncompared=format_table(["Status", "Entries"], uncompared),
        entries_heading=ENTRIES_HEADING,
        entries=format_table(["Entry", "Dtypes", *TARGETS], list_entries(values)),
        kernels_heading=KERNELS_HEADING,
        kernels=textwrap.fill(" ".join(list_registered_kernels()), 120),
    )


def parse_version(page: str) -> str:
    return re.search(r"with PyTorch (\d+\.\d+)", page)[1]


def parse_kernels(page: str) -> list[str]:
    return page.partition(KERNELS_HEADING)[2].split("```")[1].split()


def parse_cpu_status(page: str, entry: str, dtype: str) -> str:
    row = next(line for line in page.partition(ENTRIES_HEADING)[2].splitlines() if line.startswith(f"| `{entry}` |"))
    most_common, *exceptions = row.split("|")[3 + TARGETS.index("cpu")].strip().split("; ")
    for status, dtypes in (exception.split(" in ") for exception in exceptions):
        if DTYPES[dtype] in dtypes.split():
            return status
    return most_common
