"""The library's search path, and the Makefile's choice of Python and CMake."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import torch_sinter

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads an ELF file")
def test_rpath_does_not_search_current_directory():
    library = Path(torch_sinter.__file__).with_name("libsinter.so")
    dynamic_section = subprocess.check_output(["readelf", "-d", library], text=True)
    (rpath,) = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", dynamic_section)
    assert [entry for entry in rpath.split(":") if not entry.startswith(("/", "$ORIGIN/"))] == []


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def write_python_3_9(path):
    write_program(path, '[ "$1" = --version ] && echo Python 3.9.6')


def run_make(directory, *arguments):
    """Runs make with `directory`/bin first on the PATH, and the environment in `directory`/venv."""
    environment = {"PATH": f"{directory / 'bin'}{os.pathsep}{os.defpath}"}
    command = [shutil.which("make"), "-C", ROOT, f"VENV={directory / 'venv'}", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_old_python_is_refused_before_environment_is_created(tmp_path):
    write_python_3_9(tmp_path / "bin/python3")
    result = run_make(tmp_path, "PYTHON=python3", tmp_path / "venv/has-pip")
    assert result.returncode != 0 and "needs Python 3.10 or later, but python3 is Python 3.9.6" in result.stderr
    assert not (tmp_path / "venv").exists()


def test_newer_python_is_preferred_to_old_default(tmp_path):
    write_python_3_9(tmp_path / "bin/python3")
    write_program(tmp_path / "bin/python3.14", "exit 0")
    assert "python3.14 -m venv" in run_make(tmp_path, "--dry-run", tmp_path / "venv/has-pip").stdout


def test_environment_of_old_python_is_named(tmp_path):
    write_python_3_9(tmp_path / "venv/bin/python")
    (tmp_path / "venv/has-pip").touch()
    result = run_make(tmp_path, tmp_path / "venv/has-build")
    assert result.returncode != 0 and f"Delete {tmp_path / 'venv'} and run make again" in result.stderr


@pytest.mark.parametrize("missing_module", [None, "accelerate", "peft", "lightning", "sklearn"])
def test_gpu_report_installs_missing_modules_and_names_cmake_by_path(tmp_path, missing_module):
    write_program(tmp_path / "bin/cmake", "exit 0")
    write_program(tmp_path / "bin/python3", f'case "$*" in *" {missing_module}"*) exit 1;; esac')
    commands = run_make(tmp_path, "--dry-run", "gpu-report").stdout
    cmake = tmp_path / "venv/bin/cmake" if missing_module else "cmake"
    assert f"\n{cmake} --build" in commands
    assert ("pip install --group test" in commands) == bool(missing_module)
