"""Measures a tensor's error relative to its own values, and defines the tolerances for that error."""

import math
from dataclasses import dataclass

import torch

# The relative error that is always accepted, by the name of the real dtype. Integers and booleans must be equal.
TOLERANCES = {"float64": 1e-13, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
# A tensor may exceed its tolerance if its relative and absolute errors are at most this multiple of the CPU kernel's.
CPU_ERROR_FACTOR = 4
# A CPU result with a larger relative error has lost its significant digits, to a cancellation or a discontinuity.
MAX_ROUNDING_ERROR = 1 / 16


@dataclass(frozen=True)
class Measurement:
    """The largest errors in one tensor. They do not depend on TOLERANCES or CPU_ERROR_FACTOR."""

    label: str
    precision: str
    relative_error: float
    absolute_error: float
    cpu_relative_error: float
    cpu_absolute_error: float
    worst_element: str

    @property
    def is_within_tolerance(self) -> bool:
        return self.relative_error <= TOLERANCES.get(self.precision, 0)

    @property
    def is_accepted(self) -> bool:
        return self.is_within_tolerance or (
            self.relative_error <= CPU_ERROR_FACTOR * self.cpu_relative_error
            and self.absolute_error <= CPU_ERROR_FACTOR * self.cpu_absolute_error
        )

    def __str__(self) -> str:
        return (
            f"{self.label}: relative error {self.relative_error:.1e} (CPU {self.cpu_relative_error:.1e}), "
            f"absolute error {self.absolute_error:.1e} (CPU {self.cpu_absolute_error:.1e}); {self.worst_element}"
        )


def get_dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def flatten_to_double(tensor: torch.Tensor) -> torch.Tensor:
    dtype = torch.complex128 if tensor.is_complex() else torch.float64
    return tensor.detach().to_dense().to(dtype).resolve_conj().resolve_neg().flatten()


def is_equal(left: torch.Tensor, right: torch.Tensor) -> bool:
    if left.dtype == torch.complex32:  # the CPU has no comparison kernel for it
        left, right = left.cfloat(), right.cfloat()
    return left.to_dense().equal(right.to_dense())


def compute_magnitude(tensor: torch.Tensor) -> float:
    """Returns the median magnitude of the finite, nonzero elements, or 0 if there are none."""
    magnitudes = flatten_to_double(tensor).abs()
    magnitudes = magnitudes[magnitudes.isfinite() & (magnitudes > 0)]
    return magnitudes.median().item() if magnitudes.numel() else 0.0


def compute_distances(values: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Returns each element's absolute error, which is infinite if a NaN or an infinity does not match."""
    matches = (values == expected) | (values.isnan() & expected.isnan())
    return (values - expected).abs().nan_to_num(math.inf, math.inf).masked_fill(matches, 0)


def measure_error(
    label: str,
    actual: torch.Tensor,
    baseline: torch.Tensor,
    alternate: torch.Tensor,
    dtype: torch.dtype,
    operand_magnitude: float,
) -> Measurement:
    """Compares the non-empty tensor `actual` with the CPU's results for a sample in `dtype`.

    `baseline` is the CPU's result in `dtype`. `alternate` is its result in float64, which is the reference. If `dtype`
    is float64, then `baseline` is the reference, and `alternate` is the float32 result, which estimates the rounding
    error. `operand_magnitude` is the scale for a result that cancels to zero in every element.
    """
    if not is_inexact(actual.dtype):
        actual, baseline, alternate = (x.to_dense().flatten() for x in (actual, baseline, alternate))
        index = int((actual != baseline).byte().argmax())
        error = 0.0 if actual.equal(baseline) or actual.equal(alternate.to(actual.dtype)) else math.inf
        element = f"actual {actual[index].item()}, expected {baseline[index].item()}"
        return Measurement(label, get_dtype_name(actual.dtype), error, error, 0.0, 0.0, element)

    precision = max((x.to_real() for x in (actual.dtype, dtype) if is_inexact(x)), key=lambda x: torch.finfo(x).eps)
    is_double = dtype.to_real() == torch.float64
    reference, rounded = (baseline, alternate) if is_double else (alternate, baseline)
    overflows = flatten_to_double(reference.to(actual.dtype))
    actual, baseline, reference, rounded = map(flatten_to_double, (actual, baseline, reference, rounded))

    # The scale excludes zeros, and elements that hold only the rounding error of a cancellation.
    cpu_distances, magnitudes = compute_distances(rounded, reference), reference.abs().nan_to_num(0, 0)
    scale = compute_magnitude(reference[cpu_distances < MAX_ROUNDING_ERROR * magnitudes]) or operand_magnitude
    # Subnormal numbers have the same spacing as the smallest normal ones.
    denominators = magnitudes + max(scale, torch.finfo(precision).smallest_normal)

    # The CPU's error at a discontinuity or an overflow is not rounding, and must not widen the bound.
    cpu_distances[cpu_distances > MAX_ROUNDING_ERROR * magnitudes.clamp(min=operand_magnitude)] = 0
    if is_double:
        cpu_distances *= torch.finfo(torch.float64).eps / torch.finfo(torch.float32).eps
    distances = torch.minimum(compute_distances(actual, reference), compute_distances(actual, baseline))
    distances[overflows.isinf() & (actual == overflows)] = 0

    index = (distances / denominators).argmax()
    element = f"actual {actual[index].item():.9g}, expected {reference[index].item():.9g}, scale {scale:.1e}"
    errors = (x.max().item() for y in (distances, cpu_distances) for x in (y / denominators, y))
    return Measurement(label, get_dtype_name(precision), *errors, element)
