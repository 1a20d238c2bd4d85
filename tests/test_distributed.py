"""Two ranks on loopback. ranks.py has their program."""

import os
import signal
import socket
import subprocess
import sys

from stand_ins import TESTS, run

TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
]


def test_collectives_ddp_and_fsdp_match_one_process():
    run([*TORCHRUN, TESTS / "ranks.py", "train"], {})


def test_a_killed_rank_makes_the_other_raise():
    with socket.create_server(("127.0.0.1", 0)) as free:
        world = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    command = [sys.executable, TESTS / "ranks.py", "killed", "gloo"]
    ranks = [subprocess.Popen(command, env=os.environ | world | {"RANK": rank}) for rank in "01"]
    assert [rank.wait(120) for rank in ranks] == [0, -signal.SIGKILL]


FOR_NCCL = """
import os, accelerate, torch, torch.distributed as dist
from torch import nn

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", device_id=torch.device(f"cuda:{rank}"))
by_hand = nn.parallel.DistributedDataParallel(nn.Linear(1, 1).to(rank), device_ids=[rank])
for model in (by_hand, accelerate.Accelerator().prepare(nn.Linear(1, 1))):
    model(torch.full((1,), 2.0 * rank, device=f"cuda:{rank}")).backward()
    gradient = model.module.weight.grad
    assert (gradient.device.type, gradient.item()) == ("sinter", 1)
dist.destroy_process_group()
"""


def test_a_script_for_nccl_and_accelerate_under_the_launcher(tmp_path):
    (tmp_path / "train.py").write_text(FOR_NCCL)
    printed = run([*TORCHRUN, "-m", "torch_sinter", "run", tmp_path / "train.py"], {})
    assert printed.count("fallbacks: none") == 2
