"""Checks on one entry of OpInfo, PyTorch's database of ops."""

import random
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal.opinfo.core import OpInfo, SampleInput
from torch.utils._pytree import tree_leaves

from conformance.comparison import (
    Sample,
    Tensors,
    compare_samples,
    compute_gradients,
    copy_arguments,
    list_tensors,
    name_tensors,
)
from conformance.results import Result
from support import DEVICE

# The database reseeds around random ops, which would hide that they use the generator.
database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)

# These ops may return the index of any of several equal elements.
UNSPECIFIED_TIE_BREAKING = {"topk", "kthvalue", "mode", "median", "nanmedian", "msort"}


@cache
def get_entries() -> dict[str, OpInfo]:
    """Returns the entries by name, without those that compile CUDA source."""
    return {op.full_name: op for op in database.op_db if not op.name.startswith("jiterator")}


def prepare_arguments(
    op: OpInfo, inputs: SampleInput, device: str, float_dtype: torch.dtype | None = None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    first, rest, options = copy_arguments((inputs.input, inputs.args, dict(inputs.kwargs)), device, float_dtype)
    if "device" in options:
        options["device"] = device
    return (first, *(inputs.args if op.name == "tensor_split" else rest)), options


def differentiate(
    op: OpInfo, inputs: SampleInput, device: str, float_dtype: torch.dtype | None, order: int = 1
) -> Tensors:
    """Returns the outputs, and their gradients up to `order`."""
    arguments, options = prepare_arguments(op, inputs, device, float_dtype)
    leaves = [x for x in list_tensors((arguments, options)) if x.requires_grad]
    output = op(*arguments, **options)
    latest = list_tensors(inputs.output_process_fn_grad(output) if leaves else output)
    tensors = name_tensors("output", latest)
    for level, prefix in enumerate(("gradient", "second derivative")[:order], start=1):
        latest = compute_gradients(latest, leaves, create_graph=level < order)
        tensors |= name_tensors(prefix, latest)
    return tensors


def write_in_place(op: OpInfo, inputs: SampleInput, device: str, float_dtype: torch.dtype | None) -> Tensors:
    arguments, options = prepare_arguments(op, inputs, device, float_dtype)
    assert op.inplace_variant(*arguments, **options) is arguments[0]
    return {"in-place output": arguments[0]}


def write_out(op: OpInfo, inputs: SampleInput, device: str, float_dtype: torch.dtype | None) -> Tensors:
    """Writes to strided and to empty `out` tensors. The CPU drops some such writes, so it returns its plain outputs."""
    arguments, options = prepare_arguments(op, inputs, device, float_dtype)
    output = op(*arguments, **options)
    written = []
    for make in (lambda y: y.new_zeros((*y.shape, 2))[..., 1], lambda y: y.new_zeros(0)):
        out = make(output) if isinstance(output, torch.Tensor) else tuple(map(make, output))
        op(*arguments, **options, out=out)
        assert [y.shape for y in list_tensors(out)] == [y.shape for y in list_tensors(output)]
        written += list_tensors(output if device == "cpu" else out)
    return name_tensors("out= tensor", written)


def list_input_tensors(inputs: SampleInput) -> list[torch.Tensor]:
    return [x for x in tree_leaves((inputs.input, inputs.args, dict(inputs.kwargs))) if isinstance(x, torch.Tensor)]


def make_sample(op: OpInfo, index: int, inputs: SampleInput, run: Callable[..., Tensors]) -> Sample:
    has_ties = op.name in UNSPECIFIED_TIE_BREAKING and inputs.input.detach().unique().numel() < inputs.input.numel()
    is_deterministic = not (getattr(op, "has_nondeterministic_output", False) or "empty" in op.name)
    return Sample(f"sample {index}", partial(run, op, inputs), list_input_tensors(inputs), is_deterministic, has_ties)


def shuffle_inputs(
    op: OpInfo, dtype: torch.dtype, seed: int, with_gradients: bool = True
) -> list[tuple[int, SampleInput]]:
    """Returns the entry's sample inputs in random order, each with its index in the database."""
    torch.manual_seed(seed)
    requires_grad = with_gradients and op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    inputs = list(enumerate(op.sample_inputs("cpu", dtype, requires_grad=requires_grad)))
    random.Random(seed).shuffle(inputs)
    return inputs


def check_values(op: OpInfo, dtype: torch.dtype, sample_count: int, seed: int) -> Result:
    samples = (make_sample(op, index, inputs, differentiate) for index, inputs in shuffle_inputs(op, dtype, seed))
    return compare_samples(samples, dtype, sample_count)


def check_second_order(op: OpInfo, dtype: torch.dtype, sample_count: int, seed: int) -> Result:
    run = partial(differentiate, order=2)
    samples = (make_sample(op, index, inputs, run) for index, inputs in shuffle_inputs(op, dtype, seed))
    return compare_samples(samples, dtype, sample_count)


def select_inputs(inputs: list[tuple[int, SampleInput]], count: int) -> list[tuple[int, SampleInput]]:
    """Returns the first `count` inputs, preferring those without an empty tensor."""
    return sorted(inputs, key=lambda x: any(y.numel() == 0 for y in list_input_tensors(x[1])))[:count]


def check_variants(op: OpInfo, dtype: torch.dtype, sample_count: int, seed: int) -> Result:
    samples = []
    for index, inputs in select_inputs(shuffle_inputs(op, dtype, seed, with_gradients=False), sample_count):
        if op.inplace_variant is not None and not inputs.broadcasts_input:
            samples.append(make_sample(op, index, inputs, write_in_place))
        if op.supports_out:
            samples.append(make_sample(op, index, inputs, write_out))
    # The output of as_strided depends on the storage between a non-contiguous tensor's elements.
    if not op.name.startswith(("as_strided", "sparse")):
        for index, inputs in select_inputs(shuffle_inputs(op, dtype, seed), sample_count):
            samples.append(make_sample(op, index, inputs.noncontiguous(), differentiate))
    return compare_samples(samples, dtype)


def catch_exception(op: OpInfo, inputs: SampleInput, device: str) -> Exception | None:
    try:
        arguments, options = prepare_arguments(op, inputs, device)
        op(*arguments, **options)
        torch.sinter.synchronize()
    except Exception as error:
        return error
    return None


def check_errors(op: OpInfo, dtype: torch.dtype, sample_count: int, seed: int) -> Result:
    """Compares exception types. Error inputs have their own dtypes, and are cheap enough that all of them run."""
    torch.manual_seed(seed)
    result = Result()
    for case in op.error_inputs("cpu"):
        expected, actual = (catch_exception(op, case.sample_input, device) for device in ("cpu", DEVICE))
        assert type(actual) is type(expected), f"actual {actual!r}, expected {expected!r}"
        result.compared_count += expected is not None
        result.skipped_count += expected is None
    return result
