"""A caught error costs its own training step and nothing else, wherever it is detected."""

import contextlib
import gc
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

from support import DEVICE, assert_close, budget, hide_from_host

# upload: the host knows the label. forward: the device computes it. update: it is met after the backward pass, so the
# optimizer's step is recorded and then dropped.
FAULTS = ["upload", "forward", "update"]


def make_model(device):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3)).to(device)


def run_backward(model, fault, scale_loss=lambda loss: loss):
    """Runs a random batch, which has the given fault unless that is None."""
    device = next(model.parameters()).device
    x, labels = torch.randn(8, 6).to(device), torch.randint(3, (8,)).to(device)
    if fault in ("upload", "forward"):
        labels[5] = 3
    if fault == "memory" and device.type == "cpu":
        raise torch.OutOfMemoryError
    if fault == "memory":
        x, labels = x.repeat(100_000, 1), labels.repeat(100_000)
    loss = F.cross_entropy(model(x), hide_from_host(labels) if fault == "forward" else labels)
    scale_loss(loss).backward()
    if fault == "update":
        x[hide_from_host(labels + 8)]
    return loss.detach()


@contextlib.contextmanager
def limit_memory():
    gc.collect()
    torch.sinter.synchronize()
    with budget(torch.sinter.memory_allocated() + 2**25):
        yield


def train(run_step, fault, failing_step=2):
    """Calls `run_step(fault or None)` six times, and asserts that only `failing_step` raises."""
    failed_steps = []
    for step in range(6):
        try:
            run_step(fault if step == failing_step else None)
        except (IndexError, torch.OutOfMemoryError):
            failed_steps.append(step)
    assert failed_steps == [failing_step]


class ScaledAdamW(torch.optim.AdamW):
    def step(self):
        self.param_groups[0]["lr"] *= 0.9
        super().step()


class FunctionalMomentum(torch.optim.Optimizer):
    """Counts in Python, and replaces its tensors where PyTorch's optimizers write in place."""

    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.step_sizes = []

    @torch.no_grad()
    def step(self):
        self.step_sizes.append(0.1 / (1 + len(self.step_sizes)))
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state["count"] = state.get("count", 0) + 1
            state["momentum"] = state.get("momentum", 0) * 0.9 + parameter.grad
            parameter.data = parameter - self.step_sizes[-1] * state["momentum"] / state["count"]


OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, 0.05, momentum=0.9, dampening=0.1),
    "adamw": lambda parameters: torch.optim.AdamW(parameters, 0.01),
    "fused adamw": lambda parameters: torch.optim.AdamW(parameters, 0.01, fused=True),
    "nadam": lambda parameters: torch.optim.NAdam(parameters, 0.01),
    "adagrad": lambda parameters: torch.optim.Adagrad(parameters, 0.01, lr_decay=0.1),
    "adafactor": lambda parameters: torch.optim.Adafactor(parameters, 0.01),
    "subclass": lambda parameters: ScaledAdamW(parameters, 0.01),
    "out of place": FunctionalMomentum,
}


@pytest.mark.parametrize("failing_step", [0, 2])
@pytest.mark.parametrize("fault", [*FAULTS, "memory"])
@pytest.mark.parametrize("make_optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_optimizer_continues_as_if_step_was_skipped(make_optimizer, fault, failing_step):
    def run(device):
        model = make_model(device)
        optimizer = make_optimizer(model.parameters())

        def run_step(fault):
            optimizer.zero_grad()
            loss = run_backward(model, fault)
            optimizer.step()
            loss.item()

        train(run_step, fault, failing_step)
        return model.state_dict(), optimizer.state_dict()["state"]

    with limit_memory():
        assert_close(run(DEVICE), run("cpu"))


@pytest.mark.parametrize("fault", [*FAULTS, "memory"])
@pytest.mark.parametrize("clips", [False, True])
@pytest.mark.parametrize("name", ["sgd", "adamw", "fused adamw"])
def test_grad_scaler_continues_as_if_step_was_skipped(name, clips, fault):
    def run(device):
        model = make_model(device)
        optimizer = OPTIMIZERS[name](model.parameters())
        scaler = torch.amp.GradScaler(device, growth_interval=2)

        def run_step(fault):
            optimizer.zero_grad()
            loss = run_backward(model, fault, scaler.scale)
            if clips:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 0.1).item()
            scaler.step(optimizer)
            scaler.update()
            loss.item()

        train(run_step, fault)
        return model.state_dict(), scaler.state_dict()

    with limit_memory():
        assert_close(run(DEVICE), run("cpu"))


