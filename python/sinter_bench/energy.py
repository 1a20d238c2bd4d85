"""Measures the mean power while a function runs, from whatever this machine reports."""

import ctypes
import os
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

POWERCAP = Path("/sys/class/powercap")


class Source(Protocol):
    name: str

    def start(self) -> None: ...

    def watts(self, seconds: float) -> float | None:
        """The mean since `start`, which was this long ago."""


class Rapl:
    """One processor package's counter, which wraps around."""

    name = "RAPL"

    def __init__(self, zone: Path) -> None:
        self._counter = zone / "energy_uj"
        self._range = int((zone / "max_energy_range_uj").read_text())
        self._start = 0

    def start(self) -> None:
        self._start = int(self._counter.read_text())

    def watts(self, seconds: float) -> float | None:
        return (int(self._counter.read_text()) - self._start) % self._range / 1e6 / seconds or None


class Nvml:
    """All NVIDIA GPUs that count their energy."""

    name = "NVML"

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libnvidia-ml.so.1")
        count = ctypes.c_uint()
        if self._library.nvmlInit_v2() == 0:
            self._library.nvmlDeviceGetCount_v2(ctypes.byref(count))
        self._devices = [ctypes.c_void_p() for _ in range(count.value)]
        for index, device in enumerate(self._devices):
            self._library.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device))
        self._start = self._millijoules()
        if self._start == 0:
            raise OSError("no GPU counts its energy")

    def _millijoules(self) -> int:
        counts = [ctypes.c_ulonglong() for _ in self._devices]
        for device, count in zip(self._devices, counts, strict=True):
            self._library.nvmlDeviceGetTotalEnergyConsumption(device, ctypes.byref(count))
        return sum(count.value for count in counts)

    def start(self) -> None:
        self._start = self._millijoules()

    def watts(self, seconds: float) -> float | None:
        return (self._millijoules() - self._start) / 1e3 / seconds


class Powermetrics:
    """One sample of a Mac's CPU and GPU, at the start of a turn."""

    name = "powermetrics"

    def __init__(self, seconds: float) -> None:
        subprocess.run(["sudo", "-v"], check=True)
        self._interval = str(max(1, round(1000 * seconds)))

    def start(self) -> None:
        command = ["sudo", "-n", "powermetrics", "--samplers", "cpu_power", "-n", "1", "-i", self._interval]
        self._sampler = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def watts(self, seconds: float) -> float | None:
        parts = dict(re.findall(r"^([CG]PU) Power: (\d+) mW", self._sampler.communicate()[0], re.MULTILINE))
        return sum(map(int, parts.values())) / 1e3 or None


def find_sources(has_gpu: bool) -> list[Source]:
    """Those that need no sudo. Most Linux systems let only root read RAPL."""
    zones = [zone for zone in sorted(POWERCAP.glob("intel-rapl:?")) if os.access(zone / "energy_uj", os.R_OK)]
    sources: list[Source] = [Rapl(zone) for zone in zones if (zone / "name").read_text().startswith("package")]
    try:
        return [*sources, Nvml()] if has_gpu else sources
    except OSError:
        return sources


class Meter:
    def __init__(self, sources: list[Source]) -> None:
        self._sources = sources

    def describe(self) -> str:
        return " and ".join(dict.fromkeys(source.name for source in self._sources)) or "not available"

    def during(self, function: Callable[..., Any], *arguments: object) -> tuple[Any, float | None]:
        """The function's result, and the watts meanwhile."""
        for source in self._sources:
            source.start()
        start = time.perf_counter()
        result = function(*arguments)
        seconds = time.perf_counter() - start
        readings = [source.watts(seconds) for source in self._sources]
        return result, sum(filter(None, readings)) if readings and None not in readings else None
