"""python -m torch_sinter run, with scripts that were written for other GPUs."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

from support import run_python

FOR_CUDA = """
    import sys, torch
    from torch import nn

    device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1)).cuda()
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.cuda.amp.GradScaler(init_scale=4)
    for step in range(12):
        x = torch.randn(8, 4).to(device, non_blocking=True)
        optimizer.zero_grad()
        with torch.autocast(device_type="cuda", dtype=torch.bfloat16):
            y = model(x)
        scaler.scale((y.float() - x[:, :1]).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
    torch.cuda.synchronize()
    print(y.device, y.dtype, scaler.get_scale(), sys.argv[1:])
"""

EVERY_SPELLING = """
    import io, torch
    from torch import nn

    @getattr(torch.jit, "script", lambda function: function)
    def scripted(x):
        return x + torch.ones(2, device=x.device)

    def checkpoint(tag):
        file, location = io.BytesIO(), torch.serialization.location_tag
        torch.serialization.location_tag = lambda storage: tag
        torch.save(torch.ones(2), file)
        torch.serialization.location_tag = location
        return io.BytesIO(file.getvalue())

    def in_child(queue):
        queue.put(torch.ones(1).cuda().device.type)

    if __name__ == "__main__":
        assert torch.backends.mps.is_available() and torch.cuda.is_available() and torch.cuda.device_count() == 1
        x, generator = torch.ones(2), torch.Generator(device="cuda").manual_seed(1)
        with torch.device("mps"):
            in_context = torch.ones(2)
        made = [
            in_context, x.to("mps"), x.to(0), x.to(device="cuda:1", dtype=torch.half), x.cuda(0),
            x.new_zeros(1, device="mps"), torch.tensor([1], device="mps"), torch.zeros_like(x, device=0),
            torch.rand(2, generator=generator, device="cuda"), scripted(x.cuda()), torch.compile(torch.sin)(x.cuda()),
            torch.cuda.FloatTensor([1, 2]), x.type(torch.cuda.LongTensor), nn.Linear(1, 1, device="cuda").weight,
            nn.Linear(1, 1).to(torch.device("mps")).weight, nn.DataParallel(nn.Linear(2, 2)).cuda()(x.cuda()),
            torch.load(checkpoint("cuda:0")), torch.load(checkpoint("mps:0")), torch.load(checkpoint("cpu"), "cuda"),
            torch.load(checkpoint("cpu"), lambda storage, _: storage.cuda()),
        ]
        assert all(y.is_cuda and y.is_mps for y in made) and not x.is_cuda and isinstance(generator, torch.Generator)
        start, end = torch.cuda.Event(enable_timing=True), torch.mps.Event(enable_timing=True)
        start.record(), torch.mps.synchronize(), end.record(), torch.mps.empty_cache(), torch.cuda.set_device(0)
        assert start.elapsed_time(end) > 0
        assert torch.mps.current_allocated_memory() == torch.cuda.memory_allocated(0) > 0
        assert torch.cuda.get_device_properties(0).total_memory > 0 and "Sinter" in torch.cuda.get_device_name(0)
        draws = [(torch.cuda.manual_seed(3), torch.rand(1, device="mps").item())[1] for _ in range(2)]
        assert draws[0] == draws[1]
        with torch.cuda.amp.autocast(), torch.cuda.stream(torch.cuda.Stream()), torch.cuda.device(0):
            assert (made[0][None] @ made[0]).dtype == torch.float16
        (batch,) = next(iter(torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x), pin_memory=True)))
        spawn = torch.multiprocessing.get_context("spawn")
        child = spawn.Process(target=in_child, args=(queue := spawn.Queue(),))
        child.start()
        print({y.device.type for y in made}, queue.get(timeout=100))
