"""Registers the device for every test, and seeds every test alike."""

import pytest
import torch

import torch_sinter  # noqa: F401

pytest.register_assert_rewrite("stand_ins")

# PyTorch's default lets a GPU round a convolution's operands, which the CPU's results would not match.
torch.backends.cudnn.allow_tf32 = False


@pytest.fixture(autouse=True)
def _seed(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp()))  # stand-ins leave no measurements behind
    torch.manual_seed(0)
