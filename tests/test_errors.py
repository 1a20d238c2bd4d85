"""Bad input gets PyTorch's type of exception, and loses nothing."""

import pytest
import torch
import torch.nn.functional as F

from support import DEVICE, assert_close, hide_from_host, no_fallback, run_python


def operands(device):
    return torch.arange(20.0).view(4, 5).to(device), torch.tensor([0, 1, 2, 3]).to(device)


def error_of(call, *arguments):
    with pytest.raises((RuntimeError, IndexError, ValueError, TypeError)) as caught:
        call(*arguments)
    return caught.type


WRONG_CALLS = {
    "add shapes": lambda x, i: x + x.t(),
    "add_ into integers": lambda x, i: i.add_(x[:, 0]),
    "add_ into an expansion": lambda x, i: x[:1].expand(4, 5).add_(1),
    "copy_ shapes": lambda x, i: x.copy_(x.t().clone()),
    "mm shapes": lambda x, i: x @ x,
    "mm dtypes": lambda x, i: x @ x.t().double(),
    "conv channels": lambda x, i: F.conv1d(x[None], x.view(2, 2, 5)),
    "sum dim": lambda x, i: x.sum(2),
    "sum repeated dim": lambda x, i: x.sum((0, -2)),
    "mean of integers": lambda x, i: i.mean(),
    "max of nothing": lambda x, i: x[:0].max(),
    "amax of an empty dim": lambda x, i: x[:0].amax(0),
    "argmax of bools": lambda x, i: (x > 0).argmax(),
    "norm of integers": lambda x, i: torch.linalg.vector_norm(i),
    "softmax dim": lambda x, i: x.softmax(3),
    "softmax of integers": lambda x, i: i.softmax(0),
    "layer_norm shape": lambda x, i: F.layer_norm(x, (4,)),
    "layer_norm dtype": lambda x, i: F.layer_norm(x, (5,), x[0].double()),
    "batch_norm shape": lambda x, i: F.batch_norm(x, x[0, :3], x[1, :3]),
    "group_norm groups": lambda x, i: F.group_norm(x, 2),
    "cross_entropy batch": lambda x, i: F.cross_entropy(x, i[:3]),
    "nll_loss dtype": lambda x, i: F.nll_loss(x, i.int()),
    "nll_loss weights": lambda x, i: F.nll_loss(x, i, x[0, :2]),
    "embedding dtype": lambda x, i: F.embedding(x, x),
    "gather rank": lambda x, i: x.gather(0, i),
    "scatter dtype": lambda x, i: x.scatter(0, i[None], x.double()),
    "scatter overflow": lambda x, i: x.byte().scatter(0, i[None], 300),
    "index with floats": lambda x, i: x[x],
    "index shapes": lambda x, i: x[i, i[:3]],
    "index an empty dim": lambda x, i: x[:0][i],
    "mask shape": lambda x, i: x[:, i > 0],
    "index_put shape": lambda x, i: x.index_put_((i,), x[:3].clone()),
    "index_add shape": lambda x, i: x.index_add(0, i, x[:3]),
    "cat shapes": lambda x, i: torch.cat([x, x.t()]),
    "cat of scalars": lambda x, i: torch.cat([x[0, 0], x[0, 1]]),
    "stack shapes": lambda x, i: torch.stack([x, x[1:]]),
    "pad too far": lambda x, i: F.pad(x, (5, 0), "reflect"),
    "tril of a vector": lambda x, i: i.tril(),
}


@pytest.mark.parametrize("call", WRONG_CALLS.values(), ids=WRONG_CALLS)
def test_wrong_arguments_raise_at_the_call(call):
    arguments = operands(DEVICE)
    with no_fallback():
        assert error_of(call, *arguments) is error_of(call, *operands("cpu"))
    assert_close(arguments, operands("cpu"))


MIXED_CALLS = {
    "add": lambda x, i: x + x.cpu(),
    "mm": lambda x, i: x.cpu() @ x.t(),
    "cat": lambda x, i: torch.cat([x, x.cpu()]),
    "embedding": lambda x, i: F.embedding(i.cpu(), x),
    "table on the cpu": lambda x, i: F.embedding(i, x.cpu()),
    "cross_entropy": lambda x, i: F.cross_entropy(x, i.cpu()),
    "layer_norm": lambda x, i: F.layer_norm(x, (5,), x[0].cpu()),
    "fallback": lambda x, i: torch.linalg.solve_triangular(x[:, :4], x.cpu(), upper=True),
}


