"""Tensors that are sent to other processes."""

import io
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

from support import DEVICE, assert_close


def round_trip(value):
    return pickle.load(io.BytesIO(ForkingPickler.dumps(value)))


def test_worker_that_never_imported_the_device_computes_on_it():
    x = torch.randn(3, 4)
    with torch.multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply_async(torch.t, (x.to(DEVICE)[1:],)).get(timeout=600)
    assert result.device.type == DEVICE
    assert_close(result, x[1:].t())


def test_views_in_one_message_share_a_copy():
    x = torch.arange(6.0).to(DEVICE)
    whole, tail, empty = round_trip([x, x[2:], x.new_empty(0)])
    tail.zero_()
    assert (whole.tolist(), x.tolist()) == ([0, 1, 0, 0, 0, 0], [0, 1, 2, 3, 4, 5])
    assert (empty.device.type, empty.numel()) == (DEVICE, 0)


def test_parameters_keep_their_type_and_warn():
    layer = torch.nn.Linear(2, 3).to(DEVICE, torch.bfloat16)
    with pytest.warns(match="receives a copy"):
        received = round_trip(layer).weight
    assert (type(received), received.device.type, received.requires_grad) == (torch.nn.Parameter, DEVICE, True)
    assert_close(received, layer.weight)


def test_cpu_tensors_are_still_shared():
    x = torch.zeros(3)
    round_trip(x).add_(1)
    assert x.tolist() == [1, 1, 1]


def test_share_memory_raises():
    with pytest.raises(RuntimeError, match="cannot be shared"):
        torch.ones(3).to(DEVICE).share_memory_()
