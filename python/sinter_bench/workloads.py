"""Training workloads as people write them: stock PyTorch and transformers, random weights, no downloads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Batch = dict[str, Tensor]
ADAMW = partial(torch.optim.AdamW, lr=1e-4)


@dataclass(frozen=True)
class Workload:
    model: Callable[[], nn.Module]  # model(**batch) returns the loss, or an object with .loss
    batches: Callable[[], list[Batch]]  # drawn on the CPU from the global generator
    optimizer: Callable[..., torch.optim.Optimizer] = ADAMW
    autocast: torch.dtype | None = None
    clip: float | None = None
    # Where the loop clears gradients: before forward or after the step. "trainer" also checks the loss for NaN.
    # "inference" only runs the model.
    loop: Literal["zero-first", "zero-last", "trainer", "inference"] = "zero-first"
    tolerance: float = 0.01  # relative error allowed in each gradient and in the update
    loss_tolerance: float = 1e-4  # relative error allowed in each step's loss


def fixed(batch: Callable[..., Batch], *args: int) -> Callable[[], list[Batch]]:
    return lambda: [batch(*args) for _ in range(8)]


class Spectra(nn.Module):
    """A small laboratory model: two dense branches and a convolutional one, concatenated."""

    def __init__(self) -> None:
        super().__init__()
        self.left, self.right = (
            nn.Sequential(nn.Linear(n, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU()) for n in (24, 40)
        )
        self.image = nn.Sequential(
            nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2),
            nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(),
        )  # fmt: skip
        self.head = nn.Linear(32 + 32 + 16 * 6 * 6, 1)

    def forward(self, a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(self.head(torch.cat([self.left(a), self.right(b), self.image(x)], 1)), y)


class WordLstm(nn.Module):
    def __init__(self, vocab: int = 2000, width: int = 200) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab, width)
        self.lstm = nn.LSTM(width, width, 2, dropout=0.2, batch_first=True)
        self.head = nn.Linear(width, vocab)

    def forward(self, input_ids: Tensor, labels: Tensor) -> Tensor:
        logits = self.head(self.lstm(self.embed(input_ids[:, :-1]))[0])
        return F.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten())


@dataclass(frozen=True)
class FromTransformers:
    """Builds a model of that library, and perhaps changes it."""

    head: str
    family: str
    config: dict[str, object]
    change: Callable[[nn.Module], nn.Module] = lambda model: model

    def __call__(self) -> nn.Module:
        import transformers

        config = transformers.AutoConfig.for_model(self.family, **self.config)
        return self.change(getattr(transformers, self.head).from_config(config))


def hf(head: str, family: str, **config: object) -> FromTransformers:
    return FromTransformers(head, family, config)


def spectra(n: int) -> Workload:
    def batch() -> Batch:
        a = torch.randn(n, 24)
        return {"a": a, "b": torch.randn(n, 40), "x": torch.randn(n, 1, 32, 32), "y": a[:, :1].sin()}

    return Workload(Spectra, fixed(batch), partial(torch.optim.Adam, lr=1e-3))


def sentences(n: int, length: int) -> Batch:
    used = torch.randint(length // 2, length, (n, 1))
    return {
        "input_ids": torch.randint(1, 30522, (n, length)),
        "attention_mask": (torch.arange(length) < used).long(),
        "labels": torch.randint(2, (n,)),
    }


def ragged(n: int, shortest: int, longest: int) -> list[Batch]:
    """Each length once, a short one beside a long one: every pass has new shapes but as many tokens."""
    extras = torch.randperm((longest - shortest) // 2).tolist()
    return [sentences(n, length) for extra in extras for length in (shortest + extra, longest - extra)]


def text(n: int, length: int, vocab: int) -> Batch:
    ids = torch.randint(vocab, (n, length))
    return {"input_ids": ids, "labels": ids}


def images(n: int, side: int) -> Batch:
    return {"pixel_values": torch.randn(n, 3, side, side), "labels": torch.randint(10, (n,))}


TEXT, LM, IMAGE = "AutoModelForSequenceClassification", "AutoModelForCausalLM", "AutoModelForImageClassification"
MINILM = hf(TEXT, "bert", hidden_size=384, intermediate_size=1536)
GPT = hf(LM, "gpt2", n_layer=4, n_head=4, n_embd=128, vocab_size=96, bos_token_id=0, eos_token_id=0, use_cache=False)
LLAMA = hf(
    LM, "llama", hidden_size=288, intermediate_size=768, num_hidden_layers=6,
    num_attention_heads=6, num_key_value_heads=2, vocab_size=4096, use_cache=False,
)  # fmt: skip
RESNET18 = hf(IMAGE, "resnet", layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=10)
MOBILENET = hf(IMAGE, "mobilenet_v2", num_labels=10, classifier_dropout_prob=0.2)
# The rate is tiny because untrained batch-norm networks are chaotic: with a usual one, no two runs could be compared.
SGD = partial(torch.optim.SGD, lr=1e-7, momentum=0.9, weight_decay=5e-4)

# What a laptop trains. Every figure called "the suite" is a geometric mean over these.
SUITE: dict[str, Workload] = {
    "spectra-1": spectra(1),
    "spectra-16": spectra(16),
    "spectra-512": spectra(512),
    "bert-1": Workload(MINILM, fixed(sentences, 1, 128), loop="zero-last"),
    "bert-8-ragged": Workload(MINILM, partial(ragged, 8, 16, 96), clip=1.0, loop="trainer"),
    "gpt": Workload(GPT, fixed(text, 12, 64, 96), clip=1.0, loop="zero-last"),
    "llama": Workload(LLAMA, fixed(text, 2, 256, 4096), clip=1.0, loop="trainer"),
    # Deep ReLU networks amplify rounding: PyTorch's own CPU paths differ by up to 5% on these two.
    "resnet18": Workload(RESNET18, fixed(images, 16, 64), SGD, tolerance=0.1),
    "mobilenet": Workload(MOBILENET, fixed(images, 16, 96), SGD, tolerance=0.25),
    "lstm": Workload(WordLstm, fixed(text, 20, 36, 2000), clip=0.25),
}

# The batch sizes at which a GPU goes from losing to winning.
SWEEP: dict[str, Workload] = {f"spectra-{n}": spectra(n) for n in (1, 4, 16, 128, 512)}

# Mixed precision, kept out of the mean: PyTorch is very slow on processors without bfloat16 instructions.
bf16 = partial(replace, autocast=torch.bfloat16, tolerance=0.3, loss_tolerance=0.02)
BF16: dict[str, Workload] = {f"{name}-bf16": bf16(SUITE[name]) for name in ("gpt", "bert-1")}

# Sizes that fill a large GPU.
LARGE: dict[str, Workload] = {
    "bert-base-32": bf16(Workload(hf(TEXT, "bert"), fixed(sentences, 32, 128), clip=1.0)),
    "gpt2-8": bf16(Workload(hf(LM, "gpt2", use_cache=False), fixed(text, 8, 1024, 50257), clip=1.0)),
    "resnet50-64": Workload(hf(IMAGE, "resnet", num_labels=10), fixed(images, 64, 224), SGD, tolerance=0.25),
}
