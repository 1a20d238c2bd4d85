"""A small language model, for tests that train in a process of their own."""

import torch
import torch.nn.functional as F
from torch import nn

import torch_sinter  # noqa: F401
from support import DEVICE

VOCABULARY, WIDTH = 512, 128


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 512), nn.GELU(), nn.Linear(512, WIDTH))

    def forward(self, x):
        return x + self.branch(x)


def language_model(layers=8):
    """Each layer has half a MiB of weights."""
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Embedding(VOCABULARY, WIDTH), *(Layer() for _ in range(layers)), nn.Linear(WIDTH, VOCABULARY)
    )


class Training:
    def __init__(self, layers=8, model=None):
        self.model = model or language_model(layers).to(DEVICE)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-3)

    def step(self, batch=32, shift=0):
        tokens = torch.arange(batch) * 7 % VOCABULARY
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(tokens.to(DEVICE)), (tokens.flip(0) + shift).to(DEVICE))
        loss.backward()
        self.optimizer.step()
        return loss

    def losses(self, steps=4, batch=32):
        return [self.step(batch).item() for _ in range(steps)]

    def state(self):
        """The weights and their moments, on the CPU."""
        moments = [x for state in self.optimizer.state.values() for x in state.values() if x.device.type == DEVICE]
        return [x.detach().cpu() for x in [*self.model.parameters(), *moments]]


@torch.no_grad()
def generate(model, count=6):
    tokens = [torch.tensor([1], device=DEVICE)]
    for _ in range(count):
        tokens.append(model(tokens[-1]).argmax(-1))
        tokens[-1].item()
    return torch.cat(tokens).tolist()
