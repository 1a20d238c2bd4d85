"""Softmax and the normalization layers against the CPU, forward and backward."""

import pytest
import torch
import torch.nn.functional as F

from support import DEVICE, assert_close, compare, counting

CLOSE = {"rtol": 1e-4, "atol": 2e-5}
ROUGH = {"rtol": 3e-2, "atol": 3e-2}


def leaf(*shape, dtype=torch.float32, layout=torch.contiguous_format):
    return torch.randn(shape).to(dtype).contiguous(memory_format=layout).requires_grad_()


@pytest.mark.parametrize("dim", [0, -1])
def test_softmax(dim):
    compare(lambda x: (x.softmax(dim), (x * 50).log_softmax(dim) / 50), leaf(7, 3, 45), **CLOSE)


def test_softmax_of_masked_rows():
    x = torch.randn(3, 20)
    x[0, 5:] = x[1] = float("-inf")
    compare(lambda x: (x.softmax(1), x.log_softmax(1), torch._safe_softmax(x, 1)), x)


def test_softmax_in_bfloat16():
    compare(lambda x: (x.softmax(1), x.softmax(1, dtype=torch.float32)), leaf(4, 300, dtype=torch.bfloat16), **ROUGH)


@pytest.mark.parametrize("shape", [(37,), (6, 37), (5, 6, 37)], ids=str)
def test_layer_norm(shape):
    compare(
        lambda x, w, b: torch.native_layer_norm(x, shape, w, b, 1e-5),
        leaf(5, 6, 37),
        leaf(*shape),
        leaf(*shape),
        **CLOSE,
    )


def test_layer_norm_without_parameters_or_rows():
    compare(lambda x: F.layer_norm(x.t(), (9,)), leaf(9, 4), **CLOSE)
    compare(lambda x, w, b: F.layer_norm(x, (9,), w, b), leaf(0, 9), leaf(9), leaf(9))


def test_rms_norm():
    compare(lambda x, w: (F.rms_norm(x, (37,), w), F.rms_norm(x, (6, 37), eps=0.1)), leaf(5, 6, 37), leaf(37), **CLOSE)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_group_norm(layout):
    compare(lambda x, w, b: F.group_norm(x, 3, w, b), leaf(2, 12, 5, 7, layout=layout), leaf(12), leaf(12), **CLOSE)


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((9, 12), torch.contiguous_format),
        ((3, 12, 5, 7), torch.contiguous_format),
        ((3, 12, 5, 7), torch.channels_last),
    ],
    ids=str,
)
def test_batch_norm_and_its_running_statistics(shape, layout, training):
    arguments = leaf(*shape, layout=layout), torch.randn(12), torch.rand(12) + 0.5, leaf(12), leaf(12)
    compare(lambda *tensors: F.batch_norm(*tensors, training=training, momentum=0.3), *arguments, **CLOSE)


def test_batch_norm_without_parameters():
    compare(lambda x: (F.batch_norm(x, None, None, training=True), F.instance_norm(x)), leaf(3, 4, 11), **CLOSE)


def test_the_compilers_forms_of_batch_norm():
    def forms(x, w, b, mean, variance):
        return (
            torch.ops.aten._batch_norm_no_update(x, w, b, mean.clone(), variance.clone(), 0.1, 1e-5),
            torch.ops.aten._batch_norm_with_update(x, w, b, mean.clone(), variance.clone(), 0.1, 1e-5),
            torch.ops.aten._native_batch_norm_legit(x, w, b, mean, variance, True, 0.1, 1e-5),
            torch.ops.aten._native_batch_norm_legit(x, w, b, True, 0.1, 1e-5),
        )

    compare(forms, leaf(9, 12), leaf(12), leaf(12), torch.randn(12), torch.rand(12) + 0.5, **CLOSE)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, w, b: F.layer_norm(x, (8,), w, b),
        lambda x, w, b: F.group_norm(x, 2, w, b),
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    ],
    ids=["layer", "group", "batch"],
)
def test_16_bit_input_with_float32_parameters(layer):
    # The CPU's layer norm sums the bias's gradient in 16 bits, so the CPU works in float32 here.
    def apply(x, w, b):
        return layer(x.float(), w, b).bfloat16() if x.is_cpu else layer(x, w, b)

    compare(apply, leaf(3, 8, 8, dtype=torch.bfloat16), leaf(8), leaf(8), **ROUGH)


@pytest.mark.parametrize(("dim", "lengths"), [(0, (4, 1, 1)), (2, (1, 1, 6))])
def test_weight_norm(dim, lengths):
    compare(lambda v, g: torch._weight_norm(v, g, dim), leaf(4, 5, 6), leaf(*lengths), **CLOSE)


def test_a_row_norm_is_one_launch_with_its_neighbours():
    x, w = torch.randn(64, 96), torch.randn(96)

    def block(x, w):
        return F.layer_norm(x * 2 + 1, (96,), w).softmax(1)

    arguments = x.to(DEVICE), w.to(DEVICE)
    with counting() as moved:
        y = block(*arguments)
    assert moved["launches"] == 1
    assert_close(y, block(x, w), **CLOSE)
