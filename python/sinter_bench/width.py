"""Workloads beyond the suite: other architectures, inference, and a loop that reads after every op."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sinter_bench.workloads import IMAGE, LM, SUITE, Batch, Workload, fixed, hf, images, text


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128)) -> None:
        super().__init__()

        def block(before: int, after: int) -> nn.Module:
            halves = [(nn.Conv2d(n, after, 3, padding=1), nn.GroupNorm(8, after), nn.SiLU()) for n in (before, after)]
            return nn.Sequential(*halves[0], *halves[1])

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in reversed(widths[:-1]))
        self.up = nn.ModuleList(block(2 * n, n) for n in reversed(widths[:-1]))
        self.head = nn.Conv2d(widths[0], 3, 1)

    def forward(self, pixel_values: Tensor, labels: Tensor) -> Tensor:
        levels: list[Tensor] = []
        for down in self.down:
            levels.append(down(F.max_pool2d(levels[-1], 2) if levels else pixel_values))
        x = levels.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([grow(x), levels.pop()], 1))
        return F.mse_loss(self.head(x), pixel_values)


class CharGru(nn.Module):
    def __init__(self, vocab: int = 100, width: int = 256) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab, width)
        self.gru = nn.GRU(width, width, 2, batch_first=True)
        self.head = nn.Linear(width, vocab)

    def forward(self, input_ids: Tensor, labels: Tensor) -> Tensor:
        logits = self.head(self.gru(self.embed(input_ids[:, :-1]))[0])
        return F.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten())


class GraphNetwork(nn.Module):
    """Each layer adds a node's own features to the mean of its neighbours'."""

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.own, self.others = (nn.ModuleList(nn.Linear(width, width) for _ in range(3)) for _ in range(2))
        self.head = nn.Linear(width, 10)

    def forward(self, x: Tensor, edges: Tensor, labels: Tensor) -> Tensor:
        source, target = edges
        degree = x.new_zeros(len(x)).index_add_(0, target, x.new_ones(len(target))).clamp(min=1)
        for own, others in zip(self.own, self.others, strict=True):
            mean = torch.zeros_like(x).index_add_(0, target, x[source]) / degree[:, None]
            x = F.dropout(F.relu(own(x) + others(mean)), 0.2, self.training)
        return F.cross_entropy(self.head(x), labels)


class Adapter(nn.Module):
    def __init__(self, base: nn.Linear, rank: int = 8) -> None:
        super().__init__()
        self.base = base
        self.down, self.up = nn.Linear(base.in_features, rank, False), nn.Linear(rank, base.out_features, False)

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + self.up(self.down(F.dropout(x, 0.05, self.training))) * 2


def with_adapters(model: nn.Module) -> nn.Module:
    for module in list(model.requires_grad_(False).modules()):
        for name in ("q_proj", "v_proj"):
            if hasattr(module, name):
                setattr(module, name, Adapter(getattr(module, name)))
    return model


class Generation(nn.Module):
    def __init__(self, model: Any, tokens: int = 16) -> None:
        super().__init__()
        self.model = model
        self.options = {"min_new_tokens": tokens, "max_new_tokens": tokens, "do_sample": False, "pad_token_id": 0}

    def forward(self, input_ids: Tensor, labels: Tensor) -> Tensor:
        mask = torch.ones_like(input_ids)
        return self.model.generate(input_ids, attention_mask=mask, **self.options).float().mean()


class Reader(nn.Module):
    """A hundred tiny ops, each of which waits for the value of the one before."""

    def __init__(self) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.ones(()))

    def forward(self) -> Tensor:
        x = self.start.detach()
        for _ in range(100):
            x = x * 0.5 if x.item() > 2 else x + 1
        return x


def graph(nodes: int, edges: int) -> Batch:
    return {
        "x": torch.randn(nodes, 128),
        "edges": torch.randint(nodes, (2, edges)),
        "labels": torch.randint(10, (nodes,)),
    }


def speech(n: int, frames: int, length: int) -> Batch:
    return {"input_features": torch.randn(n, 80, frames), "labels": torch.randint(1, 2000, (n, length))}


VIT = hf(
    IMAGE, "vit", hidden_size=192, intermediate_size=768, num_hidden_layers=6, num_attention_heads=3,
    image_size=32, patch_size=4, num_labels=10,
)  # fmt: skip
T5 = hf(
    "AutoModelForSeq2SeqLM", "t5", d_model=256, d_ff=1024, d_kv=32, num_layers=4, vocab_size=4000,
    decoder_start_token_id=0, use_cache=False,
)  # fmt: skip
WHISPER = hf(
    "AutoModelForSpeechSeq2Seq", "whisper", encoder_layers=2, decoder_layers=2, max_source_positions=150,
    vocab_size=2000, pad_token_id=0, bos_token_id=0, eos_token_id=0, decoder_start_token_id=0, use_cache=False,
)  # fmt: skip
FROZEN = hf(
    LM, "llama", hidden_size=512, intermediate_size=1376, num_hidden_layers=4, num_attention_heads=8,
    vocab_size=8000, use_cache=False,
)  # fmt: skip
GENERATION = replace(hf(LM, "gpt2"), change=Generation)
CONVNEXT = hf(IMAGE, "convnext", depths=[2, 2, 6, 2], hidden_sizes=[40, 80, 160, 320], num_labels=10)

WIDTH: dict[str, Workload] = {
    "vit": Workload(VIT, fixed(images, 8, 32)),
    # Its ReLUs amplify rounding: PyTorch's own float32 is 2% from its float64.
    "t5": Workload(T5, fixed(text, 4, 64, 4000), clip=1.0, tolerance=0.05),
    "whisper": Workload(WHISPER, fixed(speech, 2, 300, 32), clip=1.0),
    "unet": Workload(UNet, fixed(images, 4, 64)),
    "convnext": Workload(CONVNEXT, fixed(images, 16, 64)),
    "gru": Workload(CharGru, fixed(text, 32, 33, 100), clip=1.0),
    "graph": Workload(GraphNetwork, fixed(graph, 4000, 32000)),
    "lora": Workload(replace(FROZEN, change=with_adapters), fixed(text, 1, 128, 8000), clip=1.0),
}

INFERENCE: dict[str, Workload] = {
    **{f"{name}-inference": replace(SUITE[name], loop="inference") for name in ("bert-1", "resnet18", "mobilenet")},
    "generate": Workload(GENERATION, lambda: [text(1, 8 + 16 * i, 50257) for i in range(8)], loop="inference"),
    "reads": Workload(Reader, fixed(dict), loop="inference"),
}
