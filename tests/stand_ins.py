"""The environments in which the GPU targets run without a GPU: lavapipe for vulkan, and else the host harness.

A test that lacks one is skipped, unless SINTER_TEST_TARGETS names its target.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
BUILD = Path(os.environ.get("SINTER_BUILD", Path(__file__).parents[1] / "build"))
HARNESS = BUILD / "harness" / "libcuda.so.1"


def _first(target, what, folders, pattern):
    for folder in folders:
        for path in sorted(Path(folder).glob(pattern)):
            return path
    assert target not in os.environ.get("SINTER_TEST_TARGETS", ""), f"the {target} target needs {what}"
    pytest.skip(f"the {target} target is not tested, for want of {what}")


def _libraries(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))


def lavapipe(subgroup=8):
    """Mesa's software driver, under the validation layer."""
    _first("vulkan", "a build with Vulkan's headers and shaderc", [BUILD], "has_vulkan")
    prefixes = [*filter(None, [os.environ.get("VULKAN_SDK")]), "/usr"]
    driver = _first("vulkan", "lavapipe", prefixes, "share/vulkan/icd.d/lvp_icd*.json")
    layer = _first("vulkan", "the validation layer", prefixes, "share/vulkan/explicit_layer.d/*khronos_validation.json")
    return {
        "SINTER_TARGET": "vulkan",
        "LD_LIBRARY_PATH": _libraries(driver.parents[3] / "lib"),
        "LP_NATIVE_VECTOR_WIDTH": str(32 * subgroup),
        "VK_DRIVER_FILES": str(driver),
        "VK_LAYER_PATH": str(layer.parent),
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_VALIDATE_SYNC": "1",
    }


def harness(options=""):
    """See harness/harness.h for the options."""
    _first("cuda", "the host harness", [HARNESS.parent], HARNESS.name)
    nvrtc = _first("cuda", "NVRTC 13, which PyTorch's CUDA wheels bring", sys.path, "nvidia/*/lib/libnvrtc.so.13")
    return {
        "SINTER_TARGET": "cuda",
        "LD_PRELOAD": str(HARNESS),
        "LD_LIBRARY_PATH": _libraries(nvrtc.parent),
        "HARNESS": options,
    }


def metal(options=""):
    """The stand-in for Metal. See harness/harness.h for the options."""
    library = _first("metal", "the host harness, which needs Linux and clang", [HARNESS.parent], "libmetal.so.1")
    return {"SINTER_TARGET": "metal", "LD_PRELOAD": str(library), "HARNESS": options}


def pyobjc_metadata():
    return _first("metal", "pyobjc's metadata", [sys.prefix], "pyobjc/Metal/_metadata.py").read_text()


def run(command, environment):
    """Returns what the command printed. It must succeed, with no complaint from a driver's layer or from validation."""
    finished = subprocess.run(
        command,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert finished.returncode == 0, finished.stdout[-8000:]
    for complaint in ("Validation ", "Please report this", "failed its self-check"):
        assert complaint not in finished.stdout, finished.stdout[max(0, finished.stdout.find(complaint) - 500) :][:8000]
    return finished.stdout


def run_core_tests(pattern, environment):
    required = {"SINTER_TEST_TARGETS": environment["SINTER_TARGET"]}
    run([BUILD / "sinter_tests", "--gtest_brief=1", f"--gtest_filter={pattern}"], environment | required)


def run_tests(names, environment):
    run([sys.executable, "-m", "pytest", "-q", "-s", *(TESTS / f"test_{name}.py" for name in names)], environment)
