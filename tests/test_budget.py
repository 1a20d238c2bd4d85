"""The memory budget with nowhere to spill to: plans that spare memory, and what happens when nothing fits."""

import gc

import pytest
import torch
from accelerate.utils import find_executable_batch_size

from small_training import Training, language_model
from support import DEVICE, assert_close, budget, run_python

MIB = 2**20


def in_use():
    gc.collect()
    torch.sinter.synchronize()
    return torch.sinter.memory_allocated()


def test_the_default_leaves_room_for_other_programs():
    stats = torch.sinter.stats()
    assert stats["total_bytes"] / 2 <= stats["budget_bytes"] < stats["total_bytes"]
    assert torch.sinter.mem_get_info() == (stats["budget_bytes"] - stats["reserved_bytes"], stats["total_bytes"])


@pytest.mark.parametrize("fraction", [-0.1, 1.5, float("nan")])
def test_a_bad_fraction_is_refused(fraction):
    with pytest.raises(ValueError, match="from 0 to 1"):
        torch.sinter.set_per_process_memory_fraction(fraction)


def test_a_budget_of_nothing_refuses_all_work():
    with budget(0), pytest.raises(torch.OutOfMemoryError):
        torch.ones(3, device=DEVICE).cpu()


def test_recomputing_fits_a_step_that_would_not_fit():
    source = """
        import torch
        from small_training import Training
        losses = Training().losses(batch=1024)
        print(torch.sinter.stats()["arena_bytes"], torch.sinter.stats()["peak_reserved_bytes"], *losses)
    """
    arena, _, *expected = map(float, run_python(source).split())
    state = 4 * 4 * sum(weight.numel() for weight in language_model().parameters())
    size = int(state + 0.7 * arena)
    _, peak, *losses = map(float, run_python(source, SINTER_MEMORY=str(size)).split())
    assert losses == pytest.approx(expected, rel=1e-5)
    assert peak <= size


@pytest.mark.parametrize("good_steps", [0, 2])
def test_a_batch_that_does_not_fit_changes_nothing(good_steps):
    training = Training()
    training.losses(good_steps)
    before = training.state()
    with budget(in_use() + 24 * MIB):
        message = r"out of memory\. .* need [\d.]+ MiB, and the budget is [\d.]+ .iB .*smaller batch.*SINTER_MEMORY"
        with pytest.raises(torch.OutOfMemoryError, match=message):
            training.step(batch=4096).item()
        assert_close(training.state()[: len(before)], before, rtol=0, atol=0)
        assert training.optimizer.state_dict()["state"].get(0, {"step": 0})["step"] == good_steps
        losses = training.losses()
    assert losses == pytest.approx(Training().losses(good_steps + 4)[good_steps:], rel=1e-4)


def test_gradients_that_were_lost_start_again_from_zero():
    model, tokens = language_model(), torch.arange(4096) % 512
    model(tokens[:8]).square().mean().backward()
    expected = [weight.grad for weight in model.parameters()]
    model = language_model().to(DEVICE)
    with budget(in_use() + 16 * MIB):
        with pytest.raises(torch.OutOfMemoryError):
            model(tokens.to(DEVICE)).square().mean().backward()
            torch.sinter.synchronize()
        model(tokens[:8].to(DEVICE)).square().mean().backward()
        assert_close([weight.grad for weight in model.parameters()], expected)


def test_an_optimizer_s_step_is_all_or_nothing():
    training = Training()
    before = training.state()
    for weight in training.model.parameters():
        weight.grad = torch.ones_like(weight)
    with budget(in_use() + 4 * MIB), pytest.raises(torch.OutOfMemoryError, match="SINTER_SPILL"):
        training.optimizer.step()
        torch.sinter.synchronize()
    assert_close(list(training.model.parameters()), before, rtol=0, atol=0)


def test_an_upload_that_does_not_fit_raises_at_once():
    with budget(in_use() + 4 * MIB):
        with pytest.raises(torch.OutOfMemoryError, match="out of memory"):
            kept = [torch.ones(MIB // 4).to(DEVICE) for _ in range(4096)]
        kept = torch.ones(8).to(DEVICE)
        assert kept.sum().item() == 8


def test_uploads_that_wait_on_the_tape_make_way():
    batch, total = torch.ones(MIB // 4), torch.zeros((), device=DEVICE)
    with budget(in_use() + 8 * MIB):
        for _ in range(64):
            total = total + batch.to(DEVICE).mean()
        assert total.item() == 64


def test_a_batch_size_finder_keeps_weights_that_were_not_yet_computed():
    with budget(in_use() + 40 * MIB):
        with torch.device(DEVICE):
            training = Training(model=language_model())

        @find_executable_batch_size(starting_batch_size=3000)
        def train(batch):
            return batch, training.losses(2, batch)

        batch, losses = train()
    assert 100 < batch < 2000
    assert losses[1] < losses[0] < 7
