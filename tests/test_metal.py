"""The metal target on its stand-in: Metal's rules, the dialect, and faults that are planted there."""

import ast
import os
import re
import sys

import pytest

from metal_lint import lint
from stand_ins import metal, pyobjc_metadata, run_core_tests, run_tests
from support import run_python


def assert_clean(folder):
    sources = [path.read_text() for path in folder.glob("*.metal")]
    assert any("simdgroup_multiply_accumulate" in source and "MULTIPLY(x" in source for source in sources)
    assert [finding for source in sources for finding in lint(source)] == []


@pytest.mark.parametrize("chip", ["m1", "m3"])
def test_kernels(chip, tmp_path):
    run_core_tests("*/metal_*", metal(f"{chip} no_leaks sources={tmp_path}"))
    assert_clean(tmp_path)


def test_device(tmp_path):
    run_tests(["property", "gpu", "models"], metal(f"m1 sources={tmp_path}"))
    assert_clean(tmp_path)


@pytest.mark.skipif(sys.platform != "darwin", reason="needs a Mac")
def test_this_mac():
    if run_python("import torch, torch_sinter; print(torch.sinter.target())", SINTER_TARGET="") != "metal\n":
        pytest.skip("this Mac's GPU is not used: see `python -m torch_sinter doctor`")
    run_tests(["property", "gpu", "models"], {"SINTER_TARGET": "metal"})


@pytest.mark.parametrize(
    ("rule", "source"),
    [
        ("a type that Metal lacks", "double x;"),
        ("a reserved name", "const i32 half = 2;"),
        ("a function that Metal lacks", "x = log1p(y);"),
        ("a function that is wrong for some numbers", "x = metal::tanh(y);"),
        ("more than 31 buffers", "device f32* x [[buffer(31)]]"),
        ("no limit on threads", "kernel void f()"),
        ("a device pointer from a computed address", "*reinterpret_cast<device f32*>(b0 + u64(i * 4)) = x;"),
        ("a device pointer from a computed address", "reinterpret_cast<DEVICE type*>(u64(address))[0] = x;"),
        ("a device pointer from a computed address", "*(device u32x4*)address = x;"),
        ("a device pointer from a computed address", "AT_f32(b0 + u64(i * 4), 0) = x;"),
        ("a device pointer from a computed address", "AT_u32x4(x7, 0) = x;"),
        ("a device pointer from a computed address", "const u64 b1 = b0 + u64(i * 4);"),
        ("a bare remainder", "x = (y / 3) % 5;"),
        ("a bare remainder", "x = OPAQUE(y) / z % 5;"),
        ("a pointer with no address space", "x = *(const f32*)y;"),
    ],
)
def test_the_lint_finds(rule, source):
    assert [found for found, _ in lint(source)] == [rule]


# ---- The stand-in itself

# Foundation's, and those whose types pyobjc asks the system for. The types are as in Apple's headers.
NOT_IN_METADATA = {
    "new": "@",
    "retain": "@",
    "release": "v",
    "respondsToSelector:": "Z ^v",
    "firstObject": "@",
    "stringWithUTF8String:": "@ *",
    "UTF8String": "*",
    "localizedDescription": "@",
    "setLanguageVersion:": "v Q",
    "setMathMode:": "v q",
    "setMathFloatingPointFunctions:": "v q",
}


def apple_types(metadata):
    for call in ast.walk(ast.parse(metadata)):
        if not (isinstance(call, ast.Call) and getattr(call.func, "id", "") == "r"):
            continue
        selector = call.args[1].value.decode()
        found = ast.literal_eval(re.sub(r"sel32or64\((.*?), (.*?)\)", r"\2", ast.unparse(call.args[2])))
        parts = [found.get("retval", {"type": b"v"}), *found.get("arguments", {}).values()]
        yield selector, " ".join(os.fsdecode(part.get("type", "?")) for part in parts)


def test_selectors_and_constants_are_apple_s():
    source = """
        import ctypes
        describe = ctypes.CDLL(None).harness_describe
        describe.restype = ctypes.c_char_p
        print(describe().decode(), end="")
    """
    metadata = pyobjc_metadata()
    types = dict(apple_types(metadata)) | NOT_IN_METADATA
    # Protocols that share a selector share an entry, and one of them has a signed status.
    types["status"] = types["status"].upper()
    ours = [line.split(" ", 1) for line in run_python(source, **metal()).splitlines()]
    assert len(ours) > 50
    for name, rest in ours:
        assert f"${name}@{rest[2:]}$" in metadata if rest.startswith("=") else types[name] == rest, name


# ---- Faults

