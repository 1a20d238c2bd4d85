"""Lets Python's signal handlers run while the device is waited for.

The native library does not link Python, so it calls an op whose kernel is an empty Python function. Entering that runs
the handlers, and PyTorch carries what they raise back to the user's line.
"""

import threading

import torch

import torch_sinter._library  # noqa: F401

_ops = torch.library.Library("sinter", "FRAGMENT")


def _attend() -> None:
    pass


def apply() -> None:
    _ops.define("attend() -> ()")
    _ops.impl("attend", _attend, "CPU")
    torch.ops.sinter.follow_signals(threading.main_thread().ident)
