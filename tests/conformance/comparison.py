"""Runs samples on the CPU and on the device, and measures the differences."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from conformance.accuracy import compute_magnitude, is_equal, is_inexact, measure_error
from conformance.results import Result
from support import DEVICE

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Sample:
    label: str
    # Takes the device, and a real dtype that replaces every floating-point dtype, or None.
    run: Callable[[str, torch.dtype | None], Tensors]
    inputs: list[torch.Tensor]
    is_deterministic: bool = True
    compares_first_only: bool = False


def list_tensors(tree: Any) -> list[torch.Tensor]:
    """Returns the tensors in `tree`, and its Python numbers as CPU tensors of the same precision."""
    dtypes = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
    leaves = (torch.tensor(x, dtype=dtypes[type(x)]) if type(x) in dtypes else x for x in tree_leaves(tree))
    return [x for x in leaves if isinstance(x, torch.Tensor)]


def name_tensors(prefix: str, tensors: Iterable[torch.Tensor]) -> Tensors:
    return {f"{prefix} {index}": tensor for index, tensor in enumerate(tensors)}


def convert_dtype(dtype: torch.dtype, float_dtype: torch.dtype | None) -> torch.dtype:
    if float_dtype is None or not is_inexact(dtype):
        return dtype
    return float_dtype.to_complex() if dtype.is_complex else float_dtype


def copy_arguments(tree: Any, device: str, float_dtype: torch.dtype | None = None) -> Any:
    """Copies the tensors in `tree` with their strides, flags and shared storages, and converts dtype arguments."""
    storages = {}

    def copy_leaf(x: Any) -> Any:
        if isinstance(x, torch.dtype):
            return convert_dtype(x, float_dtype)
        if not isinstance(x, torch.Tensor):
            return x
        dtype = convert_dtype(x.dtype, float_dtype)
        if x.layout != torch.strided or x.is_conj() or x.is_neg() or x.is_quantized:
            return x.detach().to(device, dtype, copy=True).requires_grad_(x.requires_grad)
        key = (x.untyped_storage()._cdata, x.dtype)
        if key not in storages:
            storages[key] = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).to(device, dtype, copy=True)
        view = storages[key].as_strided(x.shape, x.stride(), x.storage_offset())
        return view.detach().requires_grad_(x.requires_grad)

    return tree_map(copy_leaf, tree)


def make_output_gradient(output: torch.Tensor) -> torch.Tensor:
    """Returns multiples of 1/64 in [-1, 2], which every floating-point dtype represents exactly."""
    values = torch.linspace(-1, 2, output.numel(), dtype=torch.float64).mul(64).round().div(64)
    if output.is_complex():
        values = torch.complex(values, values.roll(1))
    return values.view(output.shape).to(output.dtype).to(output.device)


def compute_gradients(
    outputs: list[torch.Tensor], leaves: list[torch.Tensor], create_graph: bool = False
) -> list[torch.Tensor]:
    roots = [y for y in outputs if y.requires_grad and y.layout == torch.strided]
    if not roots:
        return []
    output_gradients = [make_output_gradient(y) for y in roots]
    gradients = torch.autograd.grad(roots, leaves, output_gradients, allow_unused=True, create_graph=create_graph)
    return [gradient for gradient in gradients if gradient is not None]


@contextlib.contextmanager
def use_default_dtype(dtype: torch.dtype) -> Iterator[None]:
    previous = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def run_detached(sample: Sample, device: str, float_dtype: torch.dtype | None = None) -> Tensors:
    return {name: tensor.detach() for name, tensor in sample.run(device, float_dtype).items()}


def run_alternate(sample: Sample, dtype: torch.dtype, baseline: Tensors) -> Tensors:
    """Returns the CPU's results in float64, or in float32 for a float64 sample, or else `baseline`."""
    float_dtype = torch.float32 if dtype.to_real() == torch.float64 else torch.float64
    try:
        with use_default_dtype(float_dtype):  # for ops that promote integers
            alternate = run_detached(sample, "cpu", float_dtype)
    except Exception:
        return baseline
    return alternate if [y.shape for y in alternate.values()] == [y.shape for y in baseline.values()] else baseline


def compare_values(sample: Sample, actual: Tensors, baseline: Tensors, dtype: torch.dtype, result: Result) -> None:
    names = [name for name in list(actual)[: 1 if sample.compares_first_only else None] if actual[name].numel()]
    differing = [name for name in names if not is_equal(actual[name], baseline[name])]
    if differing:
        alternate = run_alternate(sample, dtype, baseline)
        operands = [x for x in (*sample.inputs, *baseline.values()) if is_inexact(x.dtype)]
        magnitude = max(map(compute_magnitude, operands), default=0.0)
        for name in differing:
            label = f"{sample.label}, {name}"
            measurement = measure_error(label, actual[name], baseline[name], alternate[name], dtype, magnitude)
            if measurement.relative_error:
                result.measurements.append(measurement)
    result.compared_count += bool(names)
    result.skipped_count += not names


def compare_samples(samples: Iterable[Sample], dtype: torch.dtype, max_count: int | None = None) -> Result:
    """Compares `samples`, and stops after `max_count` that the CPU accepts and whose results have elements."""
    result, recorded, count = Result(), [], 0
    for sample in samples:
        rng_state = torch.get_rng_state()
        try:
            baseline = run_detached(sample, "cpu")
        except Exception:
            result.skipped_count += 1
            continue
        is_random = not (sample.is_deterministic and rng_state.equal(torch.get_rng_state()))
        try:
            recorded.append((sample, run_detached(sample, DEVICE), baseline, is_random))
        except Exception as error:
            raise AssertionError(f"{sample.label}: {error!r}") from error
        count += any(y.numel() for y in baseline.values())
        if count == max_count:
            break
    torch.sinter.synchronize()  # one plan for all samples, whose kernels compile in one batch

    for sample, outputs, baseline, is_random in recorded:
        actual = {name: y.cpu() for name, y in outputs.items()}
        types = [{name: (y.shape, y.dtype) for name, y in tensors.items()} for tensors in (actual, baseline)]
        assert types[0] == types[1], f"{sample.label}: actual {types[0]}, expected {types[1]}"
        if is_random:
            result.random_count += 1
        elif sample.inputs or any(y.device.type == DEVICE for y in outputs.values()):
            compare_values(sample, actual, baseline, dtype, result)
        else:
            result.skipped_count += 1
    return result
