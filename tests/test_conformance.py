"""A seeded sample of `make conformance`, that its comparison rejects wrong results, and that its page is current."""

import math
import sys

import pytest
import torch

from conformance import matrix, processes, table
from conformance.accuracy import measure_error
from conformance.comparison import Sample, compare_samples, compute_gradients, copy_arguments, name_tensors
from conformance.results import Result, ResultStore, Task
from support import DEVICE, run_python

PAGE = table.PATH.read_text()
IS_CURRENT = torch.__version__.startswith(f"{table.parse_version(PAGE)}.")
# The number of entries to select for each check and dtype.
ENTRY_COUNTS = {("values", dtype): 40 if dtype == "float32" else 10 for dtype in matrix.DTYPES}
ENTRY_COUNTS |= {("second_order", "float64"): 10, ("variants", "float32"): 20, ("errors", "float32"): 40}
ENTRY_COUNTS |= {("modules", "float32"): 10, ("optimizers", "float32"): 2}


def test_selected_entries_pass_with_their_published_status():
    # Importing PyTorch's databases changes its global settings, so they get a separate process.
    source = f"""
        import random
        from conformance import causes, matrix, table, worker
        from conformance.results import Task

        page = table.PATH.read_text()
        for check, target, dtype, sample_count, _ in (x for x in matrix.CONFIGURATIONS if x.target == "cpu"):
            entries = [entry for entry in worker.list_entries(check, dtype) if (entry, dtype) not in causes.CAUSES]
            for entry in random.Random(check + dtype).sample(entries, {ENTRY_COUNTS}[check, dtype]):
                result = worker.run_task(Task(check, target, dtype, entry, sample_count))
                status = table.format_status(result)
                is_published = check == "values" and {IS_CURRENT}
                if result.failures or (is_published and status != table.parse_cpu_status(page, entry, dtype)):
                    print(check, dtype, entry, status, result.failures, result.fallbacks)
    """
    assert run_python(source, SINTER_TARGET="cpu") == ""


@pytest.mark.skipif(not IS_CURRENT, reason="the page is for another release of PyTorch")
def test_page_lists_registered_kernels():
    assert table.parse_kernels(PAGE) == table.list_registered_kernels(), "run `make conformance`"


def is_accepted(actual, reference, baseline=None, dtype=torch.float32, operand_magnitude=1.0):
    """Takes lists of numbers. By default the CPU's result is the correctly rounded reference."""
    reference = torch.tensor(reference, dtype=torch.float64)
    baseline = reference.to(dtype) if baseline is None else torch.tensor(baseline, dtype=dtype)
    alternate = reference.float() if dtype == torch.float64 else reference
    actual = torch.tensor(actual, dtype=dtype)
    return measure_error("output", actual, baseline, alternate, dtype, operand_magnitude).is_accepted


@pytest.mark.parametrize(
    ("dtype", "accepted_error", "rejected_error", "magnitudes"),
    [
        (torch.float64, 1e-15, 1e-11, (1e-30, 1, 1e30)),
        (torch.float32, 1e-6, 1e-4, (1e-30, 1, 1e30)),
        (torch.bfloat16, 8e-3, 6e-2, (1e-30, 1, 1e30)),
        (torch.float16, 1e-3, 1e-2, (1e-4, 1, 1e4)),
    ],
)
def test_tolerance_scales_with_values(dtype, accepted_error, rejected_error, magnitudes):
    for magnitude in magnitudes:
        expected = [magnitude * x for x in (1.1, -2.3, 0.7)]
        assert is_accepted([x * (1 + accepted_error) for x in expected], expected, dtype=dtype)
        assert not is_accepted([x * (1 + rejected_error) for x in expected], expected, dtype=dtype)


def test_large_element_does_not_hide_errors_in_small_ones():
    assert not is_accepted([1e6, 1.1e-3, 2e-3, 3e-3], [1e6, 1e-3, 2e-3, 3e-3])


def test_cancellation_to_zero_is_measured_against_operands():
    for reference in ([0.0, 0.0], [1e-17, -2e-17]):
        assert is_accepted([1e-7, 0.0], reference, baseline=[0.0, 0.0])
        assert not is_accepted([1e-3, 0.0], reference, baseline=[0.0, 0.0])
        assert not is_accepted([1e-7, 0.0], reference, baseline=[0.0, 0.0], operand_magnitude=1e-6)


def test_ill_conditioned_result_is_bounded_by_cpu_error():
    assert is_accepted([1.003], [1.0], baseline=[0.999])
    assert not is_accepted([1.005], [1.0], baseline=[0.999])
    # The CPU's relative error in a small element does not apply to a large one.
    assert not is_accepted([1e-6, 1e-6, 1.01], [1e-6, 1e-6, 1.0], baseline=[1.05e-6, 1e-6, 1.0])


def test_discontinuity_does_not_widen_bound():
    assert is_accepted([3.0, 5.0], [2.0, 5.0], baseline=[3.0, 5.0])
    assert not is_accepted([2.0, 5.1], [2.0, 5.0], baseline=[3.0, 5.0])


def test_nan_and_infinity_must_match():
    assert is_accepted([math.nan, math.inf, 1.0], [math.nan, math.inf, 1.0])
    for actual, expected in [(math.nan, 1.0), (1.0, math.nan), (-math.inf, math.inf), (1e38, math.inf)]:
        assert not is_accepted([actual, 1.0], [expected, 1.0])


