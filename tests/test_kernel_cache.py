"""Whatever happens to the kernel cache, a program gets the right numbers or a clear error."""

import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

import pytest

from stand_ins import lavapipe
from support import outputs_of, run_python, start_python

PROGRAM = """
    import os, resource, shutil, torch, torch_sinter
    x = torch.arange(12.0).reshape(3, 4).to("sinter")
    {}
    try:
        print((x @ x.T + 1).sum().item(), (x * 3).amax().item(), torch.sinter.stats()["kernels_compiled"] > 0)
    except RuntimeError as error:
        print(error)
"""
COMPILED, CACHED = "1143.0 33.0 True\n", "1143.0 33.0 False\n"


def run(cache, before="", **environment):
    return run_python(PROGRAM.format(before), **{"SINTER_CACHE": str(cache), "SINTER_TARGET": "cpu"} | environment)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    assert [run(folder), run(folder)] == [COMPILED, CACHED]
    return folder


@pytest.fixture
def cache(filled, tmp_path):
    return shutil.copytree(filled, tmp_path / "cache")


def files_in(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


def flip_bits(content):
    """It still loads, since only the third after its headers changes."""
    third = len(content) // 3
    return content[:third] + bytes(byte ^ 1 for byte in content[third : 2 * third]) + content[2 * third :]


DAMAGE = {
    "truncated": lambda content: content[: len(content) // 2],
    "corrupt": flip_bits,
    "for another processor": lambda content: content[:18] + bytes([content[18] ^ (0x3E ^ 0xB7)]) + content[19:],
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damaged_kernels_are_built_again(cache, damage):
    for file in files_in(cache):
        file.write_bytes(damage(file.read_bytes()))
    assert run(cache) == COMPILED


def test_a_gpu_s_damaged_kernels_are_built_again(tmp_path):
    assert run(tmp_path, **lavapipe()) == COMPILED
    for file in files_in(tmp_path):
        file.write_bytes(flip_bits(file.read_bytes()))
    assert run(tmp_path, **lavapipe()) == COMPILED


def test_a_read_only_cache_serves_what_it_has(filled):
    user = os.geteuid() or 65534  # no permission stops root
    with tempfile.TemporaryDirectory() as cache:
        folder = shutil.copytree(next(filled.iterdir()), Path(cache, f"cpu-{user}"))
        os.chown(folder, user, -1)
        os.chmod(cache, 0o755)
        folder.chmod(0o500)
        assert run(cache, f"os.seteuid({user})") == CACHED
        assert "cannot write to the kernel cache" in run(cache, f"os.seteuid({user}); x = x.sin()")


@pytest.mark.parametrize("pattern", ["*", "."])
def test_a_cache_that_others_can_write_to_is_refused(cache, pattern):
    (next(cache.iterdir()) if pattern == "*" else cache).chmod(0o777)
    assert "only you can write to; set SINTER_CACHE" in run(cache)


def test_the_cache_may_be_deleted_at_any_time(cache):
    assert run(cache, f"(x + 1).cpu(); shutil.rmtree({str(cache)!r})") == COMPILED


def test_eight_processes_fill_one_cache(tmp_path):
    processes = [start_python(PROGRAM.format(""), SINTER_CACHE=str(tmp_path), SINTER_TARGET="cpu") for _ in range(8)]
    assert {outputs_of(process)[0] for process in processes} <= {COMPILED, CACHED}
    assert run(tmp_path) == CACHED


def test_a_kill_in_mid_compile_leaves_a_cache_that_works(tmp_path):
    with start_python(PROGRAM.format(""), SINTER_CACHE=str(tmp_path), SINTER_TARGET="cpu") as process:
        while process.poll() is None and not any(tmp_path.glob("*/building-*/*.log")):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert run(tmp_path) == COMPILED


@pytest.mark.parametrize("size", [100, 12000], ids=["source", "library"])
def test_a_full_disk_is_named(tmp_path, size):
    printed = run(tmp_path, f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))")
    assert "is the disk full?" in printed or "File too large" in printed
    assert run(tmp_path) == COMPILED


def test_a_home_with_spaces_and_accents(tmp_path):
    home = tmp_path / "Zoë d'Arc $HOME; 家"
    assert run("", HOME=str(home), XDG_CACHE_HOME="", SINTER_SPILL="~/spill here") == COMPILED
    assert files_in(home / ".cache" / "sinter") and (home / "spill here").is_dir()


def test_bits_are_the_same_with_a_cold_and_a_warm_cache(tmp_path):
    source = "from small_training import Training; print(Training(2).losses())"
    assert run_python(source, SINTER_CACHE=str(tmp_path)) == run_python(source, SINTER_CACHE=str(tmp_path))
