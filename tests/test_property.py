"""Random programs give the CPU's answer, and the same bits however they are cut and fused."""

import contextlib

import pytest
import torch

from programs import Machine, digest, write_program
from support import DEVICE, assert_close, no_fallback, run_python

BIT_SEEDS = range(1000, 1012)


@pytest.mark.parametrize("seed", range(60))
def test_program_agrees_with_the_cpu(seed):
    lines = write_program(seed, whole=True, sums=True)
    print("\n".join(lines))
    with no_fallback():
        reads = Machine(DEVICE, whole=True).run(lines)
    assert_close(reads, Machine("cpu", whole=True).run(lines), rtol=0, atol=0)


@contextlib.contextmanager
def deterministic(enabled):
    torch.use_deterministic_algorithms(enabled)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def bits_of_programs(sums, stepwise=False):
    """Only deterministic mode promises the bits of sums."""
    programs = {seed: write_program(seed, whole=False, sums=sums) for seed in BIT_SEEDS}
    with deterministic(sums), no_fallback():
        return {seed: digest(Machine(DEVICE, whole=False).run(lines, stepwise)) for seed, lines in programs.items()}


@pytest.mark.parametrize("sums", [False, True], ids=["pointwise", "deterministic"])
def test_bits_do_not_depend_on_reads(sums):
    assert bits_of_programs(sums, stepwise=True) == bits_of_programs(sums)


def test_bits_do_not_depend_on_fusion():
    source = """
        import torch_sinter
        from test_property import bits_of_programs
        print(bits_of_programs(False), bits_of_programs(True))
    """
    assert run_python(source, SINTER_DEBUG="nofuse").strip() == f"{bits_of_programs(False)} {bits_of_programs(True)}"
