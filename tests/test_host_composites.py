"""Composite ops of PyTorch that dereference a data pointer. Without a kernel, each would crash the process."""

import pytest
import torch

from support import DEVICE, assert_close, compare, run_python

pytestmark = pytest.mark.filterwarnings("ignore:sinter. aten", "ignore:.*deprecated")
aten = torch.ops.aten


def test_sobol_engine_with_state_on_the_device():
    reference, engine = (torch.quasirandom.SobolEngine(3, scramble=True, seed=1) for _ in range(2))
    for name, value in vars(engine).items():
        if isinstance(value, torch.Tensor):
            setattr(engine, name, value.to(DEVICE))
    assert_close(*[(own.draw(4), own.fast_forward(3).draw(2)) for own in (engine, reference)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch._sobol_engine_initialize_state_(x.new_zeros(2, 30, dtype=torch.int64), 2),
        lambda x: torch._sobol_engine_scramble_(x[:2, :1].long().repeat(1, 30), x.new_ones(2, 30, 30).long(), 2),
        lambda x: torch.choose_qparams_optimized(x.flatten(), 16, 10, 0.1, 4),
        lambda x: torch._saturate_weight_to_fp16(x * 1e5),
        lambda x: torch._rowwise_prune(x, x[0] > x[0, 0], torch.int32),
        lambda x: torch._reshape_from_tensor(x, torch.tensor([2, -1]).to(x.device)),
        lambda x: torch._grid_sampler_2d_cpu_fallback(x[None, None], x.view(1, 2, 4, 2), 0, 0, False),
        lambda x: aten.range.out_(1, 4, out=x.detach()[0].clone()),
    ],
)
def test_op_matches_cpu(function):
    compare(function, torch.randn(4, 4), fallback=True)


def test_gradients():
    def sample(x, shape):
        return torch._grid_sampler_2d_cpu_fallback(x[None, None], torch._reshape_from_tensor(x, shape), 0, 0, False)

    compare(sample, torch.randn(4, 4, requires_grad=True), torch.tensor([1, 2, 4, 2]), fallback=True)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch was built without oneDNN")
def test_mkldnn_convolution():
    def convolve(x, weight):
        return torch.mkldnn_convolution(x, weight, None, (0, 0), (1, 1), (1, 1), 1)

    compare(convolve, torch.randn(1, 2, 4, 4), torch.randn(3, 2, 2, 2), fallback=True)


def test_packed_weights_are_rejected():
    with pytest.raises(NotImplementedError, match="fbgemm_pack_gemm_matrix_fp16 uses packed weights"):
        aten.fbgemm_pack_gemm_matrix_fp16(torch.ones(2, 2).to(DEVICE))


def test_no_composite_op_crashes():
    """Calls each composite op that has no kernel for the device with guessed arguments. Exceptions are expected."""
    source = """
        import contextlib, faulthandler, itertools, sys, warnings
        import torch, torch_sinter

        # The first two crash on the CPU too when their arguments are invalid, and the others do I/O.
        SKIPPED = ("_thnn_differentiable", "_test_", "_print", "from_file", "save")
        CONSTANTS = {"IntType": 1, "SymIntType": 1, "FloatType": 0.5, "BoolType": False, "NumberType": 1}

        def make_argument(kind, shape, dtype):
            if kind.kind() == "ListType":
                return [make_argument(kind.getElementType(), shape, dtype) for _ in range(2)]
            if kind.kind() == "TensorType":
                return torch.ones(shape, dtype=dtype).to("sinter")
            return CONSTANTS.get(kind.kind())

        faulthandler.enable()
        warnings.simplefilter("ignore")
        has_kernel, success_count = torch._C._dispatch_has_kernel_for_dispatch_key, 0
        for name in torch._C._dispatch_get_all_op_names():
            is_composite = any(has_kernel(name, f"Composite{kind}Autograd") for kind in ("Implicit", "Explicit"))
            if not name.startswith("aten::") or not is_composite or any(word in name for word in SKIPPED):
                continue
            # Generated overloads only forward to a kernel, and the fallbacks of linalg would compile kernels.
            op = torch._library.utils.lookup_op(name)
            if torch.Tag.generated in op.tags or "linalg" in name:
                continue
            print(name, file=sys.stderr, flush=True)
            parameters = [parameter for parameter in op._schema.arguments if not parameter.has_default_value()]
            for shape, dtype in itertools.product([(2,), (2, 2), (2, 2, 2, 2)], [torch.float32, torch.int64]):
                with contextlib.suppress(Exception):
                    op(**{parameter.name: make_argument(parameter.type, shape, dtype) for parameter in parameters})
                    success_count += 1
                    break
        print(success_count)
    """
    assert int(run_python(source)) > 500