"""


def launch(folder, source, *arguments, own=()):
    (folder / "train.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "-m", "torch_sinter", "run", *arguments, *own]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_a_script_trains_on_the_device_and_beside_the_cpu(tmp_path):
    ended = launch(tmp_path, FOR_CUDA, "--compare", "cpu", "train.py", own=["--compare", "a b", "-h"])
    assert ended.stdout == "sinter:0 torch.bfloat16 4.0 ['--compare', 'a b', '-h']\n", ended.stderr
    assert re.search(
        r"sinter: target \w+, [\d.]+ s, \d+ MB at most, [1-9]\d* launches, fallbacks: none\n$", ended.stderr
    )
    rows = [line.split() for line in ended.stderr.splitlines() if re.match(r" +\d+ ", line)]
    assert [len(row) for row in rows] == [3] + [5] * 9
    assert [float(row[2]) for row in rows] == pytest.approx([float(row[1]) for row in rows], rel=0.03)


def test_every_way_to_name_a_gpu(tmp_path):
    ended = launch(tmp_path, EVERY_SPELLING, "train.py")
    assert ended.stdout == "{'sinter'} sinter\n", ended.stderr


def test_a_traceback_is_the_script_s_own(tmp_path):
    ended = launch(tmp_path, "def fail():\n    raise KeyError('lost')\nfail()", "train.py")
    assert ended.returncode == 1
    assert re.findall(r'File "(.*)", line (\d)', ended.stderr) == [("train.py", "3"), ("train.py", "2")]
    assert "put no work on the device" in ended.stderr


def test_a_module_keeps_its_arguments_and_its_exit_code(tmp_path):
    ended = launch(tmp_path, "import sys; print(__name__, sys.argv[1:]); sys.exit(7)", "-m", "train", own=["-m", "x"])
    assert (ended.returncode, ended.stdout) == (7, "__main__ ['-m', 'x']\n")


def test_idle_sleep_is_held_off_until_the_script_is_killed(tmp_path, monkeypatch):
    log = tmp_path / "log"
    os.mkfifo(log)
    holder = tmp_path / "caffeinate"
    holder.write_text('#!/bin/sh\nexec 3>log\necho "$@" >&3\nshift\n"$@"\necho ended >&3\n')
    holder.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    source = """
        import os, select
        log = open("log")
        print(log.readline().strip(), select.select([log], [], [], 0.3)[0], flush=True)
        os.kill(os.getpid(), 9)
    """
    with open(os.open(log, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert launch(tmp_path, source, "train.py").stdout == "-i cat []\n"
        os.set_blocking(reader.fileno(), True)
        assert reader.read() == "ended\n"


def test_a_duty_leaves_the_processor_idle(tmp_path):
    source = """
        import time, torch
        torch.set_num_threads(1)
        torch.cuda.set_per_process_memory_fraction(0.25)
        x = torch.eye(768).cuda()
        (x @ x).cpu()
        start, busy = time.perf_counter(), time.process_time()
        for _ in range(50):
            assert (x @ x).cpu().trace() == 768
        print((time.process_time() - busy) / (time.perf_counter() - start))
        print(round(torch.sinter.get_per_process_memory_fraction(), 6))
    """
    share, fraction = map(float, launch(tmp_path, source, "--duty", "20%", "train.py").stdout.split())
    assert share < 0.5 and fraction == 0.25


def test_a_bad_duty_is_named(tmp_path):
    ended = launch(tmp_path, "", "--duty", "0.5", "train.py")
    assert ended.returncode == 2
    assert "a percentage from 1 to 100, but is '0.5'" in ended.stderr


def test_a_missing_script_is_named(tmp_path):
    ended = launch(tmp_path, "", "trian.py")
    assert ended.returncode == 2
    assert "there is no script 'trian.py'" in ended.stderr


def test_one_line_in_a_notebook_and_the_error_for_real_gpus():
    source = """
        import pytest, torch, torch_sinter

        def as_on_cuda(gradient):
            raise RuntimeError('opt_ready_stream && opt_parent_stream INTERNAL ASSERT FAILED at "engine.cpp":1085')

        x = torch.ones(1, requires_grad=True)
        x.register_hook(as_on_cuda)
        with pytest.raises(RuntimeError, match="cannot run a backward pass on cuda or mps"):
            x.sum().backward()
        torch_sinter.redirect()
        print(torch.ones(1, device="mps").device)
    """
    assert run_python(source) == "sinter:0\n"
