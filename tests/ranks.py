"""What each of two ranks does in test_distributed.py."""

import datetime
import os
import signal
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

import torch_sinter  # noqa: F401
from support import DEVICE, assert_close, no_fallback


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 16), nn.GELU(), nn.Linear(16, 7), nn.LayerNorm(7))


def train(model, device, rows=slice(None)):
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    for x in torch.randn(5, 8, 12, generator=torch.Generator().manual_seed(1))[:, rows].to(device):
        optimizer.zero_grad()
        (model(x[:, :5]) - x[:, 5:]).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    return list(model.parameters())


def check_collectives(rank):
    def own():
        return torch.arange(4.0, device=DEVICE) + 10 * rank

    total, first, gathered, part, other = own(), own(), torch.empty(8, device=DEVICE), own()[:2], own()
    dist.all_reduce(total, async_op=True).wait()
    dist.broadcast(first, 0)
    dist.all_gather_into_tensor(gathered, own())
    dist.reduce_scatter_tensor(part, own())
    for work in [dist.irecv(other, 1 - rank), dist.isend(own(), 1 - rank)]:
        work.wait()
    dist.barrier()
    dist.all_gather_object(names := [None, None], f"rank {rank}")
    assert (total * 1).tolist() == [10, 12, 14, 16]
    assert (first.tolist(), gathered.tolist()) == ([0, 1, 2, 3], [0, 1, 2, 3, 10, 11, 12, 13])
    assert (part.tolist(), other[0].item(), names) == (
        [10 + 4 * rank, 12 + 4 * rank],
        10 - 10 * rank,
        ["rank 0", "rank 1"],
    )


def main():
    dist.init_process_group(*sys.argv[2:], timeout=datetime.timedelta(seconds=60))
    rank = dist.get_rank()
    own_rows, whole = slice(4 * rank, 4 * rank + 4), train(network(), "cpu")
    with no_fallback():
        if sys.argv[1] == "killed":
            model = nn.parallel.DistributedDataParallel(network().to(DEVICE))
            if rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            with pytest.raises(RuntimeError, match=r"Connection|Timed out"):
                train(model, DEVICE, own_rows)
            return
        check_collectives(rank)
        replicas = train(nn.parallel.DistributedDataParallel(network().to(DEVICE)), DEVICE, own_rows)
        sharded = network()
        for module in (sharded[0], sharded[2], sharded):
            fully_shard(module)
        shards = train(sharded, DEVICE, own_rows)
    assert {weight.device.type for weight in replicas + shards} == {DEVICE}
    assert shards[0].to_local().shape == (8, 5)
    assert_close([replicas, [weight.full_tensor() for weight in shards]], [whole, whole], rtol=1e-4, atol=1e-5)
    dist.destroy_process_group()


main()
