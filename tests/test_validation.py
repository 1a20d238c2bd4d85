"""Validation of GPU kernels: injected compiler faults are caught on each target, and their work moves to the CPU."""

import re

import pytest

from stand_ins import harness, lavapipe, metal
from support import run_python

# The cuda emulator has discrete memory, and the other two have unified memory. Its library also intercepts shaderc.
ENVIRONMENTS = {"metal": metal, "cuda": harness, "vulkan": lambda options: harness(options) | lavapipe()}

# Each fault is limited to the kernels that call one rounding function, which those of the self-check do not.
FAULTS = (
    "drop_stores=floor(x drop_aligned_stores=trunc(x drop_unaligned_stores=ceil(x drop_row_constant_stores=rint(x"
    " flush_subnormals"
)

PROGRAM = """
    import os, pytest, torch, torch_sinter
    from support import assert_close, budget, counting
    os.dup2(1, 2)
    torch.manual_seed(0)
    x = 4 * torch.randn(128, 129)

    def check(name, function, x=x):
        on_device = x.to("sinter")
        with counting() as delta:
            actual = function(on_device)
        assert_close(actual, function(x.clone()), rtol=0, atol=0)
        print("ran", name, "on", *sorted(delta["launches_by_target"]))

    for scale in (0.0, 0.0, 0.0, 0.0, 2.0):
        check("zeros_first", lambda x: x.floor() * scale)
    check("aligned", torch.trunc)
    for start in (0, 0, 0, 0, 1):
        check("unaligned", lambda x: x.view(-1)[start:][:16384].ceil())
    check("row_constant", lambda x: x[:, :1].expand(128, 129).round())
    check("in_place_view", lambda x: (x[1:, 3::2].floor_(), x)[1])
    check("no_vectors", torch.ceil, x[0])
    check("row_varying", torch.round)

    # A subnormal in the first launch is no reason to reject a kernel.
    with counting() as delta:
        torch.tensor([1e-40, 1.0]).to("sinter").log().cpu()
    print("ran subnormal on", *delta["launches_by_target"])

    # An index check that runs on the CPU still reports its index.
    with pytest.raises(IndexError, match="index 7"):
        torch.ones(4).to("sinter")[torch.tensor([1.5, 7.5]).to("sinter").floor().long()].cpu()

    # Validation takes nothing from a full budget, and a rejected kernel's operands may be paged.
    torch.sinter.empty_cache()
    with budget(400_000), counting() as delta:
        inputs = [(x + i).to("sinter") for i in range(8)]
        outputs = [(y.trunc(), y.abs()) for y in inputs]
        torch.sinter.synchronize()
        assert_close(outputs, [((x + i).trunc(), (x + i).abs()) for i in range(8)])
    assert delta["bytes_spilled"] > 0 and "cpu" in delta["launches_by_target"]

    # Rejected kernels lie between accepted ones, in steps that are replayed and run speculatively.
    def train(weights, x):
        for _ in range(12):
            x = (x @ weights).tanh()
            x = x - x.floor().mean(1, keepdim=True) / 64
        weights -= x.T @ x / 4096

    expected, batch = torch.randn(32, 32) / 8, torch.randn(64, 32)
    actual, device_batch = expected.to("sinter"), batch.to("sinter")
    with counting() as delta:
        for _ in range(4):
            train(expected, batch)
            train(actual, device_batch)
            torch.sinter.synchronize()
    print("ran training on", *sorted(delta["launches_by_target"]))
    assert delta["launches_ahead"] > 0
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    print("weights", actual.cpu().numpy().tobytes().hex())
"""


@pytest.mark.parametrize("target", ENVIRONMENTS)
def test_faulty_kernels_run_on_cpu(target, tmp_path):
    environment = ENVIRONMENTS[target](FAULTS) | {"SINTER_CACHE": str(tmp_path), "SINTER_SPILL": str(tmp_path)}
    cold_output = run_python(PROGRAM, **environment)
    rejected = ("zeros_first", "aligned", "unaligned", "row_constant", "in_place_view")
    accepted = ("no_vectors", "row_varying", "subnormal")
    assert {line for line in cold_output.splitlines() if line.startswith("ran ")} == {
        *(f"ran {name} on cpu" for name in rejected),
        *(f"ran {name} on {target}" for name in accepted),
        f"ran training on cpu {target}",
    }
    assert cold_output.count("kernel runs on the cpu target") == cold_output.count("was not written") >= len(rejected)
    assert cold_output.count("with unaligned buffers") == 1
    # The messages and the bits of the weights are the same with a warm cache.
    warm_output = run_python(PROGRAM, **environment)
    pattern = r"(?m)^(?:ran|weights|sinter: one) .*"
    assert re.findall(pattern, warm_output) == re.findall(pattern, cold_output)


def test_self_check_finds_dropped_row_constant_stores(tmp_path):
    environment = metal("drop_row_constant_stores") | {"SINTER_CACHE": str(tmp_path)}
    with pytest.raises(AssertionError, match="failed its self-check for row-constant stores"):
        run_python("import torch, torch_sinter; torch.sinter.target()", **environment)
