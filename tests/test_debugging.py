"""Finding where a NaN comes from: SINTER_DEBUG=nan, anomaly detection and hooks."""

import pytest
import torch
from torch import nn

from support import DEVICE, assert_close, run_python

PROGRAM = """\
import torch, torch_sinter
import torch.nn.functional as F
x = torch.tensor([[0.0, -1.0], [2.0, 3.0]], device="sinter", requires_grad=True)
for step in (
    lambda: (x + 1).abs().sqrt() + x.sqrt(),
    lambda: F.normalize(x * 0, eps=0),
    lambda: (x * 1e5).half(),
    lambda: x.detach().clone().log_(),
    lambda: torch.linalg.slogdet(x * 0),
    lambda: x.abs().sqrt().sum().backward(),
    lambda: x.masked_fill(x > 2, -torch.inf).softmax(1),
    lambda: F.scaled_dot_product_attention(*[x[None, None]] * 3, attn_mask=x > 1).sum().backward(),
):
    try:
        step()
        print("fine")
    except RuntimeError as error:
        print(str(error).split(". ")[0])
"""


def test_the_first_op_to_make_a_nan_is_named_with_its_line():
    assert run_python(PROGRAM, SINTER_DEBUG="nan").splitlines() == [
        "sinter: sqrt made a NaN at <string>:5",
        "sinter: div made a NaN at <string>:6",
        "sinter: copy made an infinity at <string>:7",
        "sinter: log made a NaN at <string>:8",
        "sinter: aten::_linalg_slogdet made an infinity at <string>:9",
        "sinter: div made an infinity in SqrtBackward0 at <string>:10",
        "fine",
        "fine",
    ]


def test_anomaly_detection():
    x = torch.zeros(3, device=DEVICE, requires_grad=True)
    with (
        pytest.warns(UserWarning, match="Anomaly Detection|x.sqrt"),
        torch.autograd.detect_anomaly(),
        pytest.raises(RuntimeError, match="SqrtBackward0' returned nan"),
    ):
        (x.sqrt() * 0).sum().backward()


def test_hooks_see_values_and_change_them():
    def run(device):
        torch.manual_seed(0)
        model, seen = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).to(device), []
        model[1].register_forward_hook(lambda _, __, y: seen.append(y.tolist()) or y * 2)
        model[2].register_full_backward_hook(lambda _, inputs, __: seen.append(inputs[0].tolist()) or (-inputs[0],))
        model[0].weight.register_hook(lambda gradient: gradient.clamp(-0.1, 0.1))
        model[0].bias.register_post_accumulate_grad_hook(lambda bias: seen.append(bias.grad.tolist()))
        with torch.autograd.graph.saved_tensors_hooks(lambda x: x.cpu(), lambda x: x.to(device)):
            model(torch.ones(2, 3).to(device)).sum().backward()
        return [torch.tensor(x) for x in seen], [weight.grad for weight in model.parameters()]

    assert_close(run(DEVICE), run("cpu"))