@pytest.mark.parametrize("call", MIXED_CALLS.values(), ids=MIXED_CALLS)
def test_mixed_devices_raise_at_the_call(call):
    with pytest.raises(RuntimeError, match="same device"):
        call(*operands(DEVICE))


INDEXED_CALLS = {
    "embedding": lambda x, i: F.embedding(i, x),
    "nll_loss": F.cross_entropy,
    "index": lambda x, i: x[i],
    "index_select": lambda x, i: x.index_select(0, i),
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "take": lambda x, i: x.take(i),
    "index_put": lambda x, i: x.index_put_((i,), x.new_ones(())),
    "scatter": lambda x, i: x.scatter_(1, i[:, None], 1.0),
    "scatter_add": lambda x, i: x.scatter_add_(1, i[:, None], x.new_ones(4, 1)),
    "index_add": lambda x, i: x.index_add_(0, i, x.new_ones(4, 5)),
    "index_copy": lambda x, i: x.index_copy_(0, i, x.new_ones(4, 5)),
    "index_fill": lambda x, i: x.index_fill_(0, i, 1),
    "put": lambda x, i: x.put_(i, x.new_ones(4)),
}


# The last would be in range if it were cut to 32 bits.
@pytest.mark.parametrize("bad", [21, -21, 2**32 + 1])
@pytest.mark.parametrize("name", INDEXED_CALLS)
def test_uploaded_invalid_index_raises_at_the_call(name, bad):
    memory, index = torch.randn(60, 5), torch.tensor([0, 1, bad, 2])
    expected = error_of(INDEXED_CALLS[name], memory.clone()[28:32], index)
    actual = memory.to(DEVICE)
    with pytest.raises(expected, match=rf"{name}: index {bad} is out of range \[-?\d+, \d+\)\.$"):
        INDEXED_CALLS[name](actual[28:32], index.to(DEVICE))
    assert torch.equal(actual.cpu(), memory)


@pytest.mark.parametrize("bad", [21, -21, 2**32 + 1])
@pytest.mark.parametrize("name", INDEXED_CALLS)
def test_computed_invalid_index_raises_at_the_next_read_and_writes_nothing(name, bad):
    memory, index = torch.randn(60, 5), torch.tensor([0, 1, bad, 2])
    expected = error_of(INDEXED_CALLS[name], memory.clone()[28:32], index)
    ours, unrelated = memory.to(DEVICE), torch.ones(1).to(DEVICE)
    INDEXED_CALLS[name](ours[28:32], hide_from_host(index.to(DEVICE)))  # the result is dropped, and the check is not
    with pytest.raises(expected, match=f"{name}: index {bad} is out of range"):
        unrelated.item()
    assert torch.equal(ours.cpu(), memory)
    assert (unrelated + 1).item() == 2


@pytest.mark.parametrize(("culprit", "x", "target"), [("input", 1.5, 1.0), ("target", 0.5, -1.0)])
def test_a_bad_probability_raises_at_the_next_read(culprit, x, target):
    loss = F.binary_cross_entropy(torch.tensor([0.5, x]).to(DEVICE), torch.tensor([0, target]).to(DEVICE))
    with pytest.raises(RuntimeError, match=f"binary_cross_entropy: all elements of {culprit}"):
        loss.item()


def test_results_that_were_never_computed_raise_when_read():
    x, index = operands(DEVICE)
    rows = x[hide_from_host(index) + 1]
    later = rows * 2
    with pytest.raises(IndexError, match="index 4"):
        torch.sinter.synchronize()
    for lost in (lambda: rows, lambda: later[1], lambda: later.sum() + 1):
        with pytest.raises((RuntimeError, IndexError), match="never computed"):
            lost().cpu()
    assert_close(rows.copy_(x), operands("cpu")[0])


@pytest.mark.parametrize("environment", [{"CC": "/nonexistent"}, {"CC": "", "PATH": ""}], ids=["CC", "PATH"])
def test_a_missing_compiler_says_what_to_install(environment, tmp_path):
    source = """
        import torch, torch_sinter
        try:
            (torch.ones(3).to("sinter") + 1).cpu()
        except RuntimeError as error:
            print(error)
    """
    assert "install" in run_python(source, SINTER_CACHE=str(tmp_path), SINTER_TARGET="cpu", **environment)