@pytest.mark.parametrize("fault", ["upload", "forward", "memory"])
def test_out_of_place_state_survives_without_reads(fault):
    def run(device):
        model = make_model(device)
        state = {"average": model[0].weight.detach().clone(), "total": torch.zeros((), device=device)}

        def run_step(fault):
            model.zero_grad()
            loss = run_backward(model, fault)
            for parameter in model.parameters():
                parameter.data = parameter.data - 0.1 * parameter.grad
            state["average"] = 0.9 * state["average"] + 0.1 * model[0].weight.detach()
            state["total"] = state["total"] + loss

        train(run_step, fault)
        return model.state_dict(), state

    with limit_memory():
        assert_close(run(DEVICE), run("cpu"))


def test_scheduler_change_after_dropped_step_is_kept():
    model = make_model(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 1.0)
    run_backward(model, "update")
    optimizer.step()
    optimizer.param_groups[0]["lr"] = 0.5
    with pytest.raises(IndexError):
        optimizer.state_dict()
    assert (optimizer.param_groups[0]["lr"], optimizer.state_dict()["state"]) == (0.5, {})


def test_step_after_failed_backward_changes_nothing():
    model = make_model(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    with pytest.raises(IndexError):
        run_backward(model, "forward")
    optimizer.step()
    assert_close(model.state_dict(), make_model("cpu").state_dict(), rtol=0, atol=0)


def make_poisoned_tensor():
    poisoned = torch.ones(2).to(DEVICE)[hide_from_host(torch.tensor([2, 0]).to(DEVICE))]
    with pytest.raises(IndexError):
        torch.sinter.synchronize()
    return poisoned


def test_poisoned_accumulator_raises_only_when_used_and_message_is_bounded():
    total, weight, messages = make_poisoned_tensor(), torch.zeros(2).to(DEVICE), set()
    for step in range(1, 5):
        total = total + 1
        weight += 1
        assert weight.tolist() == [step, step]
        with pytest.raises(RuntimeError, match="never computed") as caught:
            total.cpu()
        messages.add(str(caught.value))
    assert len(messages) == 1
    weight += total * 2
    with pytest.raises(RuntimeError, match="never computed"):
        torch.sinter.synchronize()
    assert weight.tolist() == [4, 4]


def test_error_counts_later_dropped_steps():
    weight = torch.ones(2**22).to(DEVICE).requires_grad_()
    optimizer = torch.optim.SGD([weight], 0.1)
    with limit_memory():
        too_large = torch.ones(2**26, device=DEVICE)
        for _ in range(3):
            weight.square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        with pytest.raises(torch.OutOfMemoryError, match="weight updates of 2 later steps"):
            too_large[0].item()
    assert weight.detach().eq(1).all()


def test_known_error_stops_a_loop_that_reads_nothing():
    model = make_model(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    completed_count = 0
    with pytest.raises(IndexError):
        for step in range(100):
            run_backward(model, "update" if step == 5 else None)
            optimizer.step()
            completed_count += 1
    assert completed_count == 6


def save_pretrained(weights, directory):
    from transformers import GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(vocab_size=4, n_positions=2, n_embd=2, n_layer=0, n_head=1, n_inner=len(weights)))
    model.ln_f.bias = nn.Parameter(weights["x"])
    model.save_pretrained(directory)


SAVERS = {
    "torch.save": lambda weights, directory: torch.save(weights, directory / "last.pt"),
    "safetensors": lambda weights, directory: safetensors.torch.save_file(weights, directory / "last.safetensors"),
    "save_pretrained": save_pretrained,
}


@pytest.mark.parametrize("is_pending", [True, False], ids=["pending error", "poisoned tensor"])
@pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)
def test_failed_save_leaves_files_untouched(save, is_pending, tmp_path):
    def read_files():
        return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in tmp_path.iterdir()}

    x = torch.ones(2).to(DEVICE)
    save({"x": x}, tmp_path)
    expected = read_files()
    weights = {"x": x[hide_from_host(torch.tensor([2, 0]).to(DEVICE))] if is_pending else make_poisoned_tensor()}
    with pytest.raises((IndexError, RuntimeError), match="index 2 is out of range"):
        save(weights, tmp_path)
    assert read_files() == expected
    save({"x": x * 2}, tmp_path)
    assert read_files() != expected


@pytest.mark.parametrize(("index", "exit_status"), [(1, 0), (2, 1)])
def test_unraised_error_is_reported_at_exit(index, exit_status, tmp_path):
    source = f"""if True:
        import torch, torch_sinter
        log = open({str(tmp_path / "log")!r}, "w")
        log.write("never closed")
        torch.ones(2, device="sinter")[torch.full((1,), {index}.0, device="sinter").long()]
    """
    finished = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=False)
    assert (finished.returncode, "index 2 is out of range" in finished.stderr) == (exit_status, bool(exit_status))
    assert (tmp_path / "log").read_text() == "never closed"
