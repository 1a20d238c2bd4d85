"""Sparse tensors move to the device and back, and their ops are counted fallbacks."""

import copy
import io

import pytest
import torch
from torch import nn

from support import DEVICE, assert_close, counting, no_fallback

DENSE = torch.arange(24.0).view(4, 6) * (torch.arange(24).view(4, 6) % 5 == 1)
LAYOUTS = {
    "coo": DENSE.to_sparse(),
    "hybrid": DENSE.to_sparse(1),
    "csr": DENSE.to_sparse_csr(),
    "csc": DENSE.to_sparse_csc(),
    "bsr": DENSE.to_sparse_bsr((2, 2)),
}


@pytest.mark.parametrize("sparse", LAYOUTS.values(), ids=LAYOUTS)
def test_there_and_back(sparse):
    with no_fallback():
        ours = sparse.to(DEVICE)
        assert (ours.layout, ours.values().device.type) == (sparse.layout, DEVICE)
        file = io.BytesIO()
        torch.save(ours.clone().double(), file)
    assert_close(ours, sparse)
    assert_close(torch.load(io.BytesIO(file.getvalue())), sparse.double())
    assert "sinter" in repr(ours)


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_ops(layout):
    def use(sparse, dense):
        values = sparse.values()
        sparse.mul_(2)
        made = dense.to_sparse(layout=sparse.layout)
        return values, sparse @ dense.t(), dense + sparse, sparse.sin(), sparse.sum(), made, (sparse + made).to_dense()

    with counting() as moved:
        ours = use(LAYOUTS[layout].to(DEVICE), DENSE.flip(0).to(DEVICE))
    assert_close(ours, use(LAYOUTS[layout].clone(), DENSE.flip(0)))
    assert {x.device.type for x in ours} == {DEVICE}
    assert "aten::_to_dense" in moved["fallbacks"]


def test_a_kernel_that_asks_whether_a_gradient_is_wanted():
    def gradient(device):
        dense = DENSE.t().to(device, copy=True).requires_grad_()
        torch.sparse.mm(LAYOUTS["csr"].to(device), dense, "amax").sum().backward()
        return dense.grad

    assert_close(gradient(DEVICE), gradient("cpu"))


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adagrad, torch.optim.SparseAdam])
@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
def test_sparse_gradients(layer, optimizer):
    theirs, ids = layer(20, 3, sparse=True), torch.randint(20, (3, 2, 5))
    ours = copy.deepcopy(theirs).to(DEVICE)
    for model in (ours, theirs):
        steps = optimizer(model.parameters(), lr=0.1)
        for batch in ids.to(model.weight.device):
            steps.zero_grad()
            (model(batch).square().sum() + model(batch[:1]).sum()).backward()
            assert model.weight.grad.is_sparse
            steps.step()
    assert_close(ours.weight, theirs.weight)
