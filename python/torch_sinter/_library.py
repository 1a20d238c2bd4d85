"""Loads libsinter, which registers the device with PyTorch, and calls its C interface (sinter.h)."""

import ctypes
import sys
from pathlib import Path

import torch

_FOLDER = Path(__file__).parent
_REBUILD = "run `pip install --no-build-isolation --no-deps --force-reinstall .` in Sinter's source folder"
# By SinterStatus.
_ERRORS = {1: RuntimeError, 2: IndexError, 3: ValueError, 4: torch.OutOfMemoryError}


def _load() -> ctypes.CDLL:
    path = _FOLDER / ("libsinter.dylib" if sys.platform == "darwin" else "libsinter.so")
    if not path.exists():
        raise ImportError(f"sinter: {path} has not been built; run `make`, or `pip install --no-build-isolation .`")

    built_for = (_FOLDER / "built_for.txt").read_text().strip()
    if torch.__version__.split(".")[:2] != built_for.split("."):
        raise ImportError(
            f"sinter: this build is for PyTorch {built_for}, but PyTorch {torch.__version__} is installed. "
            f"Either run `pip install 'torch=={built_for}.*'`, or build for this PyTorch: {_REBUILD}."
        )

    backend = torch._C._get_privateuse1_backend_name()
    if backend not in ("privateuseone", "sinter"):
        raise ImportError(f"sinter: PyTorch allows one add-on device in a process, and {backend!r} is loaded already")

    try:
        # A CDLL releases the GIL during each call.
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise ImportError(f"sinter: {error}. To build for PyTorch {torch.__version__}, {_REBUILD}.") from error
    library.sinter_text.restype = ctypes.c_char_p
    return library


_library = _load()


def call(name: str, *arguments: object) -> str:
    """Calls `sinter_<name>`, and returns its text or raises its error."""
    status = getattr(_library, f"sinter_{name}")(*arguments)
    text: str = _library.sinter_text().decode(errors="replace")
    if status:
        raise _ERRORS[status](text)
    return text


call("check_settings")
