#!/usr/bin/env python3
"""Trains a small GPT on Python's own documentation, a character at a time, and compares the speed with PyTorch's."""

import argparse
import statistics
import time
from collections.abc import Iterator
from itertools import islice
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm

import torch_sinter

CONTEXT, WIDTH, HEADS, LAYERS, BATCH = 64, 128, 4, 4, 12
TIMED_CPU_STEPS = 30


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.to_qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.project = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (part.unflatten(2, (HEADS, -1)).transpose(1, 2) for part in self.to_qkv(x).chunk(3, dim=2))
        x = x + self.project(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Gpt(nn.Module):
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, WIDTH)
        nn.init.normal_(self.embed.weight, std=0.1)
        self.positions = nn.Parameter(0.1 * torch.randn(CONTEXT, WIDTH))
        self.body = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, vocabulary))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.body(self.embed(tokens) + self.positions)


def train(model: Gpt, tokens: Tensor, steps: int, device: str) -> Iterator[tuple[float, float]]:
    """An ordinary training loop. Yields each step's loss and seconds."""
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 30, 1 - step / steps))
    windows = tokens.unfold(0, CONTEXT + 1, 1)
    for _ in range(steps):
        start = time.perf_counter()
        batch = windows[torch.randint(len(windows), (BATCH,))].to(device)
        loss = F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        yield loss.item(), time.perf_counter() - start


@torch.no_grad()
def sample(model: Gpt, prompt: list[int], length: int) -> list[int]:
    tokens = list(prompt)
    for _ in range(length):
        logits = model(torch.tensor([tokens[-CONTEXT:]], device="sinter"))[0, -1].cpu()
        tokens.append(int(torch.multinomial((logits / 0.6).softmax(0), 1)))
    return tokens[len(prompt) :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error("--steps must be at least 1")

    text = " ".join(" ".join(topics.values()).split())
    alphabet = sorted(set(text))
    codes = {character: code for code, character in enumerate(alphabet)}
    tokens = torch.tensor([codes[character] for character in text])
    torch.manual_seed(0)
    model = Gpt(len(alphabet))
    weights = sum(parameter.numel() for parameter in model.parameters())
    print(f"A GPT of {weights:,} weights, {len(text):,} characters, {torch_sinter.module.get_device_name()}")
    print("The first steps compile kernels, unless they are cached from an earlier run.")

    history = []
    for loss, seconds in (bar := tqdm(train(model, tokens, steps, "sinter"), total=steps, unit="step")):
        history.append((loss, seconds))
        bar.set_postfix_str(f"loss {loss:.2f}", refresh=False)
    written = "".join(alphabet[code] for code in sample(model, tokens[:CONTEXT].tolist(), 300))

    ours = statistics.median(seconds for _, seconds in history)
    on_cpu = islice(train(Gpt(len(alphabet)), tokens, steps, "cpu"), TIMED_CPU_STEPS)
    theirs = statistics.median(seconds for _, seconds in on_cpu)
    print(f"\nLoss:   {history[0][0]:.2f} at first, {statistics.mean(loss for loss, _ in history[-20:]):.2f} at last")
    print(f"Sample: {written}")
    print(f"Speed:  {1e3 * ours:.1f} ms a step, {1e3 * theirs:.1f} ms on PyTorch's CPU: {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
