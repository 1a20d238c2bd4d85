"""Raises a deferred error before a checkpoint file is opened, and reports one that is still pending at exit."""

import atexit
import io
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from sinter_run.wrapping import around
from torch_sinter._library import call

# A forked child inherits the parent's recorded work, but must not run it.
_importing_pid = os.getpid()


class _NullFile(io.RawIOBase):
    def write(self, data: Any) -> int:
        return len(data)


def raise_pending_error() -> bool:
    """Raises any deferred error. Otherwise returns whether an earlier one may have left poisoned tensors."""
    if os.getpid() != _importing_pid:
        return False
    call("flush", 1)
    return call("failures") != "0"


def _save_after_errors(original: Callable[..., Any], obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
    # PyTorch pickles each storage by saving it to a BytesIO.
    if not isinstance(f, io.BytesIO) and raise_pending_error():
        original(obj, _NullFile(), *args, **kwargs)  # raises if obj holds a poisoned tensor
    original(obj, f, *args, **kwargs)


def _run_pending_checks() -> None:
    """The library prints the error after Python has closed its files, and sets the exit status."""
    has_uncaught_exception = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    if os.getpid() == _importing_pid and not has_uncaught_exception and call("may_fail") == "1":
        call("flush", 0)


def apply() -> None:
    atexit.register(_run_pending_checks)
    around(torch.serialization, "save")(_save_after_errors)
    torch.save = torch.serialization.save
