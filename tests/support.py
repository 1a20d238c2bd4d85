"""Helpers that run a function on the CPU and on the device, and compare what comes out."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = "sinter"


def difference(after, before):
    """How the counters of `stats()` moved. Dicts of counters keep only the entries that changed."""
    moved = {}
    for name, value in after.items():
        if isinstance(value, dict):
            counts = {key: count - before[name].get(key, 0) for key, count in value.items()}
            moved[name] = {key: count for key, count in counts.items() if count}
        elif isinstance(value, (int, float)):
            moved[name] = value - before[name]
    return moved


@contextlib.contextmanager
def counting():
    """Yields a dict that, after the block, says how `stats()` moved for the block's work and no other."""
    torch.sinter.synchronize()
    before, moved = torch.sinter.stats(), {}
    yield moved
    torch.sinter.synchronize()
    moved.update(difference(torch.sinter.stats(), before))


@contextlib.contextmanager
def no_fallback():
    """Asserts that no op in the block runs on PyTorch's CPU kernels. It does not cut the tape."""
    before = torch.sinter.stats()
    yield
    fallbacks = difference(torch.sinter.stats(), before)["fallbacks"]
    assert not fallbacks, f"ran on PyTorch's CPU kernels: {fallbacks}"


@contextlib.contextmanager
def budget(size):
    """Sets the memory budget for the block, in bytes."""
    before = torch.sinter.get_per_process_memory_fraction()
    torch.sinter.set_per_process_memory_fraction(size / torch.sinter.stats()["total_bytes"])
    try:
        yield
    finally:
        torch.sinter.set_per_process_memory_fraction(before)


def hide_from_host(indices):
    """Returns the same integers, computed so that only the device knows them and must check them."""
    return indices + torch.zeros((), device=indices.device).to(indices.dtype)


def copy_to(device, tree):
    """Copies the tensors in nested lists, tuples and dicts, keeping their strides and `requires_grad`."""

    def copy(tensor):
        elements = tensor.untyped_storage().nbytes() // tensor.element_size()
        storage = tensor.detach().as_strided((elements,), (1,), 0).to(device, copy=True)
        view = storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return view.detach().requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, copy, tree)


def assert_close(actual, expected, **tolerances):
    """`torch.testing.assert_close` for results on any device. NaNs must match."""
    actual, expected = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu(), (actual, expected))
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _run(device, function, arguments):
    arguments = copy_to(device, arguments)
    results = function(*arguments)
    outputs = [tensor for tensor in _tensors(results) if tensor.requires_grad]
    leaves = [tensor for tensor in _tensors(arguments) if tensor.requires_grad and tensor.is_leaf]
    gradients = {}
    if outputs and leaves:
        generator = torch.Generator().manual_seed(1)
        seeds = [torch.randn(output.shape, generator=generator).to(output.dtype).to(device) for output in outputs]
        found = torch.autograd.grad(outputs, leaves, seeds, allow_unused=True)
        gradients = {index: gradient for index, gradient in enumerate(found) if gradient is not None}
    return {"results": tree_leaves(results), "gradients": gradients, "arguments": _tensors(arguments)}


def _layout(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


def compare(function, *arguments, strides=True, fallback=False, **tolerances):
    """Asserts that `function(*arguments)` does the same on the device as on the CPU.

    That covers the results and their strides, the gradients of the arguments that require one, and the arguments'
    values afterwards. The arguments are CPU tensors or anything else, and each run gets its own copies. Unless
    `fallback` is set, every op must run on the device's own kernels.
    """
    expected = _run("cpu", function, arguments)
    with contextlib.nullcontext() if fallback else no_fallback():
        actual = _run(DEVICE, function, arguments)
    torch.sinter.synchronize()  # one plan, whose kernels compile in one batch
    assert_close(actual, expected, **tolerances)
    for ours, theirs in zip(_tensors(actual["results"]), _tensors(expected["results"]), strict=True):
        if strides and theirs.numel() > 0:
            assert _layout(ours) == _layout(theirs), f"strides {ours.stride()}, but {theirs.stride()} on the CPU"


def start_python(source, **environment):
    """Starts `source` in a new interpreter with these environment variables. It may import this folder's modules."""
    paths = [str(Path(__file__).parent), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(source)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def outputs_of(process):
    """What it printed to stdout and to stderr. It must succeed, and not hang."""
    try:
        printed, errors = process.communicate(timeout=1200)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return printed, errors


def run_python(source, **environment):
    """Runs `source` as `start_python` does, and returns what it printed."""
    return outputs_of(start_python(source, **environment))[0]
