"""Runs OpInfo entries through PyTorch's transforms, and in the dtypes that only CUDA accepts.

`python tests/opinfo_transforms.py CHECK... [--count N] [--values]` prints each failure. A sample is skipped if the
check fails on the CPU too. Importing OpInfo changes PyTorch's global settings, so this needs a process of its own.
"""

import argparse
import itertools
import random
import warnings

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export.passes import move_to_device_pass
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

import torch_sinter  # noqa: F401
from support import DEVICE, copy_to

# The entries without a CPU dtype are private entry points of CUDA's kernels.
ENTRIES = {op.full_name: op for op in op_db if op.supported_dtypes("cpu")}
# Their values depend on uninitialized memory, on the generator, or on how ties are broken.
UNSPECIFIED_VALUES = ("empty", "rand", "dropout", "rrelu", "fractional", "attention", "resize", "mode", "median")
# PyTorch's fake tensors handle these only for the devices that it lists.
WITHOUT_FAKE_SUPPORT = {
    "narrow": "a start index in a tensor is a constant only on the CPU",
    "native_batch_norm": "in evaluation, the unused statistics are empty only on the CPU",
    "nn.functional.grid_sample": "the meta function rejects bicubic interpolation of volumes",
    "sparse.mm.reduce": "there are no fake CSR tensors",
    "sparse.sampled_addmm": "there are no fake CSR tensors",
}
# The CPU accepts no complex dtype for these.
WITHOUT_CPU_REFERENCE = ("nansum", "nanmean")


def get_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def get_layout(tensor):
    strides = tensor.stride() if tensor.layout == torch.strided and tensor.numel() > 0 else [0] * tensor.dim()
    shape = list(tensor.shape)
    return shape, tensor.dtype, [stride for size, stride in zip(shape, strides, strict=True) if size > 1]


def bind_sample(op, sample, device, is_input=lambda tensor: True):
    """Returns a function of the sample's tensors that satisfy `is_input`, and those tensors on `device`."""
    kwargs = {name: device if name == "device" else value for name, value in sample.kwargs.items()}
    leaves, spec = tree_flatten(((sample.input, *sample.args), kwargs))
    indices = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    for i in indices[:1] if op.name == "tensor_split" else indices:
        is_dense = leaves[i].layout == torch.strided and not leaves[i].is_conj()
        leaves[i] = copy_to(device, leaves[i]) if is_dense else leaves[i].to(device)
    indices = [i for i in indices if is_input(leaves[i])]

    def call(*inputs):
        replacements = dict(zip(indices, inputs, strict=True))
        args, kwargs = tree_unflatten([replacements.get(i, leaf) for i, leaf in enumerate(leaves)], spec)
        return get_tensors(op(*args, **kwargs))

    return call, [leaves[i] for i in indices]


def append_gradients(call, inputs):
    outputs = call(*inputs)
    roots = [output.to_dense() for output in outputs if output.requires_grad]
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    if not roots or not leaves:
        return outputs
    seeds = [torch.ones_like(root) for root in roots]
    return outputs + get_tensors(torch.autograd.grad(roots, leaves, seeds, allow_unused=True))


def run_vmap(op, sample, device):
    call, inputs = bind_sample(op, sample, device)
    return torch.vmap(call, randomness="different")(*[torch.stack([x, x]).detach() for x in inputs])


def run_vmap_of_vjp(op, sample, device):
    call, inputs = bind_sample(op, sample, device, torch.is_floating_point)
    outputs, pull_back = torch.func.vjp(lambda *xs: [y for y in call(*xs) if y.is_floating_point()], *inputs)
    return get_tensors(torch.vmap(pull_back)([torch.stack([y, -y]) for y in outputs]))


def run_batched_backward(op, sample, device):
    call, inputs = bind_sample(op, sample, device, torch.is_floating_point)
    inputs = [x.detach().requires_grad_() for x in inputs]
    outputs = [y for y in call(*inputs) if y.requires_grad]
    seeds = [torch.stack([y, -y]).detach() for y in outputs]
    return get_tensors(torch.autograd.grad(outputs, inputs, seeds, allow_unused=True, is_grads_batched=True))


def run_jvp(op, sample, device):
    call, inputs = bind_sample(op, sample, device, torch.is_floating_point)
    inputs = tuple(x.detach() for x in inputs)
    return get_tensors(torch.func.jvp(call, inputs, tuple(x + 1 for x in inputs)))


def run_fake(op, sample, device):
    call, inputs = bind_sample(op, sample, device)
    real = append_gradients(call, inputs)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        fake = append_gradients(call, tree_map_only(torch.Tensor, mode.from_tensor, inputs))
    for index, (ours, theirs) in enumerate(zip(map(get_layout, real), map(get_layout, fake), strict=True)):
        assert ours == theirs, f"result {index} is {ours}, but {theirs} with fake tensors"
    return []


def run_fake_channels_last(op, sample, device):
    """Moves the second dimension of each input innermost, which transposes a matrix."""

    def relayout(x):
        if not isinstance(x, torch.Tensor) or x.dim() < 2 or x.layout != torch.strided:
            return x
        return x.detach().movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_(x.requires_grad)

    return run_fake(op, sample.transform(relayout), device)


def run_export(op, sample, device):
    """The program is exported on `device`, and runs there and on the CPU."""
    call, inputs = bind_sample(op, sample, device)
    inputs = tuple(x.detach() for x in inputs)
    module = type("Call", (torch.nn.Module,), {"forward": lambda self, *xs: call(*xs)})()
    program = torch.export.export(module, inputs).run_decompositions()
    outputs = program.module()(*inputs)
    return outputs + move_to_device_pass(program, "cpu").module()(*[x.cpu() for x in inputs])


