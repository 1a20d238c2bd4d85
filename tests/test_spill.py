"""Models that are larger than the budget. Each test has a process of its own, since settings are read once."""

import ast
import os
import re
import sys
from pathlib import Path

import pytest
import torch

from small_training import Training, generate, language_model
from stand_ins import harness, lavapipe, metal
from support import DEVICE, outputs_of, run_python, start_python

MIB = 2**20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def spilling(tmp_path):
    return {"SINTER_MEMORY": "3M", "SINTER_SPILL": str(tmp_path / "débordé ici")}


@pytest.mark.parametrize("environment", [dict, lavapipe, metal, harness], ids=["default", "vulkan", "metal", "cuda"])
def test_training_and_generation(environment, spilling):
    source = """
        import torch
        from small_training import Training, generate, language_model
        tokens = generate(language_model(24).to("sinter"), 3)
        once = torch.sinter.stats()["bytes_spilled"]
        print([tokens, once, Training(4).losses(3, batch=8), torch.sinter.stats()])
    """
    if environment is harness:
        del spilling["SINTER_SPILL"]
    printed, errors = outputs_of(start_python(source, **environment() | spilling))
    tokens, written_once, losses, stats = ast.literal_eval(printed)
    model = language_model(24)
    assert tokens == generate(model.to(DEVICE), 3)
    assert losses == pytest.approx(Training(4).losses(3, batch=8), rel=1e-4)
    assert stats["peak_reserved_bytes"] <= stats["budget_bytes"] == 3 * MIB
    assert 9 * MIB < written_once < 1.01 * sum(weight.nbytes for weight in model.parameters())
    assert stats["bytes_restored"] > stats["bytes_spilled"] > written_once
    (place,) = re.findall(r"does not fit in 3.0 MiB, so it spills to (.*)\. That .* \d+ GB an hour", errors)
    assert spilling.get("SINTER_SPILL", "the host's memory") in place


def test_deterministic_bits_do_not_depend_on_the_budget(spilling):
    source = """
        import torch
        from programs import digest
        from small_training import Training
        torch.use_deterministic_algorithms(True)
        training = Training(4)
        print(training.losses(3), digest([x.flatten()[:999] for x in training.state()]))
    """
    assert run_python(source, **spilling) == run_python(source)


def test_random_programs(spilling):
    source = "import soak; print(sum(soak.check(seed)['spilled'] for seed in range(90, 105)))"
    assert int(run_python(source, SINTER_SPILL=spilling["SINTER_SPILL"])) > 10


def test_failures_fallbacks_and_large_tensors(spilling):
    source = """
        import warnings, pytest, torch
        from small_training import Training
        from support import assert_close
        training = Training()
        training.losses(2)
        before = training.state()
        with pytest.raises(IndexError):
            training.step(shift=512).item()
        with pytest.raises(torch.OutOfMemoryError, match=r"The operands of \\w+ need"):
            training.step(batch=4096).item()
        assert_close(training.state(), before, rtol=0, atol=0)

        weight = training.model[0].weight.detach()
        with warnings.catch_warnings(record=True):
            assert_close(torch.linalg.svdvals(weight), torch.linalg.svdvals(weight.cpu()))
        assert training.losses(2) == pytest.approx(Training().losses(4)[2:], rel=1e-5)

        table = torch.randn(4096, 512)  # more than the budget, which kernels may read
        ours = table.to("sinter")
        assert_close([ours, ours[[5, 4000]]], [table, table[[5, 4000]]], rtol=0, atol=0)
        assert_close(ours @ ours[7], table @ table[7], rtol=1e-4, atol=1e-3)
        del training, weight, ours
        torch.sinter.synchronize()
        print(torch.sinter.stats()["spill_bytes"])
    """
    assert run_python(source, SINTER_TARGET="cpu", **spilling) == "0\n"


