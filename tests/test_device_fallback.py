"""Ops that run on PyTorch's CPU kernels. Factorizations, Fourier transforms and a few complex ops always do."""

import pytest
import torch

from support import DEVICE, assert_close, compare, counting, run_python

pytestmark = pytest.mark.filterwarnings("ignore:sinter")


def complex_randn(*shape):
    return torch.randn(shape, dtype=torch.complex64)


def test_each_call_is_counted_by_name():
    x = complex_randn(3).to(DEVICE)
    with counting() as moved:
        x.sinc().sinc().prod()
    assert moved["fallbacks"] == {"aten::sinc": 2, "aten::prod": 1}


def test_each_op_is_named_once():
    printed = run_python(
        """
        import warnings, torch, torch_sinter
        x = torch.ones(2, dtype=torch.complex64).to("sinter")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            x.sinc().sinc().prod()
        print(*[str(warning.message).split()[1] for warning in caught])
        """,
        SINTER_FALLBACK="warn",
    )
    assert printed.split() == ["aten::sinc", "aten::prod"]


def test_fallback_error_raises_before_any_write_and_lets_pytorchs_errors_through():
    run_python(
        """
        import pytest, torch, torch_sinter
        x = torch.ones(2, dtype=torch.complex64).to("sinter")
        with pytest.raises(NotImplementedError, match="aten::sinc.*SINTER_FALLBACK=error"):
            x.sinc_()
        assert x.tolist() == [1, 1] and not torch.sinter.stats()["fallbacks"]
        with pytest.raises(RuntimeError, match="inconsistent tensor size"):
            x.dot(x[:1])
        """,
        SINTER_FALLBACK="error",
    )


def test_an_error_of_the_cpu_kernel_counts_as_nothing():
    x = complex_randn(3).to(DEVICE)
    with counting() as moved, pytest.raises(RuntimeError, match="inconsistent tensor size"):
        x.dot(x[:2])
    assert moved["fallbacks"] == {}


def test_results_keep_their_strides():
    compare(torch.linalg.qr, torch.randn(4, 3), fallback=True)
    compare(lambda x: x.t().sinc(), complex_randn(3, 4), fallback=True)


def test_writes_go_through_views_and_leave_gaps_alone():
    compare(lambda x: x[1:, ::2].cumprod_(1), complex_randn(30, 6), fallback=True)


def test_an_out_argument_is_resized_and_returned():
    def solve(x):
        out = x.new_empty(0)
        assert torch.linalg.inv(x, out=out) is out
        return out

    compare(solve, complex_randn(3, 3), fallback=True)


def test_overlapping_arguments_raise_as_on_the_cpu():
    x = complex_randn(5).to(DEVICE)
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.sinc(x.clone(), out=x[:1].expand(5))
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.cat([x[:2], x[:2]], out=x[1:])


def test_a_derived_out_form_leaves_overlap_to_the_cpu_kernel():
    x = torch.ones(5).to(DEVICE)
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.cat([x[:2], x[:2]], out=x[1:])


def test_lists_and_conjugate_views():
    compare(lambda a, b: torch.cat([a, b, a]).view(torch.int16), *torch.ones(2, 3, dtype=torch.uint16), fallback=True)
    compare(lambda a: torch.linalg.solve(a.mH, a), complex_randn(3, 3), fallback=True)


def test_indices_and_scalars_may_stay_on_the_cpu():
    host, rows = complex_randn(4, 3), torch.tensor([2, 0])
    x = host.to(DEVICE)
    assert_close((x[:, rows], x * torch.tensor(2j)), (host[:, rows], host * 2j))


def test_other_cpu_tensors_do_not_mix_with_the_devices():
    host = complex_randn(3)
    x = host.to(DEVICE)
    for mistake in (
        lambda: x.dot(host),
        lambda: torch.dot(x, x, out=host[0]),
        lambda: host[torch.tensor([0]).to(DEVICE)],
    ):
        with pytest.raises(RuntimeError, match=r"same device|out tensor to have device"):
            mistake()


def test_a_random_fallback_follows_the_devices_generator_alone():
    def draw(generator=None):
        return torch.empty(50, dtype=torch.uint16, device=DEVICE).random_(0, 999, generator=generator)

    torch.sinter.manual_seed(1)
    cpu_state = torch.get_rng_state()
    first, second, again = draw(), draw(), draw(torch.Generator(DEVICE).manual_seed(1))
    assert first.tolist() == again.tolist() != second.tolist()
    assert torch.equal(torch.get_rng_state(), cpu_state)
    with pytest.raises(RuntimeError, match="Expected a 'sinter' device type for generator"):
        draw(torch.Generator())


def test_a_random_fallback_without_a_generator_argument_does_too():
    x = complex_randn(50).to(DEVICE)
    cpu_state = torch.get_rng_state()
    masks = []
    for seed in (1, 2, 1):
        torch.sinter.manual_seed(seed)
        masks.append(torch.native_dropout(x, 0.5, True)[1].tolist())
    assert masks[0] == masks[2] != masks[1]
    assert torch.equal(torch.get_rng_state(), cpu_state)


@pytest.mark.skipif(torch.sinter.target() == "cuda", reason="the GPU has memory of its own")
def test_factorizations_and_transforms_read_their_operands_in_place():
    host = torch.randn(64, 64) + 20 * torch.eye(64)
    x = host.to(DEVICE)
    with counting() as moved:
        factors = torch.linalg.lu_factor_ex(x * 2)
        spectrum = torch.fft.rfft(x)
    assert moved["bytes_copied"] == spectrum.nbytes  # this kernel makes its own result
    assert_close((factors, spectrum), (torch.linalg.lu_factor_ex(host * 2), torch.fft.rfft(host)))


def test_a_write_in_place_waits_for_earlier_readers():
    def overwrite(x):
        earlier = x * 2
        return earlier, x.sinc_() * 3

    compare(overwrite, complex_randn(5), fallback=True)


def test_quantized_results_are_refused():
    with pytest.raises(NotImplementedError, match="no quantized"):
        torch.quantize_per_tensor(torch.ones(2).to(DEVICE), 0.1, 0, torch.qint8)