TRANSFORMS = {
    "vmap": run_vmap,
    "vmap_of_vjp": run_vmap_of_vjp,
    "batched_backward": run_batched_backward,
    "jvp": run_jvp,
    "fake": run_fake,
    "fake_channels_last": run_fake_channels_last,
    "export": run_export,
}


def draw_samples(op, dtype, count, requires_grad):
    torch.manual_seed(0)
    samples = list(itertools.islice(op.sample_inputs("cpu", dtype, requires_grad=requires_grad), 50))
    return random.Random(op.full_name).sample(samples, min(count, len(samples)))


def assert_same_values(op, actual, expected, tolerance):
    if op.has_nondeterministic_output or any(word in op.name for word in UNSPECIFIED_VALUES):
        return
    torch.sinter.synchronize()
    for ours, theirs in zip(actual, expected, strict=True):
        rounded = theirs.detach().to(ours.dtype).to(theirs.dtype)
        scale = rounded.to_dense().to(torch.complex128).abs().nan_to_num(0, 0, 0).max().item() if ours.numel() else 0
        widened = ours.detach().cpu().to(theirs.dtype)
        torch.testing.assert_close(widened, rounded, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def check_transform(transform, op, sample_count, compare_values):
    """Returns the number of samples that were compared with the CPU."""
    dtype = torch.float32 if op.supports_dtype(torch.float32, "cpu") else min(op.supported_dtypes("cpu"), key=str)
    requires_grad = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    compared_count = 0
    for sample in draw_samples(op, dtype, sample_count, requires_grad):
        try:
            expected = transform(op, sample, "cpu")
        except Exception:
            continue
        actual = transform(op, sample, DEVICE)
        assert [(y.shape, y.dtype) for y in actual] == [(y.shape, y.dtype) for y in expected], "shapes or dtypes differ"
        if compare_values:
            assert_same_values(op, actual, expected, 1e-4)
        compared_count += 1
    return compared_count


def get_cuda_only_dtypes(op):
    forward = op.supported_dtypes("cuda") - op.supported_dtypes("cpu")
    return sorted(forward | (op.supported_backward_dtypes("cuda") - op.supported_backward_dtypes("cpu")), key=str)


def check_cuda_dtypes(op, sample_count, compare_values):
    """Returns the number of samples that ran in a dtype that CUDA accepts and the CPU does not."""
    failures, run_count = [], 0
    for dtype in get_cuda_only_dtypes(op):
        for sample in draw_samples(op, dtype, sample_count, dtype in op.supported_backward_dtypes("cuda")):
            try:
                call, inputs = bind_sample(op, sample, DEVICE)
                # Gradients only have to run: PyTorch's formulas overflow in 16 bits.
                append_gradients(call, inputs)
                if compare_values and op.name not in WITHOUT_CPU_REFERENCE:
                    assert_same_values(op, call(*inputs), compute_in_wider_dtype(op, sample, dtype), 0.05)
            except Exception as error:
                failures.append(f"{dtype}: {' '.join(str(error).split())[:100]}")
                break
            run_count += 1
    assert not failures, "; ".join(failures)
    return run_count


def compute_in_wider_dtype(op, sample, dtype):
    wider = torch.complex64 if dtype.is_complex else torch.float32

    def widen(x):
        if isinstance(x, torch.Tensor) and x.dtype == dtype:
            return x.detach().to(wider).requires_grad_(x.requires_grad)
        return wider if x is dtype else x

    call, inputs = bind_sample(op, sample.transform(widen), "cpu")
    return call(*inputs)


def list_entries(check):
    """Returns the names of the entries that `check` applies to."""
    if check == "cuda_dtypes":
        return [name for name, op in ENTRIES.items() if get_cuda_only_dtypes(op)]
    uses_fake_tensors = check.startswith(("fake", "export"))
    return [name for name in ENTRIES if not (uses_fake_tensors and name in WITHOUT_FAKE_SUPPORT)]


def run_check(check, names, sample_count, compare_values):
    """Returns the failures as text, and the number of samples that passed."""
    failures, passed_count = [], 0
    for name in names:
        try:
            if check == "cuda_dtypes":
                passed_count += check_cuda_dtypes(ENTRIES[name], sample_count, compare_values)
            else:
                passed_count += check_transform(TRANSFORMS[check], ENTRIES[name], sample_count, compare_values)
        except Exception as error:
            failures.append(f"{check} {name}: {type(error).__name__}: {' '.join(str(error).split())[:400]}")
    return failures, passed_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="+", choices=[*TRANSFORMS, "cuda_dtypes"])
    parser.add_argument("--count", type=int, default=len(ENTRIES), help="entries to draw")
    parser.add_argument("--samples", type=int, default=2, help="samples to draw for each entry")
    parser.add_argument("--values", action="store_true", help="compare values too, which compiles kernels")
    parser.add_argument("-k", nargs="*", default=[""], help="only entries whose name contains one of these")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    has_failed = False
    for check in arguments.checks:
        candidates = [name for name in list_entries(check) if any(word in name for word in arguments.k)]
        names = sorted(random.Random(check).sample(candidates, min(arguments.count, len(candidates))))
        failures, passed_count = run_check(check, names, arguments.samples, arguments.values)
        print(
            *failures, f"{check}: {passed_count} samples passed, {len(failures)} entries failed", sep="\n", flush=True
        )
        has_failed |= bool(failures)
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(main())
