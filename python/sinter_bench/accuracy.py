"""Compares two contenders' losses, gradients and updates, each against the workload's tolerance for it."""

import math
import statistics
from dataclasses import dataclass

from sinter_bench.workloads import Workload


@dataclass(frozen=True)
class Comparison:
    loss_error: float  # the largest relative error of any step's loss
    tensor_error: float  # the largest relative error of any gradient or of the update
    failures: list[str]


def _compute_relative_error(actual: list[float], expected: list[float], min_rms: float = 0.0) -> float:
    """Returns the L2 distance over the L2 norm of `expected`, or infinity if either list has a NaN."""
    distance = math.dist(actual, expected)
    norm = max(math.hypot(*expected), min_rms * math.sqrt(len(expected)))
    if distance == 0:
        return 0.0
    return distance / norm if norm > 0 and math.isfinite(distance) else math.inf


def compare_values(actual: dict[str, list[float]], expected: dict[str, list[float]], workload: Workload) -> Comparison:
    """Compares two results of `training.evidence`."""
    losses = zip(actual["losses"], expected["losses"], strict=True)
    loss_errors = {f"loss of step {i}": _compute_relative_error([x], [y]) for i, (x, y) in enumerate(losses, start=1)}

    # A gradient that cancels to zero, such as that of attention's key bias, is measured against a typical gradient.
    gradients = {name: values for name, values in expected.items() if name.startswith("gradient")}
    median_rms = statistics.median([math.hypot(*x) / math.sqrt(len(x)) for x in gradients.values()] or [0])
    tensor_errors = {
        name: _compute_relative_error(actual[name], values, 0.1 * median_rms if name in gradients else 0.0)
        for name, values in expected.items()
        if name != "losses"
    }

    failures = []
    for errors, tolerance in ((loss_errors, workload.loss_tolerance), (tensor_errors, workload.tolerance)):
        error, name = max(((error, name) for name, error in errors.items()), default=(0.0, ""))
        if error > tolerance:
            failures.append(f"{name}: relative error {error:.1e} exceeds {tolerance:g}")
    return Comparison(max(loss_errors.values()), max(tensor_errors.values(), default=0.0), failures)
