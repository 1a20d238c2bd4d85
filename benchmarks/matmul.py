#!/usr/bin/env python3
"""Time float32 matrix products on the cpu target, beside PyTorch's and the processor's measured FMA peak.

Each product is timed from Python to the end of `synchronize`, packing included. The contenders take turns, and each
figure is the median of its turns.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

# Twelve independent chains of the widest multiply-add keep every unit busy.
PEAK_SOURCE = """
#ifdef __AVX512F__
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#ifdef __aarch64__
#define CHAINS 24
#else
#define CHAINS 12
#endif
typedef float vector __attribute__((vector_size(4 * LANES)));
volatile vector seed;
double flops(long rounds) {
  vector a = seed, b = seed, sums[CHAINS];
  for (int i = 0; i < CHAINS; ++i) sums[i] = seed;
  for (long round = 0; round < rounds; ++round) {
    _Pragma("GCC unroll 24") for (int i = 0; i < CHAINS; ++i) sums[i] = sums[i] * a + b;
  }
  for (int i = 0; i < CHAINS; ++i) seed = sums[i];
  return 2.0 * LANES * CHAINS * rounds;
}
"""
# Each contender does some work, and returns how many floating-point operations that took.
Contender = Callable[[], float]


def peak_contender() -> Contender:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "peak.so"
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-x", "c", "-"]
        subprocess.run(["cc", *flags, "-o", library], input=PEAK_SOURCE, text=True, check=True)
        flops = ctypes.CDLL(str(library)).flops
    flops.restype, flops.argtypes = ctypes.c_double, [ctypes.c_long]
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads)
    return lambda: sum(pool.map(flops, [20_000_000] * threads))


def multiply(a: torch.Tensor, b: torch.Tensor) -> float:
    for _ in range(20):
        product = a @ b
        torch.get_device_module(a.device).synchronize()
    return 20 * 2 * product.numel() * a.shape[1]


def gigaflops(contenders: dict[str, Contender], turns: int) -> dict[str, float]:
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(turns):
        for name, contender in contenders.items():
            time.sleep(0.02)  # the threads of the contender before go to sleep
            start = time.perf_counter()
            rates[name].append(contender() / (time.perf_counter() - start) / 1e9)
    return {name: statistics.median(found) for name, found in rates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shapes", nargs="*", default=["512x1536x384"], help="rows x columns x depth")
    parser.add_argument("--turns", type=int, default=9)
    args = parser.parse_args()
    os.environ["SINTER_TARGET"] = "cpu"
    import torch_sinter  # noqa: F401

    peak = peak_contender()
    for shape in args.shapes:
        m, n, k = map(int, shape.split("x"))
        layouts = {
            "a b": (torch.randn(m, k), torch.randn(k, n)),
            "a b'": (torch.randn(m, k), torch.randn(n, k).t()),
            "a' b": (torch.randn(k, m).t(), torch.randn(k, n)),
        }
        for layout, (a, b) in layouts.items():
            ours = partial(multiply, a.to("sinter"), b.to("sinter"))
            rates = gigaflops({"sinter": ours, "pytorch": partial(multiply, a, b), "peak": peak}, args.turns)
            figures = ", ".join(f"{name} {rate:.0f}" for name, rate in rates.items())
            print(f"{shape} {layout:5} {figures} GFLOP/s: {rates['sinter'] / rates['peak']:.0%} of the peak")


if __name__ == "__main__":
    main()
