"""A GPU and the processor in one memory: small plans and float64 run on the processor, and nothing is copied."""

import ast

import pytest

from stand_ins import lavapipe, metal
from support import run_python

# Lavapipe has no float64 at this subgroup size.
ENVIRONMENTS = {"vulkan": lambda: lavapipe(16), "metal": metal}

STEPS = """
    import os, torch, torch_sinter
    from support import counting
    os.dup2(1, 2)
    torch.use_deterministic_algorithms({deterministic})
    weight, large = torch.randn(16), torch.randn({elements} // 16, 16)
    ours, data = weight.to("sinter"), large.to("sinter")

    def tiny(w, x):
        w -= 0.01 * (x[:4] * w).mean(0)

    def huge(w, x):
        w -= 0.01 * (x * w).tanh().mean(0)

    def precise(w, x):
        w += ((x * w).tanh().mean(0).double() + 2**30 - 2**30).float()

    for step in (tiny, huge, precise, tiny, precise):
        with counting() as moved:
            step(ours, data)
        step(weight, large)
        assert moved["bytes_copied"] == 0 and not moved["fallbacks"]
        print(sorted(moved["launches_by_target"]))
    torch.testing.assert_close(ours.cpu(), weight, rtol=1e-4, atol=1e-5)
"""


def places(target, setting, state, elements=1024, deterministic=False):
    environment = ENVIRONMENTS[target]() | {"SINTER_TARGET": setting, "XDG_STATE_HOME": str(state)}
    lines = run_python(STEPS.format(elements=elements, deterministic=deterministic), **environment).splitlines()
    assert [i for i, line in enumerate(lines) if "has no float64" in line] == [2]
    return [ast.literal_eval(line) for line in lines if "has no float64" not in line]


@pytest.mark.parametrize("target", ENVIRONMENTS)
def test_plans_are_placed_by_the_stored_crossover(target, tmp_path):
    places(target, f"{target},cpu", tmp_path)
    (stored,) = (tmp_path / "sinter").iterdir()
    round_trip, launch, flop, byte = map(float, stored.read_text().split())
    assert min(round_trip, flop, byte) > 0
    assert launch >= 0

    # What a stand-in measures says nothing, so these are a laptop's.
    stored.write_text("1e-4 2e-6 2e-11 5e-11\n")
    both = ["cpu", target]
    assert places(target, f"{target},cpu", tmp_path, 2**20) == [["cpu"], [target], both, ["cpu"], both]
    assert stored.read_text() == "1e-4 2e-6 2e-11 5e-11\n"


@pytest.mark.parametrize(("setting", "deterministic"), [("metal", False), ("", True)])
def test_a_named_target_and_deterministic_mode_move_only_float64(setting, deterministic, tmp_path):
    found = places("metal", setting, tmp_path, deterministic=deterministic)
    assert found[:2] == [["metal"], ["metal"]]
    assert "cpu" in found[2]
    assert list(tmp_path.iterdir()) == []


def test_elementwise_bits_are_the_same_on_both():
    source = """
        import torch, torch_sinter
        x = torch.linspace(0.1, 30, 50).to("sinter")
        print(torch.stack([x.sin(), x.log1p(), x**1.7, x.rsqrt(), x.erf()]).tolist())
        print(torch.sinter.stats()["launches_by_target"].keys())
    """
    on_gpu, on_cpu = (run_python(source, **metal() | {"SINTER_TARGET": name}).splitlines() for name in ("metal", ""))
    assert on_gpu[0] == on_cpu[0]
    assert "cpu" in on_cpu[1]
