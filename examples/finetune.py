#!/usr/bin/env python3
"""Fine-tunes a pretrained Hugging Face language model, masked or causal, on a text file.

finetune.py distilbert/distilgpt2 book.txt --save tuned
finetune.py google-bert/bert-base-uncased book.txt --no-dropout --compare
"""

import argparse
import codecs
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
MASKED_SHARE = 0.15
IGNORED = -100
# Tokenizers need far more memory than the text itself, so they get it in pieces of this many characters.
PIECE = 1 << 18


class InputError(Exception):
    """Something that the user can put right."""


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)


def read_text(path: Path, encoding: str | None) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    encoding = encoding or next((name for mark, name in MARKS.items() if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is not a text encoding that Python knows") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not {encoding} text (see byte {error.start}); name its encoding, as in --encoding cp1252"
        ) from error
    if "\0" in text:
        raise InputError(f"{path} holds NUL characters: it is not plain text, or it needs --encoding utf-16-le")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def prepare_folder(folder: Path, overwrite: bool) -> None:
    """Finds out before the training, not after it, whether the result can be saved."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not overwrite:
            raise InputError(f"{folder} is not empty; name another folder, or add --overwrite")
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot save in {folder}: {error.strerror}") from error


def pretrained(loader: Any, name: str, **options: object) -> Any:
    try:
        return loader.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load {name}: {error}") from error


class Task:
    """The model's objective and its batches. They are drawn on the CPU, so that every device sees the same ones."""

    def __init__(self, args: argparse.Namespace, text: str) -> None:
        self.args = args
        config = pretrained(transformers.AutoConfig, args.model)
        if config.is_encoder_decoder:
            raise InputError(f"{args.model} is an encoder-decoder model, not a masked or a causal one")
        self.tokenizer = tokenizer = pretrained(transformers.AutoTokenizer, args.model)
        causal = any(name.endswith(("CausalLM", "LMHeadModel")) for name in config.architectures or [])
        self.masked = not causal and tokenizer.mask_token_id is not None

        longest = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", args.length))
        if args.length > longest:
            raise InputError(f"{args.model} takes at most {longest} tokens, but --length is {args.length}")
        self.framed = self.masked and tokenizer.cls_token_id is not None and tokenizer.sep_token_id is not None
        window = args.length - 2 * self.framed
        pieces = (text[start : start + PIECE] for start in range(0, len(text), PIECE))
        tokens = [
            token for piece in pieces for token in tokenizer.encode(piece, add_special_tokens=False, verbose=False)
        ]
        if len(tokens) < window:
            raise InputError(
                f"{args.text} is too short: it has {len(tokens)} tokens, and --length {args.length} needs {window}"
            )
        self.windows = torch.tensor(tokens).unfold(0, window, 1)

    def load_model(self) -> Any:
        loader = transformers.AutoModelForMaskedLM if self.masked else transformers.AutoModelForCausalLM
        return pretrained(loader, self.args.model, dtype=torch.float32)

    def batches(self) -> Iterator[dict[str, Tensor]]:
        generator = torch.Generator().manual_seed(self.args.seed)
        for _ in range(self.args.steps):
            tokens = self.windows[torch.randint(len(self.windows), (self.args.batch_size,), generator=generator)]
            inputs, labels = self.mask(tokens, generator) if self.masked else (tokens, tokens)
            yield {"input_ids": inputs, "labels": labels}

    def mask(self, tokens: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """BERT's recipe: of the tokens to predict, 80% are masked, 10% replaced and 10% kept."""
        ranks = torch.rand(tokens.shape, generator=generator).argsort(dim=1)
        chosen = ranks < math.ceil(MASKED_SHARE * tokens.shape[1])
        fate = torch.rand(tokens.shape, generator=generator)
        replacements = torch.randint(self.tokenizer.vocab_size, tokens.shape, generator=generator)
        changed = torch.where(fate < 0.8, self.tokenizer.mask_token_id, replacements)
        inputs, labels = torch.where(chosen & (fate < 0.9), changed, tokens), torch.where(chosen, tokens, IGNORED)
        if self.framed:
            inputs = torch.nn.functional.pad(inputs, (1, 1), value=self.tokenizer.sep_token_id)
            inputs[:, 0] = self.tokenizer.cls_token_id
            labels = torch.nn.functional.pad(labels, (1, 1), value=IGNORED)
        return inputs, labels


def train(task: Task, device: torch.device, save: Path | None) -> History:
    args = task.args
    torch.manual_seed(args.seed)
    model = task.load_model().to(device).train(not args.no_dropout)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / args.steps)
    options = {} if task.masked else {"use_cache": False}
    history = History()
    for step, batch in enumerate(task.batches(), start=1):
        start = time.perf_counter()
        loss = model(**{name: tensor.to(device) for name, tensor in batch.items()}, **options).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        history.losses.append(loss.item())
        history.seconds.append(time.perf_counter() - start)
        print(f"{device} step {step:4}  loss {history.losses[-1]:.4f}  {history.seconds[-1]:6.2f} s", flush=True)
        if not math.isfinite(history.losses[-1]):
            raise InputError("the loss is not finite, so nothing was saved; try a lower --lr")
    if save:
        model.cpu().save_pretrained(save)
        task.tokenizer.save_pretrained(save)
        print(f"Saved in {save}")
    return history


def summary(history: History) -> str:
    count = math.ceil(len(history.losses) / 5)
    first, last = statistics.mean(history.losses[:count]), statistics.mean(history.losses[-count:])
    return (
        f"mean loss {first:.4f} in the first {count} steps and {last:.4f} in the last {count}, "
        f"median step {statistics.median(history.seconds):.3f} s"
    )


def comparison(ours: History, theirs: History) -> str:
    gap = max(abs(a - b) / max(b, sys.float_info.min) for a, b in zip(ours.losses, theirs.losses, strict=True))
    speed = statistics.median(theirs.seconds) / statistics.median(ours.seconds)
    return f"{speed:.2f}x the CPU's speed; the losses differ by at most {gap:.3%}"


def open_device(name: str) -> torch.device:
    # Loading Sinter breaks CUDA's backward pass in the same process, so it is loaded only when it is wanted.
    if name.startswith("sinter"):
        import torch_sinter  # noqa: F401
    try:
        torch.empty(0, device=name)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"cannot use --device {name}: {error}") from error
    return torch.device(name)


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("text", type=Path, help="the text file to learn from")
    parser.add_argument("--encoding", help="the file's encoding (default: by its byte order mark, or else UTF-8)")
    parser.add_argument("--device", default="sinter", help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=50, help="default: %(default)s")
    parser.add_argument("--batch-size", type=int, default=4, help="default: %(default)s")
    parser.add_argument("--length", type=int, default=128, help="tokens in a sequence (default: %(default)s)")
    parser.add_argument("--lr", type=float, default=5e-5, help="the first step's learning rate (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--no-dropout", action="store_true", help="lets two devices' losses agree step by step")
    parser.add_argument("--compare", action="store_true", help="train on PyTorch's CPU too, and print both results")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="a new or empty folder for the tuned model")
    parser.add_argument("--overwrite", action="store_true", help="let --save replace files in a folder that has some")
    args = parser.parse_args(argv)
    for name, least in {"steps": 1, "batch_size": 1, "length": 4, "lr": 0}.items():
        if not getattr(args, name) >= least:
            parser.error(f"--{name.replace('_', '-')} must be at least {least}")
    return args


def run(args: argparse.Namespace) -> None:
    text = read_text(args.text, args.encoding)
    device = open_device(args.device)
    task = Task(args, text)
    if args.save:
        prepare_folder(args.save, args.overwrite)

    ours = train(task, device, args.save)
    lines = [f"{device}: {summary(ours)}"]
    if device.type == "sinter":
        module = torch.get_device_module(device)
        lines.append(f"fallbacks: {module.stats()['fallbacks'] or 'none'}")
        module.empty_cache()
    if args.compare:
        theirs = train(task, torch.device("cpu"), None)
        lines += [f"cpu: {summary(theirs)}", comparison(ours, theirs)]
        if not args.no_dropout:
            lines.append("Each device draws its own dropout masks; add --no-dropout to compare the losses.")
    print("", *lines, sep="\n")


def main(argv: list[str] | None = None) -> None:
    try:
        run(parse_arguments(argv))
    except InputError as error:
        sys.exit(f"finetune: {error}")


if __name__ == "__main__":
    main()
