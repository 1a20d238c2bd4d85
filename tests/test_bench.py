"""python -m torch_sinter bench: its output, and the meters of energy on files and programs that are made here."""

import json
import math
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from sinter_bench import chart, energy
from sinter_bench.accuracy import compare_values
from sinter_bench.catalog import WORKLOADS


def bench(*arguments):
    command = [sys.executable, "-m", "torch_sinter", "bench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_race_gives_a_table_a_chart_and_figures(tmp_path):
    options = "--subject sinter-capture --against eager --peer cpu --rounds 1 --seconds 0 --need 1000"
    finished = bench("spectra-4", *options.split(), "--json", tmp_path / "a.json", "--chart", tmp_path / "a.svg")
    assert finished.returncode == 1, finished.stderr
    assert finished.stdout.endswith("; 0 wrong or failed\n")
    figures = json.loads((tmp_path / "a.json").read_text())["spectra-4"]
    speedup = f"{figures['eager']['step_ms'] / figures['sinter-capture']['step_ms']:.2f}x"
    assert finished.stdout.count(speedup) == 4
    assert speedup in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()


def test_bad_arguments_are_named(tmp_path):
    assert "there is no 'bort'" in bench("bort").stderr
    assert "cannot write" in bench("--chart", tmp_path / "missing" / "a.svg").stderr


def list_failures(workload, last_loss_error=0.0, gradient_error=0.0):
    expected = {"losses": [4.0, 3.0, 2.0, 0.1], "update": [1e-7, -1e-7], "gradient of weight": [1e-6, 2e-6]}
    actual = expected | {
        "losses": [4.0, 3.0, 2.0, 0.1 * (1 + last_loss_error)],
        "gradient of weight": [x * (1 + gradient_error) for x in expected["gradient of weight"]],
    }
    return [failure.partition(":")[0] for failure in compare_values(actual, expected, WORKLOADS[workload]).failures]


@pytest.mark.parametrize(("workload", "loss_error"), [("resnet18", 1e-3), ("mobilenet", 1e-3), ("gpt-bf16", 0.05)])
def test_losses_have_tighter_tolerance_than_gradients(workload, loss_error):
    assert list_failures(workload, last_loss_error=1e-5, gradient_error=0.05) == []
    assert list_failures(workload, last_loss_error=loss_error) == ["loss of step 4"]
    assert list_failures(workload, gradient_error=0.5) == ["gradient of weight"]


def test_nan_fails_comparison():
    assert list_failures("gpt", math.nan, math.nan) == ["loss of step 4", "gradient of weight"]


def test_bars_pass_the_mark_only_if_faster():
    faster, slower = chart.as_text({"faster": 2.0, "slower": 0.5}).splitlines()
    assert [part.count("#") for part in faster.split("|")] == [24, 24]
    assert [part.count("#") for part in slower.split("|")] == [12, 0]


def test_rapl_adds_packages_and_survives_a_wrap(tmp_path, monkeypatch):
    monkeypatch.setattr(energy, "POWERCAP", tmp_path)
    assert energy.Meter(energy.find_sources(has_gpu=False)).during(int) == (0, None)
    for zone, name in [("0", "package-0"), ("0:0", "core"), ("1", "package-1"), ("2", "psys")]:
        folder = tmp_path / f"intel-rapl:{zone}"
        folder.mkdir()
        for file, text in {"name": name, "energy_uj": "9000000", "max_energy_range_uj": "10000000"}.items():
            (folder / file).write_text(text + "\n")

    def work():
        for counter in tmp_path.glob("*/energy_uj"):
            counter.write_text("2000000\n")

    meter = energy.Meter(energy.find_sources(has_gpu=False))
    monkeypatch.setattr(energy.time, "perf_counter", iter([10.0, 12.0]).__next__)
    assert meter.during(work)[1] == pytest.approx(3.0)


def test_powermetrics_adds_cpu_and_gpu(tmp_path, monkeypatch):
    report = "CPU Power: 1500 mW\\nGPU Power: 250 mW\\nANE Power: 0 mW\\nGPU Power: 250 mW\\n"
    (tmp_path / "sudo").write_text(f'#!/bin/sh\n[ "$2" != powermetrics ] || printf "{report}"\n')
    (tmp_path / "sudo").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    assert energy.Meter([energy.Powermetrics(1)]).during(int) == (0, 1.75)