STEP = """
    import os, torch, torch_sinter
    os.dup2(1, 2)
    def step(x, dtype):
        return ((x.to(dtype) @ x.to(dtype)).float().sum(0) * x.tan(), x.softmax(1))
    x = torch.randint(-4, 4, (40, 40)).float()
    for dtype in (torch.float32, torch.bfloat16, torch.float32):
        ours = step(x.to("sinter"), dtype)
        torch.sinter.synchronize()
        torch.testing.assert_close([y.cpu() for y in ours], list(step(x, dtype)), rtol=1e-4, atol=1e-4)
    print(sorted(torch.sinter.stats()["launches_by_target"]))
"""


def step(options, cache):
    return run_python(STEP, **metal(options) | {"SINTER_CACHE": str(cache)})


def test_a_wrong_layout_turns_off_only_the_16_bit_fragments(tmp_path):
    *messages, targets = step("spoil_layout", tmp_path).splitlines()
    assert [re.findall("matrix unit in (.*), so that is turned off", line) for line in messages] == [
        ["bfloat16"],
        ["float16"],
    ]
    assert targets == "['metal']"


def test_a_wrong_matrix_unit_is_turned_off(tmp_path):
    printed = step("spoil_matrices", tmp_path)
    assert "matrix unit in float32, so that is turned off" in printed
    assert printed.endswith("['metal']\n")


# One of the constants in exp, which the self-check does not use.
LOG2_E = "0x3fb8aa3b"


@pytest.mark.parametrize(
    ("fault", "reason"), [("miscompile", "results differ"), ("reject", "is rejected"), ("few_threads", "32 threads")]
)
def test_a_bad_kernel_s_work_goes_to_the_processor(fault, reason, tmp_path):
    for _ in ("cold", "warm"):
        printed = step(f"{fault}={LOG2_E}", tmp_path)
        assert printed.count("one sweeps kernel runs on the cpu target") == 1
        assert reason in printed
        assert printed.endswith("['cpu', 'metal']\n")


def test_validation_needs_no_c_compiler_and_runs_once(tmp_path):
    def count_dispatches(name):
        sources, log = tmp_path / name, tmp_path / f"{name}.log"
        sources.mkdir()
        environment = metal(f"sources={sources} log={log}") | {"SINTER_CACHE": str(tmp_path), "CC": "none"}
        output = run_python(STEP + "    print(torch.sinter.stats()['launches'])", **environment).splitlines()
        assert output[0] == "['metal']"
        return len(log.read_text().split()), int(output[1])

    dispatch_count, launch_count = count_dispatches("cold")
    assert dispatch_count > launch_count
    assert count_dispatches("warm") == (launch_count, launch_count)
    # Each plan is compiled in one call.
    assert len(list((tmp_path / "warm").iterdir())) == 2


def test_compiler_error_in_self_check_is_not_cached(tmp_path):
    assert "matrix unit in float32, so that is turned off" in step("reject=MULTIPLY(x", tmp_path)
    assert step("", tmp_path) == "['metal']\n"


def test_memory_stays_under_the_working_set():
    source = """
        import pytest, torch, torch_sinter
        held = []
        with pytest.raises(torch.OutOfMemoryError):
            for _ in range(10):
                held.append(torch.ones(50_000_000, dtype=torch.uint8).to("sinter"))
        print(len(held), held[0][-1].item())
    """
    assert run_python(source, **metal("memory=400000000")) == "5 1\n"


def test_processes_share_the_working_set():
    source = """
        import subprocess, sys, torch, torch_sinter
        UPLOAD = "import torch, torch_sinter; x = torch.ones(220_000_000, dtype=torch.uint8).to('sinter'); x[0].item()"
        exec(UPLOAD)
        command = [sys.executable, "-c", UPLOAD]
        print("OutOfMemoryError" in subprocess.run(command, capture_output=True, text=True).stderr)
        del x
        torch.sinter.empty_cache()
        print(subprocess.run(command).returncode)
    """
    assert run_python(source, **metal("memory=410000000")) == "True\n0\n"


def test_other_threads_have_pools():
    source = """
        import torch, torch_sinter
        from concurrent.futures import ThreadPoolExecutor
        print(*ThreadPoolExecutor(4).map(lambda i: (torch.ones(3).to("sinter") * i).sum().item(), range(4)))
    """
    assert run_python(source, **metal()) == "0.0 3.0 6.0 9.0\n"


def test_metal_does_not_start_in_a_forked_child():
    source = """
        import os, torch, torch_sinter
        if os.fork() == 0:
            try:
                torch.sinter.target()
            except RuntimeError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert "spawn" in run_python(source, **metal())
