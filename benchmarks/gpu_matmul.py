#!/usr/bin/env python3
"""Time a large matrix product on the target that SINTER_TARGET names, beside PyTorch's own GPU where there is one."""

import argparse
from functools import partial

import torch

import torch_sinter  # noqa: F401
from matmul import gigaflops, multiply


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096)
    size = parser.parse_args().size
    devices = ["sinter", *(name for name in ("cuda", "mps") if torch.get_device_module(name).is_available())]
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        a, b = torch.randn(2, size, size).to(dtype)
        for layout, right in {"a b": b, "a b'": b.t()}.items():
            rates = gigaflops({device: partial(multiply, a.to(device), right.to(device)) for device in devices}, 3)
            print(
                f"{size}^3 {dtype} {layout:4} " + ", ".join(f"{name} {rate / 1e3:.0f}" for name, rate in rates.items()),
                "TFLOP/s",
            )


if __name__ == "__main__":
    main()
