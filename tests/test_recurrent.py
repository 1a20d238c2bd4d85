"""LSTM and GRU layers and cells."""

import pytest
import torch
from torch import nn
from torch.func import functional_call

from support import compare

CLOSE = {"rtol": 1e-4, "atol": 1e-4, "strides": False}


def compare_module(module, *inputs):
    compare(
        lambda weights, *xs: functional_call(module, weights, xs), dict(module.named_parameters()), *inputs, **CLOSE
    )


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize(
    "options", [{}, {"num_layers": 2, "bidirectional": True, "batch_first": True}, {"bias": False}]
)
def test_layers(kind, options):
    compare_module(kind(5, 19, **options), torch.randn(4, 3, 5, requires_grad=True))


@pytest.mark.parametrize(("steps", "batch"), [(1, 1), (6, 2)])
def test_lstm_from_a_given_state(steps, batch):
    state = tuple(torch.randn(1, batch, 8, requires_grad=True) for _ in range(2))
    compare_module(nn.LSTM(3, 8), torch.randn(steps, batch, 3), state)


def test_lstm_with_projections():
    compare_module(nn.LSTM(3, 8, proj_size=4), torch.randn(5, 2, 3))


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])
def test_cells(kind):
    compare_module(kind(6, 10), torch.randn(3, 6, requires_grad=True))
