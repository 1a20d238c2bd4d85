#!/usr/bin/env python3
"""Time single ops against eager PyTorch, at tiny, odd and large sizes, contiguous and transposed.

Each call's result is computed in full before the next call. The table has eager's time over Sinter's.
"""

import argparse
import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import torch_sinter

SHAPES = {"tiny": (4, 8), "odd": (317, 331), "large": (1024, 2048)}

# Each takes two matrices of one shape, a row, and an index for each of their rows that also fits a column.
Ops = dict[str, Callable[[Tensor, Tensor, Tensor, Tensor], object]]
COMMON: Ops = {
    "add": lambda x, y, row, index: x + y,
    "add a row": lambda x, y, row, index: x + row,
    "add_": lambda x, y, row, index: x.add_(y, alpha=0.0),
    "sub": lambda x, y, row, index: x - y,
    "mul": lambda x, y, row, index: x * y,
    "mul by a number": lambda x, y, row, index: x * 0.5,
    "div": lambda x, y, row, index: x / y,
    "neg": lambda x, y, row, index: -x,
    "abs": lambda x, y, row, index: x.abs(),
    "pow 2": lambda x, y, row, index: x**2,
    "pow 1.5": lambda x, y, row, index: y**1.5,
    "sqrt": lambda x, y, row, index: y.sqrt(),
    "rsqrt": lambda x, y, row, index: y.rsqrt(),
    "exp": lambda x, y, row, index: x.exp(),
    "log": lambda x, y, row, index: y.log(),
    "sin": lambda x, y, row, index: x.sin(),
    "cos": lambda x, y, row, index: x.cos(),
    "tanh": lambda x, y, row, index: x.tanh(),
    "sigmoid": lambda x, y, row, index: x.sigmoid(),
    "relu": lambda x, y, row, index: x.relu(),
    "gelu": lambda x, y, row, index: F.gelu(x),
    "silu": lambda x, y, row, index: F.silu(x),
    "clamp": lambda x, y, row, index: x.clamp(-1, 1),
    "gt": lambda x, y, row, index: x > y,
    "where": lambda x, y, row, index: torch.where(row > 0, x, y),
    "masked_fill": lambda x, y, row, index: x.masked_fill(row > 0, 0),
    "to bfloat16": lambda x, y, row, index: x.bfloat16(),
    "contiguous copy": lambda x, y, row, index: x.clone(memory_format=torch.contiguous_format),
    "zeros_like": lambda x, y, row, index: torch.zeros_like(x),
    "randn_like": lambda x, y, row, index: torch.randn_like(x),
    "dropout": lambda x, y, row, index: F.dropout(x),
    "cat": lambda x, y, row, index: torch.cat([x, y], 1),
    "stack": lambda x, y, row, index: torch.stack([x, y]),
    "pad": lambda x, y, row, index: F.pad(x, (1, 1)),
    "sum": lambda x, y, row, index: x.sum(),
    "sum of columns": lambda x, y, row, index: x.sum(0),
    "mean of rows": lambda x, y, row, index: x.mean(1),
    "norm": lambda x, y, row, index: x.norm(),
    "max of rows": lambda x, y, row, index: x.max(1),
    "argmax": lambda x, y, row, index: x.argmax(1),
    "cumsum": lambda x, y, row, index: x.cumsum(1),
    "softmax": lambda x, y, row, index: x.softmax(1),
    "layer_norm": lambda x, y, row, index: F.layer_norm(x, row.shape, row, row),
    "cross_entropy": lambda x, y, row, index: F.cross_entropy(x, index),
    "mse_loss": lambda x, y, row, index: F.mse_loss(x, y),
    "embedding": lambda x, y, row, index: F.embedding(index, x),
    "gather": lambda x, y, row, index: x.gather(1, index[:, None].expand_as(x)),
    "index_add": lambda x, y, row, index: x.index_add(0, index, y),
    "linear": lambda x, y, row, index: F.linear(x, y),
    "matrix by vector": lambda x, y, row, index: x @ row,
}


