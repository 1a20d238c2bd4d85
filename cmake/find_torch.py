"""Finds the PyTorch to build for, without importing it: for CMake as a script, and for the wheel's metadata."""

import importlib.metadata
import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path

OLDEST = (2, 11)


def find_torch() -> tuple[Path, str]:
    """PyTorch's folder and its minor version, such as "2.11"."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        sys.exit(f"torch-sinter is built against PyTorch, which {sys.executable} lacks: run `pip install torch` first")
    major, minor = map(int, importlib.metadata.version("torch").split(".")[:2])
    if (major, minor) < OLDEST:
        sys.exit(f"torch-sinter needs PyTorch {OLDEST[0]}.{OLDEST[1]} or newer, but found {major}.{minor}")
    return Path(spec.origin).parent, f"{major}.{minor}"


class Metadata:
    """Ties a wheel to its PyTorch, in its version and in its requirements. A source archive is tied to none."""

    def build_state(self, state: str) -> None:
        self.is_source = state == "sdist"

    def dynamic_metadata(self, settings: Mapping[str, str], _project: object) -> dict[str, object]:
        release = settings["release"]
        if self.is_source:
            return {"version": release, "dependencies": [f"torch>={OLDEST[0]}.{OLDEST[1]}"]}
        _, version = find_torch()
        return {"version": f"{release}+torch{version}", "dependencies": [f"torch=={version}.*"]}

    def dynamic_wheel(self, _settings: object) -> dict[str, bool]:
        return {"dependencies": True}


if __name__ == "__main__":
    print(*find_torch(), sep=";")
