"""Sinter, a PyTorch device. Importing this package registers the device "sinter" and the module `torch.sinter`."""

import importlib
from pathlib import Path

import torch

from sinter_run.redirect import redirect
from sinter_run.wrapping import optional_patch
from torch_sinter import module

__all__ = ["cmake_prefix_path", "redirect"]

# Where find_package(Sinter) is to look.
cmake_prefix_path = str(Path(__file__).parent)

torch.utils.rename_privateuse1_backend("sinter")
torch._register_device_module("sinter", module)
torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)

# Each has a function apply(). They use private names of PyTorch, so even their import may fail with another release.
_PATCH_MODULES = [
    "_adam",
    "_compile",
    "_patches",
    "_pending_errors",
    "_recovery",
    "_signals",
    "_distributed",
    "_autocast",
    "_export",
    "_fake_tensors",
    "_jagged",
    "_multiprocessing",
    "integrations",
]
for _name in _PATCH_MODULES:
    with optional_patch(f"{__name__}.{_name}", is_atomic=False):
        importlib.import_module(f"{__name__}.{_name}").apply()
