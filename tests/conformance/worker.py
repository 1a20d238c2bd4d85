"""Runs tasks on the target that the environment names: one JSON task per input line, one result per output line."""

import json
import os
import sys
import warnings
from dataclasses import asdict

import torch

import torch_sinter  # noqa: F401
from conformance import layers, ops
from conformance.results import Result, Task
from support import counting

# Each check's function, and its database.
CHECKS = {
    "values": (ops.check_values, ops.get_entries),
    "second_order": (ops.check_second_order, ops.get_entries),
    "variants": (ops.check_variants, ops.get_entries),
    "errors": (ops.check_errors, ops.get_entries),
    "modules": (layers.check_module, layers.get_modules),
    "optimizers": (layers.check_optimizer, layers.get_optimizers),
}


def list_entries(check: str, dtype_name: str) -> list[str]:
    """Returns the names of the entries that `check` applies to."""
    entries, dtype = CHECKS[check][1](), getattr(torch, dtype_name)
    if check in ("modules", "optimizers"):
        return list(entries)
    if check == "errors":
        return [name for name, op in entries.items() if op.error_inputs_func]
    if check == "second_order":
        entries = {name: op for name, op in entries.items() if op.supports_autograd and op.supports_gradgrad}
    return [name for name, op in entries.items() if dtype in op.supported_dtypes("cpu")]


def run_task(task: Task) -> Result:
    check, get_entries = CHECKS[task.check]
    try:
        with warnings.catch_warnings(), torch.backends.cudnn.flags(allow_tf32=False), counting() as delta:
            warnings.simplefilter("ignore")
            result = check(get_entries()[task.entry], getattr(torch, task.dtype), task.sample_count, task.seed)
    except Exception as error:
        return Result(exception=f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")
    # A GPU target runs a kernel on the cpu target if it lacks the dtype, or if the kernel failed validation.
    other_targets = [f"{name} target" for name in delta["launches_by_target"] if name != task.target]
    result.fallbacks = sorted([*delta["fallbacks"], *other_targets])
    return result


def main() -> None:
    # Native libraries print diagnostics to stdout, so results use a duplicate of the descriptor.
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as output:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        torch.ones(1, device="sinter").add(1).item()  # starts the target, and exits if it is unavailable
        print("ready", file=output, flush=True)
        for line in sys.stdin:
            print(json.dumps(asdict(run_task(Task(*json.loads(line))))), file=output, flush=True)


if __name__ == "__main__":
    main()
