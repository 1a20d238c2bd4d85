"""One entry's result, its status under the current tolerances, and the directory that stores results between runs."""

import json
import threading
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from conformance.accuracy import Measurement


class Task(NamedTuple):
    check: str
    target: str
    dtype: str
    entry: str
    sample_count: int
    seed: int = 0


@dataclass
class Result:
    compared_count: int = 0  # samples in which at least one element was compared
    random_count: int = 0  # samples with random or uninitialized values, of which only shapes and dtypes were compared
    skipped_count: int = 0  # samples that the CPU rejects, that have no element, or that have no tensor on the device
    measurements: list[Measurement] = field(default_factory=list)  # of the tensors that differ from the CPU's
    fallbacks: list[str] = field(default_factory=list)
    exception: str | None = None

    @property
    def failures(self) -> list[str]:
        return [*filter(None, [self.exception]), *(str(x) for x in self.measurements if not x.is_accepted)]

    @property
    def status(self) -> str:
        if self.failures:
            return "FAILS"
        if self.random_count:
            return "random"
        if not self.compared_count:
            return "unchecked"
        return "fallback" if self.fallbacks else "native"

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Result":
        return cls(**fields | {"measurements": [Measurement(**x) for x in fields["measurements"]]})


class ResultStore:
    """Appends results to a JSON Lines file for each PyTorch version. A task's last line is its result."""

    def __init__(self, directory: Path, torch_version: str) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._path = directory / f"torch-{torch_version}.jsonl"
        self._lock = threading.Lock()
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        self.results = {Task(*task): Result.from_dict(result) for task, result in map(json.loads, lines)}

    def add_result(self, task: Task, result: Result) -> None:
        with self._lock, self._path.open("a") as file:
            file.write(json.dumps([task, asdict(result)]) + "\n")
            self.results[task] = result
