"""Checks on one entry of PyTorch's databases of modules and of optimizers."""

import copy
import random
from functools import cache, partial
from typing import Any

import torch
from torch.testing._internal.common_modules import FunctionInput, ModuleInfo, module_db
from torch.testing._internal.common_optimizers import OptimizerInfo, optim_db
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

OPTIMIZER_STEP_COUNT = 4


@cache
def get_modules() -> dict[str, ModuleInfo]:
    return {entry.name: entry for entry in module_db}


@cache
def get_optimizers() -> dict[str, OptimizerInfo]:
    return {entry.name: entry for entry in optim_db}


def run_module(module: torch.nn.Module, call: FunctionInput, device: str, float_dtype: torch.dtype | None) -> Tensors:
    module = copy.deepcopy(module).to(device, float_dtype)
    arguments, options = copy_arguments((call.args, call.kwargs), device, float_dtype)
    if isinstance(arguments[0] if arguments else None, torch.nn.utils.rnn.PackedSequence):
        arguments = (arguments[0]._replace(batch_sizes=arguments[0].batch_sizes.cpu()), *arguments[1:])
    outputs = list_tensors(module(*arguments, **options))
    leaves = [x for x in list_tensors((arguments, options, list(module.parameters()))) if x.requires_grad]
    gradients = compute_gradients(outputs, leaves)
    return name_tensors("output", outputs) | name_tensors("gradient", gradients) | dict(module.named_buffers())


def check_module(entry: ModuleInfo, dtype: torch.dtype, sample_count: int, seed: int) -> Result:
    samples = []
    for training in (True, False) if entry.train_and_eval_differ else (True,):
        torch.manual_seed(seed)
        cases = entry.module_inputs_func(entry, device="cpu", dtype=dtype, requires_grad=True, training=training)
        for index, case in random.Random(seed).sample(list(enumerate(cases)), min(sample_count, len(cases))):
            module = entry.module_cls(*case.constructor_input.args, **case.constructor_input.kwargs)
            module.to(dtype).train(training)
            call = case.forward_input
            module(*call.args, **call.kwargs)  # initializes a lazy module's parameters
            inputs = [x for x in tree_leaves((call.args, call.kwargs)) if isinstance(x, torch.Tensor)]
            label = f"{'training' if training else 'evaluation'} sample {index}"
            samples.append(Sample(label, partial(run_module, module, call), inputs))
    return compare_samples(samples, dtype)


def run_optimizer(
    entry: OptimizerInfo,
    options: dict[str, Any],
    initial_weights: list[torch.Tensor],
    device: str,
    float_dtype: torch.dtype | None,
) -> Tensors:
    """Returns the updates, since an error in a small update is negligible relative to the weight."""
    starts = [x.to(device, float_dtype) for x in initial_weights]
    weights = [x.clone().requires_grad_() for x in starts]
    optimizer = entry.optim_cls(weights, **options)

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = sum((x - 1).square().add(1).sqrt().sum() + x.square().sum() for x in weights)
        loss = -loss if options.get("maximize") else loss
        loss.backward()
        for x in weights if entry.only_supports_sparse_grads else ():
            x.grad = x.grad.to_sparse()
        return loss

    for _ in range(OPTIMIZER_STEP_COUNT):
        optimizer.step(closure)
    return name_tensors("update", (x.detach() - start for x, start in zip(weights, starts, strict=True)))


def check_optimizer(entry: OptimizerInfo, dtype: torch.dtype, sample_count: int, seed: int) -> Result:
    """Runs every configuration of the optimizer in each implementation, whatever `sample_count` is."""
    torch.manual_seed(seed)
    weights = [torch.randn(shape, dtype=dtype) for shape in ((4, 6), (5, 3))]
    implementations = [{}] + [{name: True} for name in entry.supported_impls if name in ("foreach", "fused")]
    samples = [
        Sample(" ".join([case.desc, *flags]), partial(run_optimizer, entry, case.kwargs | flags, weights), weights)
        for case in entry.optim_inputs_func(device="cpu", dtype=dtype)
        for flags in implementations
    ]
    # Muon orthogonalizes in bfloat16 whatever the weights' dtype is.
    return compare_samples(samples, torch.bfloat16 if entry.name == "Muon" else dtype)