def test_a_full_disk_loses_nothing(spilling):
    """The file may not grow: in a forward pass, while weights are changing, and before a step has begun."""
    source = """
        import resource, pytest, torch
        from small_training import Training
        from support import assert_close
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        expected = Training().losses(3)
        torch.sinter.empty_cache()
        training = Training()
        resource.setrlimit(resource.RLIMIT_FSIZE, (7 * 2**20, unlimited[1]))
        before = training.state()
        with pytest.raises(torch.OutOfMemoryError, match="File too large"):
            training.losses(1, batch=300)
        assert_close(list(training.model.parameters()), before, rtol=0, atol=0)
        losses = training.losses(1)
        assert torch.sinter.stats()["peak_reserved_bytes"] > 3 * 2**20
        before = training.state()
        with pytest.raises(torch.OutOfMemoryError, match="spill folder .* takes no more: File too large"):
            training.losses(1)
        assert_close(training.state(), before, rtol=0, atol=0)
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        print(losses + training.losses(2) == expected)
    """
    assert run_python(source, **spilling) == "True\n"


@on_linux
def test_the_file_is_private_and_vanishes(spilling):
    source = """
        import time
        from small_training import Training
        training = Training()
        print(flush=True)
        time.sleep(1000)
    """
    with start_python(source, **spilling) as process:
        process.stdout.readline()
        files = [x.stat() for x in Path(f"/proc/{process.pid}/fd").iterdir() if "sinter-spill" in str(x.readlink())]
        process.kill()
    assert [(x.st_mode & 0o777, x.st_nlink, x.st_size > MIB) for x in files] == [(0o600, 0, True)]
    assert os.listdir(spilling["SINTER_SPILL"]) == []


def test_a_forked_child_cannot_touch_the_file(spilling):
    source = """
        import os, pytest
        from small_training import Training
        training = Training()
        losses = training.losses(1)
        if os.fork() == 0:
            with pytest.raises(RuntimeError, match="spawn"):
                training.state()
            os._exit(0)
        print(os.wait()[1], losses + training.losses(2) == Training().losses(3))
    """
    assert run_python(source, **spilling) == "0 True\n"


@on_linux
@pytest.mark.parametrize("loader", ["torch", "transformers"])
def test_loading_does_not_hold_the_file(loader, spilling, tmp_path):
    import transformers

    sizes = {"n_layer": 12, "n_embd": 512, "n_head": 4, "vocab_size": 512, "n_positions": 8}
    model = transformers.GPT2Model(transformers.GPT2Config(**sizes))
    model.save_pretrained(tmp_path) if loader == "transformers" else torch.save(
        model.state_dict(), tmp_path / "model.pt"
    )
    source = f"""
        import pathlib, resource, torch, torch_sinter, transformers
        folder, kind = pathlib.Path({str(tmp_path)!r}), transformers.GPT2Model
        torch.sinter.target()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if {loader!r} == "torch":
            weights = torch.load(folder / "model.pt", "sinter", mmap=True)
        else:
            weights = kind.from_pretrained(folder, device_map="sinter").state_dict()
        print(1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before))
        for file in folder.glob("model.*"):
            file.write_bytes(b"changed")
        print(sum(x.cpu().double().sum().item() for x in weights.values()))
    """
    growth, total = map(float, run_python(source, **spilling | {"SINTER_MEMORY": "16M"}).split())
    assert total == pytest.approx(sum(x.double().sum().item() for x in model.state_dict().values()), rel=1e-12)
    assert growth < sum(weight.nbytes for weight in model.parameters()) / 2


def test_a_mapped_tensor_keeps_what_was_written_to_it(tmp_path):
    torch.save(torch.zeros(MIB), tmp_path / "zeros.pt")
    mapped = torch.load(tmp_path / "zeros.pt", mmap=True)
    mapped[::5000] = 1
    expected = mapped.clone()
    assert torch.equal(mapped.to(DEVICE).cpu(), expected) and torch.equal(mapped, expected)
