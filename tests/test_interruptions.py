"""Signals, threads, forks and exits while the device has work."""

import concurrent.futures
import signal
import time

import pytest
import torch

from small_training import Training
from support import DEVICE, assert_close, outputs_of, run_python, start_python

# The work is a compiler that waits for a file, so it lasts until the test has seen what it wants.
STALLED = """
    import os, pathlib, signal, threading, time, pytest, torch, torch_sinter
    folder = pathlib.Path(os.environ["SINTER_CACHE"])

    def interrupt_the_compiler():
        while not (folder / "started").exists():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    threading.Thread(target=interrupt_the_compiler).start()
    weight = torch.ones(3).to("sinter")
    weight += 1
    doubled = weight * 2
"""


@pytest.fixture
def stalled(tmp_path):
    compiler = tmp_path / "slow-cc"
    script = 'touch "$SINTER_CACHE/started"\nuntil [ -e "$SINTER_CACHE/go" ]; do sleep 0.02; done\nexec cc "$@"\n'
    compiler.write_text(f"#!/bin/sh\n{script}")
    compiler.chmod(0o755)
    return {"CC": str(compiler), "SINTER_CACHE": str(tmp_path), "SINTER_TARGET": "cpu"}


@pytest.mark.parametrize("read", ["doubled.cpu()", "torch.sinter.synchronize()"])
def test_ctrl_c_ends_the_wait_and_keeps_the_work(stalled, read):
    source = f"""{STALLED}
    unrelated = torch.empty(5, device="sinter")
    with pytest.raises(KeyboardInterrupt):
        {read}
    del unrelated
    assert torch.sinter.stats()["plans_run"] == 0
    (folder / "go").touch()
    print(weight.tolist(), doubled.tolist())
    """
    assert run_python(source, **stalled) == "[2.0, 2.0, 2.0] [4.0, 4.0, 4.0]\n"


def test_a_handler_that_does_not_raise_may_use_the_device(stalled):
    source = f"""{STALLED}
    signal.signal(signal.SIGINT, lambda *_: ((folder / "go").touch(), print(weight.sum().item())))
    print(doubled.tolist())
    """
    assert run_python(source, **stalled) == "6.0\n[4.0, 4.0, 4.0]\n"


def test_ctrl_c_is_answered_long_before_a_plan_ends():
    source = """
        import signal, time, pytest, torch, torch_sinter

        def chain(x, count):
            for _ in range(count):
                x = x @ x
            return x

        x = torch.eye(2048).to("sinter")
        chain(x, 2).cpu()
        result = chain(x, 30)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        start = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            result.cpu()
        answered = time.monotonic() - start
        print(torch.equal(result.cpu(), x.cpu()), answered < (time.monotonic() - start) / 2)
    """
    assert run_python(source, SINTER_TARGET="cpu", OMP_NUM_THREADS="2") == "True True\n"


def test_a_stopped_process_carries_on(tmp_path):
    source = """
        from small_training import Training
        training = Training()
        print(flush=True)
        print(training.losses(30, batch=128))
    """
    environment = {"SINTER_MEMORY": "8M", "SINTER_SPILL": str(tmp_path)}
    process = start_python(source, **environment)
    process.stdout.readline()
    while process.poll() is None:
        for pause in (signal.SIGSTOP, signal.SIGCONT):
            process.send_signal(pause)
            time.sleep(0.011)
    assert outputs_of(process)[0].strip() == run_python(source, **environment).strip()


def test_a_fork_with_work_pending_computes_it_on_both_sides():
    source = """
        import os
        from small_training import Training
        training = Training()
        training.losses(2)
        loss = training.step()
        child = os.fork()
        if child:
            assert os.wait()[1] == 0
        print(loss.item(), [x.sum().item() for x in training.model.parameters()], flush=True)
        os._exit(0)
    """
    child, parent = run_python(source, SINTER_TARGET="cpu").splitlines()
    assert child == parent


def test_an_exit_with_work_running():
    source = """
        import torch, torch_sinter
        x = torch.eye(1024).to("sinter")
        first = x @ x
        x.copy_(first @ first @ first @ first)
        print(first[0, 0].item())
        x += 1
    """
    assert run_python(source) == "1.0\n"


def test_eight_threads_train_side_by_side():
    def train(training):
        return torch.tensor(training.losses(6))

    expected = train(Training(2))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for found in pool.map(train, [Training(2) for _ in range(8)]):
            assert_close(found, expected, rtol=1e-4, atol=0)


def test_eight_threads_share_a_tensor():
    total = torch.zeros(1000, device=DEVICE)

    def count(_):
        for step in range(200):
            total.add_(1)
            if step % 50 == 0:
                assert len(total.cpu().unique()) == 1

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(count, range(8)))
    assert total.tolist() == [1600] * 1000