def images(x: Tensor) -> Tensor:
    return x[: len(x) // 4 * 4].unflatten(0, (1, 4, -1))


def warp(x: Tensor) -> Tensor:
    return F.grid_sample(images(x), images(x * 0.3)[:, :2].movedim(1, 3), align_corners=False)


def with_gradient(op: Callable[[Tensor], Tensor], x: Tensor) -> object:
    leaf = x.detach().requires_grad_()
    result = op(leaf)
    return torch.autograd.grad(result, leaf, result.detach())


def ctc(x: Tensor, index: Tensor) -> Tensor:
    frames = images(x)[0].transpose(0, 1).log_softmax(2)
    length = max(1, len(frames) // 4)
    lengths = torch.full((4,), len(frames)), torch.full((4,), length)
    return F.ctc_loss(frames, index[:length].expand(4, -1) + 1, *lengths)


RARE: Ops = {
    "sort rows": lambda x, y, row, index: x.sort(1),
    "sort all": lambda x, y, row, index: x.flatten().sort(),
    "topk of rows": lambda x, y, row, index: x.topk(5),
    "topk of all": lambda x, y, row, index: x.flatten().topk(30),
    "median": lambda x, y, row, index: x.median(1),
    "unique": lambda x, y, row, index: (x * 100).long().unique(return_inverse=True),
    "nonzero": lambda x, y, row, index: (x > 0).nonzero(),
    "bucketize": lambda x, y, row, index: torch.bucketize(x.contiguous(), row.abs().cumsum(0) / len(row)),
    "histc": lambda x, y, row, index: x.histc(64, -3, 3),
    "logcumsumexp": lambda x, y, row, index: x.logcumsumexp(1),
    "multinomial": lambda x, y, row, index: y.multinomial(1),
    "randperm": lambda x, y, row, index: torch.randperm(x.numel(), device=x.device),
    "poisson": lambda x, y, row, index: torch.poisson(y * 10),
    "gamma": lambda x, y, row, index: torch._standard_gamma(y),
    "i0": lambda x, y, row, index: x.i0(),
    "erfinv": lambda x, y, row, index: (y - 1).erfinv(),
    "igamma": lambda x, y, row, index: y.igamma(y * 3),
    "bilinear": lambda x, y, row, index: with_gradient(
        partial(F.interpolate, scale_factor=2, mode="bilinear"), images(x)
    ),
    "antialias": lambda x, y, row, index: F.interpolate(images(x), (50, 50), mode="bicubic", antialias=True),
    "grid_sample": lambda x, y, row, index: with_gradient(warp, x),
    "adaptive max": lambda x, y, row, index: F.adaptive_max_pool2d(images(x), 7),
    "embedding_bag": lambda x, y, row, index: with_gradient(partial(F.embedding_bag, index.expand(4, -1)), x),
    "cdist": lambda x, y, row, index: torch.cdist(x[:64], y, p=1),
    "ctc_loss": lambda x, y, row, index: with_gradient(partial(ctc, index=index), x),
    "complex product": lambda x, y, row, index: torch.complex(x, y) * torch.complex(y, row),
}
OPS = COMMON | RARE


def seconds(calls: list[Callable[[], object]]) -> list[float]:
    """The calls take turns, and each gets the median time of its best turn."""
    counts = []
    for call in calls:
        call()
        start = time.perf_counter()
        call()
        counts.append(max(1, int(0.005 / (time.perf_counter() - start))))
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(4):
        for call, count, own in zip(calls, counts, times, strict=True):
            time.sleep(0.01)  # until the other's threads have stopped spinning
            own.append(statistics.median(timeit.repeat(call, number=1, repeat=count + 2)))
    return [min(own) for own in times]


def ratio(op: Callable[..., object], shape: tuple[int, int], transposed: bool) -> float:
    x, y = torch.randn(shape), torch.rand(shape) + 0.5
    if transposed:
        x, y = x.t().contiguous().t(), y.t().contiguous().t()
    theirs = x, y, torch.randn(shape[1]), torch.randint(shape[0], shape[:1])
    ours = [operand.to("sinter") for operand in theirs]

    def run() -> object:
        result = op(*ours)
        torch_sinter.module.synchronize()
        return result

    eager, sinter = seconds([partial(op, *theirs), run])
    return eager / sinter


def overheads() -> None:
    def chain(x: Tensor, reads: bool) -> float:
        """The seconds for each op. Without reads, the ops run after the clock has stopped."""
        start = time.perf_counter()
        for _ in range(200):
            y = x + x
            if reads:
                y.item()
        elapsed = time.perf_counter() - start
        y.item()
        return elapsed / 200

    for title, reads in (("a tiny op, not yet run", False), ("a tiny op and a read", True)):
        eager, sinter = (
            statistics.median(chain(torch.ones(1).to(device), reads) for _ in range(200))
            for device in ("cpu", "sinter")
        )
        print(f"{title}: {1e6 * sinter:.2f} us, and eager {1e6 * eager:.2f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(OPS))
    parser.add_argument("--rare", action="store_true", help="time 25 rarer ops in place of the 50 commonest")
    options = parser.parse_args()
    names = options.names or list(RARE if options.rare else COMMON)
    if not set(names) <= OPS.keys():
        parser.error(f"choose from {', '.join(OPS)}")
    overheads()
    cases = {f"{size}{'.t' * turned}": (shape, turned) for size, shape in SHAPES.items() for turned in (False, True)}
    print(f"{'':18}" + "".join(f"{case:>9}" for case in cases))
    rows = []
    for name in names:
        rows.append([ratio(OPS[name], *case) for case in cases.values()])
        print(f"{name:18}" + "".join(f"{x:9.2f}" for x in rows[-1]), flush=True)
    for title, summary in (("geometric mean", statistics.geometric_mean), ("worst", min)):
        print(f"{title:18}" + "".join(f"{summary(column):9.2f}" for column in zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
