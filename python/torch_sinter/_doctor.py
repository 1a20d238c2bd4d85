"""Describe this machine's targets, check each one, and print all that a bug report needs."""

import argparse
import importlib.metadata
import os
import platform
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import torch

from torch_sinter._library import call

_SECONDS = 300
_EXAMINE = "import sys; from torch_sinter._library import call; print(call('examine', sys.argv[1].encode()), end='')"
_CHOOSE = "import torch, torch_sinter; torch.ones(1).to('sinter').add(1).item(); print(torch.sinter.target())"


def _in_child(source: str, *arguments: str) -> tuple[bool, str]:
    """Whether it worked, and what it printed. A driver that crashes or hangs takes only the child with it."""
    try:
        child = subprocess.run(
            [sys.executable, "-c", source, *arguments], capture_output=True, text=True, timeout=_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        return False, f"no answer in {_SECONDS} s"
    if child.returncode == 0:
        return True, child.stdout.strip()
    return False, f"failed with status {child.returncode}: {''.join(child.stderr.strip().splitlines()[-1:])}"


def _version() -> str:
    try:
        return importlib.metadata.version("torch-sinter")
    except importlib.metadata.PackageNotFoundError:
        return "from its source tree"


def _cache() -> Iterator[str]:
    folder = Path(call("cache"))
    yield f"kernel cache: {folder}"
    for part in sorted(folder.glob(f"*-{os.geteuid()}")):
        entries = [path.stat() for path in part.iterdir() if path.is_file()]
        size = sum({entry.st_ino: entry.st_size for entry in entries}.values())
        yield f"  {part.name.rpartition('-')[0]}: {len(entries)} entries, {size / 2**20:.1f} MiB"


def _print(text: str) -> None:
    """The report is meant for strangers, so it leaves out the name of the home folder."""
    print(text.replace(f"{Path.home()}{os.sep}", f"~{os.sep}"), flush=True)


def run(_: argparse.Namespace) -> int:
    _print(f"Sinter {_version()}, PyTorch {torch.__version__}, Python {platform.python_version()}")
    _print(f"system: {platform.platform()}, {os.cpu_count()} processors, {torch.get_num_threads()} threads")
    settings = [f"{name}={value}" for name, value in os.environ.items() if name.startswith("SINTER_") or name == "CC"]
    _print(f"settings: {' '.join(sorted(settings)) or 'none'}")
    for target in call("targets").split():
        _print(f"{target}:\n{textwrap.indent(_in_child(_EXAMINE, target)[1], '  ')}")
    works, chosen = _in_child(_CHOOSE)
    _print(f"in use: {chosen}")
    _print("\n".join(_cache()))
    return 0 if works else 1
