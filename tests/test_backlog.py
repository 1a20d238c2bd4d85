"""Launches that are still running after a read has returned must never show."""

import os

import pytest
import torch

from support import assert_close, counting

SIDE = 600


def long_work(x):
    """Returns after its first number is known, while products of x are still running."""
    first = x[0, 0] + 0
    results = [(x + i) @ x for i in range(6)]
    assert (first + (x[:1] @ x[:, :1]).sum() * 0).item() == 1
    return results


def ones():
    return torch.ones(SIDE, SIDE).to("sinter")


def assert_right(results):
    assert [result.cpu().unique().tolist() for result in results] == [[SIDE * (i + 1)] for i in range(6)]


@pytest.mark.parametrize(
    "overwrite",
    [lambda x: x.copy_(torch.zeros(SIDE, SIDE)), lambda x: x[-1].zero_(), lambda x: x.zero_()],
    ids=["upload", "small", "large"],
)
def test_a_write_waits_for_its_readers(overwrite):
    x = ones()
    results = long_work(x)
    overwrite(x)
    assert x[-1, -1].item() == 0
    assert_right(results)


def test_a_small_read_waits_for_its_writer():
    results = long_work(ones())
    assert (results[-1][-1, -1] + 1).item() == 6 * SIDE + 1
    assert_right(results)


def test_memory_in_use_is_not_handed_out():
    results = long_work(ones())
    others = [torch.zeros(SIDE, SIDE).to("sinter") for _ in range(4)]
    torch.sinter.empty_cache()
    assert_right(results)
    assert not any(other.any() for other in others)


def test_a_bad_index_raises_beside_it():
    results = long_work(ones())
    with pytest.raises(IndexError):
        torch.ones(3, device="sinter")[torch.tensor([5.0]).to("sinter").long()].item()
    assert_right(results)


@pytest.mark.parametrize("length", [20_000, 40_000, 80_000])
def test_a_plan_for_several_threads_comes_between(length):
    x = torch.ones(length).to("sinter")
    (x + 1).cpu()
    results = long_work(ones())
    results[-1].cpu()
    assert (x + 1).cpu().unique().tolist() == [2]
    torch.sinter.synchronize()
    assert_right(results)


def test_the_number_of_threads_may_change():
    before = torch.get_num_threads()
    try:
        for threads in (5, 1, 3):
            results = long_work(ones())
            torch.set_num_threads(threads)
            assert_close((results[0] @ ones())[0, 0], torch.tensor(float(SIDE * SIDE)))
    finally:
        torch.set_num_threads(before)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_finds_it_done():
    if torch.sinter.target() != "cpu":
        pytest.skip("a forked child cannot use a GPU")
    results = long_work(ones())
    child = os.fork()
    if child == 0:
        os._exit(int(results[-1][-1, -1].item() != 6 * SIDE))
    assert os.waitpid(child, 0)[1] == 0


def test_dead_ops_do_not_pile_up_behind_reads():
    x = torch.ones(2).to("sinter")
    with counting():
        for _ in range(200):
            x.sin().cos()
            assert (x + 1).tolist() == [2, 2]
        assert torch.sinter.stats()["pending_ops"] < 50