def test_integers_must_be_equal():
    expected = torch.tensor([2**60])
    assert not measure_error("output", expected + 1, expected, expected, torch.int64, 0.0).is_accepted


def make_sample(function, x):
    def run(device, float_dtype):
        argument = copy_arguments(x, device, float_dtype)
        output = function(argument)
        return {"output": output} | name_tensors("gradient", compute_gradients([output], [argument]))

    return Sample("sample", run, [x])


@pytest.mark.parametrize(("dtype", "factor"), [(torch.float32, 1.001), (torch.bfloat16, 1.125)])
def test_small_wrong_gradient_fails(dtype, factor):
    def compare_with_gradient_factor(gradient_factor):
        def scale_down(x):
            if x.device.type == DEVICE:
                x.register_hook(lambda gradient: gradient * gradient_factor)
            return x * 1e-6

        return compare_samples([make_sample(scale_down, torch.randn(8, dtype=dtype, requires_grad=True))], dtype)

    assert compare_with_gradient_factor(1.0).status == "native"
    (failure,) = compare_with_gradient_factor(factor).failures
    assert failure.startswith("sample, gradient 0: relative error")


def test_entry_without_compared_sample_is_unchecked():
    rejected, empty = make_sample(torch.linalg.inv, torch.ones(3)), make_sample(torch.neg, torch.ones(0))
    cpu_only = Sample("sample", lambda device, float_dtype: {"output": torch.ones(3)}, [])
    assert compare_samples([], torch.float32).status == "unchecked"
    result = compare_samples([rejected, empty, cpu_only], torch.float32)
    assert (result.status, result.compared_count, result.skipped_count) == ("unchecked", 0, 3)


def test_skipped_samples_do_not_count_towards_limit():
    rejected, empty = make_sample(torch.linalg.inv, torch.ones(3)), make_sample(torch.neg, torch.ones(0))
    valid = make_sample(torch.neg, torch.ones(3))
    result = compare_samples([rejected, empty, valid, valid, valid], torch.float32, max_count=2)
    assert (result.status, result.compared_count) == ("native", 2)


def test_random_entry_does_not_count_as_passing():
    result = compare_samples([make_sample(f, torch.ones(3)) for f in (torch.rand_like, torch.neg)], torch.float32)
    assert (result.status, result.compared_count, result.random_count) == ("random", 1, 1)


def test_wrong_dtype_fails():
    sample = make_sample(lambda x: x.half() if x.device.type == DEVICE else x, torch.ones(3))
    with pytest.raises(AssertionError, match="float16"):
        compare_samples([sample], torch.float32)


def test_pretrained_check_rejects_one_small_wrong_gradient():
    from conformance import pretrained

    reference = {"loss": torch.ones(1), "gradient of a": torch.randn(9), "gradient of b": torch.randn(9) * 1e-8}
    reference = {name: x.double() for name, x in reference.items()}
    baseline = {name: x.float() for name, x in reference.items()}
    assert pretrained.list_failures(baseline, baseline, reference) == []
    (failure,) = pretrained.list_failures(baseline | {"gradient of b": torch.zeros(9)}, baseline, reference)
    assert failure.startswith("gradient of b")


def make_failing_result():
    expected = torch.ones(1)
    measurement = measure_error("output", expected * 3, expected, expected.double(), torch.float32, 1.0)
    return Result(compared_count=1, measurements=[measurement])


def test_store_keeps_latest_result_for_each_torch_version(tmp_path):
    task, store = Task("values", "cpu", "float32", "add", 8), ResultStore(tmp_path, "2.16")
    store.add_result(task, Result(compared_count=8))
    store.add_result(task, make_failing_result())
    assert ResultStore(tmp_path, "2.16").results == {task: make_failing_result()}
    assert ResultStore(tmp_path, "2.11").results == {}


def test_worker_crash_fails_only_its_task(monkeypatch):
    source = """if True:
        import os, sys
        print("ready", flush=True)
        for line in sys.stdin:
            if "crash" in line:
                os._exit(3)
            print('{"compared_count": 1, "measurements": []}', flush=True)
    """
    monkeypatch.setattr(processes, "WORKER_COMMAND", [sys.executable, "-c", source])
    tasks = [Task("values", "cpu", "float32", entry, 8) for entry in ("add", "crash", "mul")]
    assert [result.status for _, result in processes.run_tasks("cpu", tasks)] == ["native", "FAILS", "native"]


def test_page_counts_each_status_separately():
    results = {
        Task("values", "cpu", "float32", "add", 8): Result(compared_count=8),
        Task("values", "cpu", "float32", "rand", 8): Result(random_count=8),
        Task("values", "cpu", "float32", "shape", 8): Result(skipped_count=8),
        Task("values", "cpu", "float32", "sin", 8): make_failing_result(),
        Task("values", "cuda", "float32", "add", 1): Result(compared_count=1),
        Task("values", "cpu", "int64", "add", 8): Result(compared_count=8, fallbacks=["aten::add"]),
    }
    page = table.format_page(results, {("sin", "float32"): "A cause."})
    assert "| cpu | float32 | 8 | 9 | 4 | 1 | 0 | 1 | 1 | 1 |\n" in page
    assert "| random | `rand` |\n| unchecked | `shape` |\n" in page
    assert "| `sin` | f32 | cpu | 1.0e+00 | A cause. |\n" in page
    assert "| `add` | f32 i64 | native; fallback in i64 | not run | native in f32 | not run |\n" in page
    assert [table.parse_cpu_status(page, "add", dtype) for dtype in ("float32", "int64")] == ["native", "fallback"]
