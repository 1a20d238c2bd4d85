"""torch.sinter: the generator, streams, events, pinned memory, autocast and forks."""

import multiprocessing
import struct

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from support import DEVICE, assert_close, counting


def draw(generator=None):
    return torch.rand(8, device=DEVICE, generator=generator).tolist()


def test_the_device_is_the_accelerator():
    assert torch.accelerator.current_accelerator().type == DEVICE
    assert torch.get_device_module(DEVICE) is torch.sinter
    assert torch.accelerator.device_count() == 1
    assert torch.sinter.target() in torch.sinter.get_device_name()
    with torch.sinter.device("sinter:0"):
        assert torch.sinter.current_device() == 0
    for other in (1, "sinter:1", "cpu"):
        with pytest.raises(ValueError, match="one device"):
            torch.sinter.set_device(other)


def test_stats_count_ops_and_launches():
    x = torch.ones(4).to(DEVICE)
    with counting() as moved:
        doubled = x.double()
    assert (moved["ops"], moved["launches"]) == (1, 1)
    assert moved["launches_by_target"] == {torch.sinter.target(): 1}
    assert doubled.tolist() == [1, 1, 1, 1]


def test_rng_state_replays_draws():
    draw()
    state = torch.sinter.get_rng_state()
    first, second = draw(), draw()
    torch.sinter.set_rng_state(state)
    assert draw() == first != second
    assert draw(torch.Generator(DEVICE).set_state(state)) == first
    with torch.random.fork_rng(device_type=DEVICE):
        assert draw() == second
    assert draw() == second


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_recomputes_with_the_same_dropout_mask(reentrant):
    x = torch.ones(64).to(DEVICE).requires_grad_()
    y = checkpoint(F.dropout, x, use_reentrant=reentrant)
    y.sum().backward()
    assert_close(x.grad, y)


def test_rng_state_has_the_documented_format():
    torch.manual_seed(2**63 + 5)
    draw()
    assert struct.unpack("<4sIQQ", bytes(torch.sinter.get_rng_state().tolist())) == (b"SNTR", 1, 2**63 + 5, 1)
    assert torch.sinter.initial_seed() == 2**63 + 5


def test_a_foreign_rng_state_is_refused_and_changes_nothing():
    state = torch.sinter.get_rng_state()
    newer = state.clone()
    newer[4] = 2
    with pytest.raises(RuntimeError, match="not the state of a sinter generator"):
        torch.sinter.set_rng_state(torch.get_rng_state())
    with pytest.raises(RuntimeError, match="version 2"):
        torch.sinter.set_rng_state(newer)
    assert torch.equal(torch.sinter.get_rng_state(), state)


def test_seed_picks_a_new_seed():
    torch.sinter.seed()
    first = torch.sinter.initial_seed()
    torch.sinter.seed()
    assert torch.sinter.initial_seed() != first


def test_only_a_timing_event_cuts_the_tape():
    start, end, plain = torch.sinter.Event(True), torch.sinter.Event(enable_timing=True), torch.sinter.Event()
    start.record()
    result = torch.ones(4).to(DEVICE).double()
    plain.record()
    assert torch.sinter.stats()["pending_ops"] == 1
    end.record()
    assert torch.sinter.stats()["pending_ops"] == 0
    assert plain.query()
    assert start.elapsed_time(end) > 0
    assert result.tolist() == [1, 1, 1, 1]


def test_all_streams_are_one():
    side, main = torch.sinter.Stream(), torch.sinter.current_stream()
    x = torch.ones(4).to(DEVICE)
    side.wait_stream(main)
    with torch.sinter.stream(side), side:
        y = x.double()
        y.record_stream(main)
    main.wait_event(side.record_event())
    side.synchronize()
    assert torch.sinter.stats()["pending_ops"] == 0
    assert side.query()
    assert side.stream_id == torch.sinter.default_stream().stream_id
    assert_close(y, torch.ones(4, dtype=torch.float64))


def test_pinned_memory():
    host = torch.arange(6.0)
    pinned = host.pin_memory()
    assert pinned.is_pinned() and pinned[2:].is_pinned() and not host.is_pinned()
    x = pinned.to(DEVICE, non_blocking=True)
    pinned.zero_()
    assert torch.equal(x.to("cpu", non_blocking=True), host)
    assert next(iter(torch.utils.data.DataLoader(host, batch_size=2, pin_memory=True))).is_pinned()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_lowers_products_and_keeps_losses_wide(dtype):
    layer, x, y = nn.Linear(8, 4), torch.randn(3, 8), torch.rand(3, 4)
    expected = F.binary_cross_entropy(layer(x).sigmoid(), y)
    layer.to(DEVICE)
    with torch.autocast(DEVICE, dtype):
        hidden = layer(x.to(DEVICE))
        loss = F.binary_cross_entropy(hidden.sigmoid(), y.to(DEVICE))
    loss.backward()
    assert (hidden.dtype, loss.dtype, layer.weight.grad.dtype) == (dtype, torch.float32, torch.float32)
    assert_close(loss, expected, rtol=0.02, atol=0)


def test_an_encoder_evaluates_a_padded_batch():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    x, padding = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
    with torch.no_grad(), pytest.warns(match="nested"):
        expected = encoder(x, src_key_padding_mask=padding)
        actual = encoder.to(DEVICE)(x.to(DEVICE), src_key_padding_mask=padding.to(DEVICE))
    assert_close(actual.cpu()[~padding], expected[~padding])


def test_a_forked_child_can_seed_and_drop_the_tensors_it_inherits():
    pending = [torch.ones(4).to(DEVICE).double()]

    def child():
        torch.manual_seed(1)
        pending.clear()
        assert torch.ones(3).sum() == 3

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert pending[0].tolist() == [1, 1, 1, 1]
