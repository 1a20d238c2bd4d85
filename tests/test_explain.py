"""torch.sinter.explain, torch.profiler and torch.compile."""

import copy
import inspect
import json

import pytest
import torch
from torch import nn

from support import DEVICE, assert_close, counting

pytestmark = pytest.mark.filterwarnings("ignore:sinter")


def here(offset=0):
    return f"at {__file__}:{inspect.currentframe().f_back.f_lineno + offset}"


def test_kernels_reads_and_fallbacks_are_listed_in_order(tmp_path):
    x = torch.randn(64, 64).to(DEVICE)
    earlier = x.cos()
    with torch.sinter.explain() as explanation:
        y = (x @ x).relu() * 2
        y.tolist()
        y.tolist()
        torch.linalg.qr(y)
        last = earlier.exp().sum(1)
    product, total = explanation.kernels
    assert (product.builder, product.ops, product.flops) == ("matmul", "matmul, relu, mul", 2 * 64**3)
    assert (total.ops, total.bytes) == ("exp, sum", (64 * 64 + 64) * 4)
    assert [read.place for read in explanation.reads] == [here(-7)]
    assert [str(fallback) for fallback in explanation.fallbacks] == [f"fallback aten::linalg_qr {here(-6)}"]
    assert [type(event).__name__ for event in explanation.events] == ["Interruption", "Kernel"] * 2
    assert_close(last, x.cpu().cos().exp().sum(1))

    lines = str(explanation).splitlines()
    assert lines[2].split()[:2] == ["1", "matmul"]
    assert lines[-1].endswith("reads: 1; fallbacks: 1")
    explanation.save(tmp_path / "step.html")
    assert "matmul, relu, mul" in (tmp_path / "step.html").read_text()


def test_a_file_s_name_stays_text():
    with torch.sinter.explain() as explanation:
        eval(compile("torch.ones(1, device=DEVICE).item()", "<script>é", "eval"))
    assert "&lt;script&gt;é:1" in explanation._repr_html_()


def test_an_error_ends_the_explanation():
    with pytest.raises(RuntimeError, match="already"), torch.sinter.explain(), torch.sinter.explain():
        pass
    with torch.sinter.explain() as explanation:
        pass
    assert explanation.events == []


def test_kernels_appear_in_the_profiler(tmp_path):
    x = torch.randn(64, 64).to(DEVICE)
    with torch.profiler.profile() as profile:
        (x @ x).tanh().cpu()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["dur"] > 0 for event in events if event.get("name") == "sinter::matmul(matmul, tanh)"] == [True]


@pytest.mark.parametrize("options", [{}, {"mode": "reduce-overhead", "fullgraph": True}], ids=str)
def test_a_compiled_model_records_what_a_plain_one_does(options):
    plain = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 1))
    compiled, in_place = torch.compile(copy.deepcopy(plain), **options), copy.deepcopy(plain)
    in_place.compile(**options)
    x, seen = torch.randn(3, 4).to(DEVICE), []
    for model in (plain, compiled, in_place):
        model.to(DEVICE)
        with counting() as moved:
            model(x).sum().backward()
        seen.append((moved["ops"], [weight.grad for weight in model.parameters()]))
    assert_close(seen[1:], [seen[0]] * 2)
    assert next(iter(compiled.state_dict())) == "_orig_mod.0.weight"


def test_a_compiled_function_that_finds_the_device_by_itself():
    weight = torch.randn(3).to(DEVICE).requires_grad_()

    @torch.compile
    def loss(scale):
        return (weight * scale).square().sum()

    loss(2).backward()
    assert_close(weight.grad, 8 * weight)
