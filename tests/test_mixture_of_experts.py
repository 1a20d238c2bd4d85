"""Tiny mixture-of-experts models of transformers train with the CPU's losses."""

import copy

import pytest
import torch
import transformers

from support import DEVICE, counting

COMMON_OPTIONS = {
    "vocab_size": 40,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "num_experts_per_tok": 2,
    "output_router_logits": True,
    "initializer_range": 0.2,
}
MODEL_OPTIONS = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 16},
    "gpt_oss": {"num_local_experts": 4, "sliding_window": 4},
    "qwen3_next": {
        "num_experts": 4,
        "moe_intermediate_size": 16,
        "shared_expert_intermediate_size": 16,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
    },
}


def train(model, token_ids):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    losses = []
    for _ in range(3):
        loss = model(input_ids=token_ids, labels=token_ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("model_type", MODEL_OPTIONS)
def test_training_matches_cpu(model_type):
    config = transformers.AutoConfig.for_model(model_type, **COMMON_OPTIONS, **MODEL_OPTIONS[model_type])
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="grouped_mm")
    token_ids = torch.randint(40, (2, 12))
    with counting() as counts:
        actual = train(copy.deepcopy(model).to(DEVICE), token_ids.to(DEVICE))
    # The gated delta rule of Qwen3-Next solves triangular systems.
    assert set(counts["fallbacks"]) <= {"aten::linalg_solve_triangular"}
    expected = train(model, token_ids)
    assert expected[-1] < 0.9 * expected[0]
    assert actual == pytest.approx(expected, rel=1e-4)
