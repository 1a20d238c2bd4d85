"""Runs the other tests on the GPU targets, and tests how a target is chosen and how it fails. It needs no GPU."""

import os
import sys

import pytest

from stand_ins import harness, lavapipe, metal, run, run_core_tests, run_tests
from support import run_python

ENVIRONMENTS = {"vulkan": lavapipe, "cuda": harness, "metal": metal}


@pytest.mark.parametrize(("subgroup", "pattern"), [(8, "*/vulkan_small"), (16, "*/vulkan_large")])
def test_vulkan_kernels(subgroup, pattern):
    run_core_tests(pattern, lavapipe(subgroup))


@pytest.mark.parametrize(("subgroup", "names"), [(8, ["property", "gpu", "models"]), (16, ["gpu", "capture"])])
def test_vulkan_device(subgroup, names):
    run_tests(names, lavapipe(subgroup))


def test_cuda_kernels_spill_nothing_and_use_tensor_cores(tmp_path):
    log = tmp_path / "log"
    run_core_tests("*/cuda_*", harness(f"log={log}") | {"SINTER_CACHE": str(tmp_path)})
    kernels = [line.split() for line in log.read_text().splitlines()]
    assert [kernel for kernel in kernels if kernel[3] != "0"] == []
    narrow = {(architecture, name, mma) for architecture, name, _, _, mma in kernels if name.endswith("16")}
    names = ("matmul16", "attention16", "attention_backward16")
    assert narrow == {(architecture, name, "1") for architecture in ("sm_80", "sm_90") for name in names}


def test_cuda_device():
    run_tests(["gpu", "models"], harness())


CHOOSE = """
    import os, torch, torch_sinter
    os.dup2(1, 2)
    try:
        x = torch.ones(20, 20, dtype=torch.bfloat16).to("sinter")
        print((x @ x).sum().item(), torch.sinter.target())
    except RuntimeError as error:
        print("raised", error)
"""


def test_software_is_used_only_when_asked_for():
    assert run_python(CHOOSE, **lavapipe() | {"SINTER_TARGET": "", "CUDA_VISIBLE_DEVICES": ""}) == "8000.0 cpu\n"


def test_a_gpu_is_the_default():
    assert run_python(CHOOSE, **harness() | {"SINTER_TARGET": ""}) == "8000.0 cuda\n"


def test_a_feature_that_fails_its_self_check_is_turned_off():
    printed = run_python(CHOOSE, **harness("spoil_matrices"))
    assert "self-check for the matrix unit in bfloat16, so that is turned off" in printed
    assert printed.endswith("8000.0 cuda\n")


def test_a_target_that_fails_its_self_check_is_passed_over_or_refused():
    environment = harness("spoil_shuffles") | {"VK_DRIVER_FILES": os.devnull}
    printed = run_python(CHOOSE, **environment | {"SINTER_TARGET": ""})
    assert "self-check for reductions" in printed
    assert printed.endswith("The cuda target is passed over.\n8000.0 cpu\n")
    assert run_python(CHOOSE, **environment).startswith("raised sinter: host harness")


def test_the_self_check_s_verdict_is_remembered():
    source = "import torch, torch_sinter; print(torch.sinter.target())"
    run_python(source, **harness())
    # The check would lose the device with its first launch.
    assert run_python(source, **harness("lose_after=1")) == "cuda\n"


@pytest.mark.parametrize("target", ENVIRONMENTS)
def test_a_lost_device_raises_at_every_read(target):
    source = """
        import torch, torch_sinter
        x, errors = torch.ones(4).to("sinter"), []
        for _ in range(40):
            try:
                x = x + 1
                x.cpu()
            except RuntimeError as error:
                errors.append(str(error))
        assert 3 < len(errors) < 40, errors
        print(errors[0])
    """
    run_python(CHOOSE, **ENVIRONMENTS[target]())  # the self-check is done with
    environment = harness() | ENVIRONMENTS[target]() | {"HARNESS": "lose_after=20"}
    message = {"vulkan": "device was lost", "cuda": "launch failure", "metal": "Impacting Interactivity"}[target]
    assert message in run_python(source, **environment)


@pytest.mark.parametrize("target", ENVIRONMENTS)
def test_a_failed_allocation_raises_and_the_device_goes_on(target):
    source = """
        import pytest, torch, torch_sinter
        x = torch.ones(4).to("sinter")
        with pytest.raises(torch.OutOfMemoryError):
            # Less than the device's memory, but more than any stand-in gives at once.
            large = torch.zeros(torch.sinter.mem_get_info()[1] * 9 // 10, dtype=torch.uint8, device="sinter")
            torch.sinter.synchronize()
        print((x + 1).tolist())
    """
    assert run_python(source, **ENVIRONMENTS[target]()) == "[2.0, 2.0, 2.0, 2.0]\n"


@pytest.mark.parametrize("target", ["vulkan", "metal"])
def test_oversized_tensor_names_the_allocation_limit(target):
    source = """
        import torch, torch_sinter
        try:
            x = torch.zeros(torch.sinter.stats()["budget_bytes"] * 9 // 10, dtype=torch.uint8, device="sinter")
            torch.sinter.synchronize()
        except torch.OutOfMemoryError as error:
            print(error)
    """
    environment = metal("memory=4000000000") if target == "metal" else lavapipe()
    message = run_python(source, **environment)
    assert f"the largest allocation that the {target} driver allows is " in message
    assert "SINTER_MEMORY" not in message


@pytest.mark.parametrize("target", ["cuda", "metal"])
def test_a_forked_child_gets_a_clear_error(target):
    source = """
        import os, torch, torch_sinter
        x = torch.ones(4).to("sinter")
        if os.fork() == 0:
            try:
                x.cpu()
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "spawn" in run_python(source, **ENVIRONMENTS[target]())


def test_the_doctor_describes_each_target(tmp_path):
    environment = metal() | {"SINTER_TARGET": "", "HOME": str(tmp_path), "SINTER_CACHE": "~/a cache"}
    report = run([sys.executable, "-m", "torch_sinter", "doctor"], environment | {"VK_DRIVER_FILES": os.devnull})
    for line in (
        "metal:\n  device: host harness M3 Max\n",
        "passes: indexing, reductions",
        "lacks: float64",
        "crossover: ",
        "vulkan:\n  passed over: ",
        "cpu:\n  device: the processor",
        "in use: metal\nkernel cache: ~/a cache\n  cpu: ",
    ):
        assert line in report
    assert str(tmp_path) + os.sep not in report


def test_compile_only_emulator_rejects_no_kernel(tmp_path):
    cache = {"SINTER_CACHE": str(tmp_path)}
    start = "import torch, torch_sinter; torch.sinter.target()"
    run_python(start, **harness() | cache)
    source = f"""
        {start}
        (torch.ones(5).to("sinter") * 3).cpu()
        print(torch.sinter.stats()["launches_by_target"])
    """
    assert run_python(source, **harness("compile_only") | cache) == "{'cuda': 1}\n"
