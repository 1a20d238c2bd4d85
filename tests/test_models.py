"""Small models of the usual kinds take the steps that they take on the CPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

from support import DEVICE, assert_close, no_fallback

TEXT = {"vocab_size": 40, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


class WordLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.head = nn.Embedding(40, 12), nn.LSTM(12, 12), nn.Linear(12, 40)

    def forward(self, input_ids, labels):
        return (F.cross_entropy(self.head(self.lstm(self.embed(input_ids))[0]).flatten(0, 1), labels.flatten()),)


def bert():
    config = transformers.BertConfig(**TEXT, intermediate_size=48, max_position_embeddings=16)
    mask = torch.arange(9) < torch.tensor([[9], [5], [7]])
    batch = {"input_ids": torch.randint(40, (3, 9)), "attention_mask": mask.long(), "labels": torch.tensor([0, 1, 1])}
    return transformers.BertForSequenceClassification(config).eval(), batch


def gpt():
    config = transformers.GPT2Config(**TEXT, n_positions=16, bos_token_id=0, eos_token_id=0, use_cache=False)
    return transformers.GPT2LMHeadModel(config).eval(), dict.fromkeys(
        ("input_ids", "labels"), torch.randint(40, (3, 9))
    )


def resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 12], depths=[1, 1], layer_type="basic")
    batch = {"pixel_values": torch.randn(4, 3, 16, 16), "labels": torch.tensor([0, 1, 1, 0])}
    return transformers.ResNetForImageClassification(config), batch


def lstm():
    return WordLstm(), dict.fromkeys(("input_ids", "labels"), torch.randint(40, (5, 3)))


def train(model, batch, device, autocast=False):
    model = copy.deepcopy(model).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    losses = []
    for _ in range(4):
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            loss = model(**{name: tensor.to(device) for name, tensor in batch.items()})[0]
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses), model.state_dict()


@pytest.mark.parametrize("make", [bert, gpt, resnet, lstm])
def test_four_steps(make):
    model, batch = make()
    with no_fallback():
        ours = train(model, batch, DEVICE)
    assert_close(ours, train(model, batch, "cpu"), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("make", [bert, gpt, resnet, lstm])
def test_four_steps_in_bfloat16(make):
    """They may stray from float32's steps twice as far as the CPU's own do in bfloat16, and by 1% more."""
    model, batch = make()

    def moves(device, autocast):
        losses, state = train(model, batch, device, autocast)
        return losses, torch.cat([(state[name].cpu() - start).flatten() for name, start in model.named_parameters()])

    with no_fallback():
        ours = moves(DEVICE, True)
    with torch.backends.mkldnn.flags(enabled=False):  # its LSTM has no bfloat16 on many processors
        theirs = moves("cpu", True)
    for found, peer, exact in zip(ours, theirs, moves("cpu", False), strict=True):
        assert (found - exact).norm() < 2 * (peer - exact).norm() + 0.01 * exact.norm()
