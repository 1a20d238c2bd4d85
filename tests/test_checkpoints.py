"""Checkpoints travel between devices, a resumed run repeats its bits, and no address leaves the device."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import safetensors.torch
import torch

from support import DEVICE, assert_close, run_python

TRAIN = """
import os, signal, sys, torch, torch_sinter
from torch import nn

file, last = sys.argv[1], int(sys.argv[2])
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(9, 70), nn.BatchNorm1d(70), nn.Dropout(), nn.GELU(), nn.Linear(70, 9)).to("sinter")
optimizer, first = torch.optim.AdamW(model.parameters()), 0
if os.path.exists(file):
    weights, state, random, first = torch.load(file)
    model.load_state_dict(weights), optimizer.load_state_dict(state), torch.sinter.set_rng_state(random)
for step in range(first, 12):
    if step == last:
        os.kill(os.getpid(), signal.SIGKILL)
    x = torch.randn(300, 9, device="sinter")
    optimizer.zero_grad()
    (model(x) - x).square().mean().backward()
    optimizer.step()
    if step == 4 and last < 12:
        torch.save((model.state_dict(), optimizer.state_dict(), torch.sinter.get_rng_state(), step + 1), file)
print([x.flatten().tolist() for x in model.state_dict().values()])
"""


def test_a_run_that_is_killed_and_resumed_ends_with_the_same_bits(tmp_path):
    whole, killed, resumed = (
        subprocess.run([sys.executable, "-c", TRAIN, tmp_path / "state", last], capture_output=True, check=False)
        for last in ("12", "7", "12")
    )
    assert (whole.returncode, killed.returncode, (tmp_path / "state").exists()) == (0, -signal.SIGKILL, True)
    assert resumed.stdout == whole.stdout


def load_training(file, map_location):
    layers = torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Dropout(0.25), torch.nn.Linear(16, 1)
    model = torch.nn.Sequential(*layers).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    checkpoint = torch.load(file, map_location=map_location)
    model.load_state_dict(checkpoint["model"])
    optimizer.load_state_dict(checkpoint["optimizer"])
    torch.sinter.set_rng_state(checkpoint["rng"])
    return model, optimizer


def run_step(model, optimizer):
    x = torch.rand(32, 8, device=DEVICE)
    loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.item()


# Sinter 0.1.0 saved this checkpoint and computed the values that follow it. Never regenerate either file.
CHECKPOINT_V1 = Path(__file__).parent / "data" / "checkpoint_v1.pt"


@pytest.mark.parametrize("map_location", [None, "cpu", DEVICE])
def test_version_1_checkpoint_resumes(map_location):
    expected = json.loads(CHECKPOINT_V1.with_suffix(".json").read_text())
    model, optimizer = load_training(CHECKPOINT_V1, map_location)
    assert torch.rand(8, device=DEVICE).tolist() == expected["rand"]
    assert torch.nn.functional.dropout(torch.ones(8, device=DEVICE)).bool().tolist() == expected["dropout_mask"]
    assert [run_step(model, optimizer) for _ in range(5)] == pytest.approx(expected["losses"], rel=1e-5)
    assert_close(model[3].weight, torch.tensor(expected["last_weight"]))


def test_map_location_does_not_change_resumed_bits():
    def resume(map_location):
        model, optimizer = load_training(CHECKPOINT_V1, map_location)
        return [run_step(model, optimizer) for _ in range(20)], optimizer.state_dict()["state"]

    assert_close(resume(DEVICE), resume(None), rtol=0, atol=0)


@pytest.mark.parametrize("origin", ["cpu", "cuda:0", "mps:0"])
def test_a_checkpoint_from_another_device_loads(tmp_path, monkeypatch, origin):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: origin)
        torch.save(torch.arange(3.0), tmp_path / "x")
    loaded = torch.load(tmp_path / "x", map_location=DEVICE)
    assert (loaded.device.type, loaded.tolist()) == (DEVICE, [0, 1, 2])


def test_checkpoints_open_without_sinter(tmp_path):
    weights = {"x": torch.arange(3.0, device=DEVICE).bfloat16() * 2}
    torch.save(weights, tmp_path / "a")
    safetensors.torch.save_file(weights, tmp_path / "b")
    loaded = safetensors.torch.load_file(tmp_path / "b", device=DEVICE)
    assert loaded["x"].device.type == DEVICE
    assert_close(loaded, weights)
    source = f"""
        import safetensors.torch, torch
        print(torch.load({str(tmp_path / "a")!r}, map_location="cpu"))
        print(safetensors.torch.load_file({str(tmp_path / "b")!r}))
    """
    assert run_python(source) == "{'x': tensor([0., 2., 4.], dtype=torch.bfloat16)}\n" * 2


def test_no_address_is_handed_out():
    x = torch.ones(2, device=DEVICE)
    for export in (numpy.from_dlpack, torch.from_dlpack, torch.to_dlpack, torch.utils.dlpack.to_dlpack):
        with pytest.raises(BufferError, match=r"\.cpu\(\)"):
            export(x)
    for export in (numpy.asarray, torch.Tensor.numpy):
        with pytest.raises(TypeError, match=r"\.cpu\(\)"):
            export(x)
    assert not hasattr(x, "__cuda_array_interface__")
    assert x.numpy(force=True).tolist() == numpy.from_dlpack(x.cpu()).tolist() == [1, 1]
    assert torch.from_dlpack(numpy.ones(2), device=DEVICE).device.type == DEVICE
