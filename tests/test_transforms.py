"""torch.func, forward-mode AD, tracing, export and tensor subclasses, on the layers that the device fuses."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.export.passes import move_to_device_pass
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from support import DEVICE, assert_close, no_fallback, run_python

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:There is a performance drop")
TOLERANCES = {"rtol": 1e-4, "atol": 1e-5}


class Attention(nn.Module):
    """Causal, with two query heads for each key head. The last view needs the output in the query's layout."""

    def __init__(self):
        super().__init__()
        self.query, self.key = nn.Linear(8, 8), nn.Linear(8, 4)

    def forward(self, x):
        query, key = (layer(x).unflatten(2, (-1, 4)).transpose(1, 2) for layer in (self.query, self.key))
        output = F.scaled_dot_product_attention(query, key, key.sin(), is_causal=True, enable_gqa=True)
        return output.transpose(1, 2).reshape(x.shape)


class Recurrent(nn.Module):
    def __init__(self, layer_type):
        super().__init__()
        self.layer = layer_type(8, 4, batch_first=True)

    def forward(self, x):
        return self.layer(x)[0]


class ChannelsLastConvolution(nn.Module):
    """Whether `flatten` is a view or a copy depends on the strides of the convolution's result."""

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(2, 3, 3, padding=1)

    def forward(self, x):
        return self.convolution(x.unflatten(2, (4, 2)).permute(0, 3, 1, 2)).flatten(1)


MODULES = {
    "attention": Attention,
    "lstm": lambda: Recurrent(nn.LSTM),
    "gru": lambda: Recurrent(nn.GRU),
    "convolution": ChannelsLastConvolution,
}


def compute_per_sample_gradients(module, x):
    parameters = {name: parameter.detach() for name, parameter in module.named_parameters()}

    def compute_loss(parameters, sample):
        return func.functional_call(module, parameters, sample[None]).square().sum()

    return func.vmap(func.grad(compute_loss), (None, 0))(parameters, x)


def compute_jvp(module, x):
    return func.jvp(module, (x,), (x.cos(),))


def compute_dual_tangent(module, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(module(forward_ad.make_dual(x, x.cos()))).tangent


def compute_hessian_vector_product(module, x):
    return func.jvp(func.grad(lambda x: module(x).square().sum()), (x,), (x.cos(),))


def compute_batched_gradients(module, x):
    y = module(x.requires_grad_())
    return torch.autograd.grad(y, x, torch.stack([y.detach(), y.detach().cos()]), is_grads_batched=True)


def compute_gradients_with_aot_eager(module, x):
    torch._dynamo.reset()
    y = torch.compile(module, backend="aot_eager", dynamic=True)(x)
    return y, torch.autograd.grad(y.square().sum(), list(module.parameters()))


def make_modules(name):
    module = MODULES[name]()
    return module, copy.deepcopy(module).to(DEVICE)


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.parametrize(
    "transform",
    [
        compute_jvp,
        compute_dual_tangent,
        compute_hessian_vector_product,
        compute_batched_gradients,
        compute_gradients_with_aot_eager,
    ],
)
def test_transform_matches_cpu(transform, name):
    reference, module = make_modules(name)
    x = torch.randn(2, 3, 8)
    with no_fallback():
        actual = transform(module, x.to(DEVICE))
    # The CPU's fused kernels have no forward-mode derivatives.
    with sdpa_kernel(SDPBackend.MATH), torch.backends.mkldnn.flags(enabled=False):
        assert_close(actual, transform(reference, x), **TOLERANCES)


@pytest.mark.parametrize("name", MODULES)
def test_per_sample_gradients_match_a_loop(name):
    reference, module = make_modules(name)
    x = torch.randn(2, 3, 8)
    with no_fallback():
        actual = compute_per_sample_gradients(module, x.to(DEVICE))
    losses = reference(x).flatten(1).square().sum(1)
    gradients = [torch.autograd.grad(loss, list(reference.parameters()), retain_graph=True) for loss in losses]
    assert_close(list(actual.values()), [torch.stack(pair) for pair in zip(*gradients, strict=True)], **TOLERANCES)


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_jit_trace_depends_on_its_input(name):
    reference, module = make_modules(name)
    example, x = torch.randn(2, 2, 3, 8)
    traced = torch.jit._trace.trace(module.requires_grad_(False), example.to(DEVICE), check_trace=False)
    assert_close(traced(x.to(DEVICE)), reference(x), **TOLERANCES)


@pytest.mark.parametrize("name", MODULES)
@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_export_with_dynamic_shapes_runs_on_both_devices(name):
    reference, module = make_modules(name)
    # PyTorch unrolls a recurrent layer, which fixes its length.
    dims = (0,) if name in ("lstm", "gru") else (0, 1)
    shapes = ({dim: torch.export.Dim(f"size{dim}", min=2, max=64) for dim in dims},)
    program = torch.export.export(module, (torch.randn(2, 3, 8).to(DEVICE),), dynamic_shapes=shapes)
    x = torch.randn(5, 6 if 1 in dims else 3, 8)
    decomposed = program.run_decompositions()
    results = [program.module()(x.to(DEVICE)), decomposed.module()(x.to(DEVICE))]
    results.append(move_to_device_pass(decomposed, "cpu").module()(x))
    assert_close(results, [reference(x)] * 3, **TOLERANCES)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3)])
@pytest.mark.parametrize("value_width", [4, 6])
def test_attention_strides_match_fake_tensors(order, value_width):
    def get_strides():
        query, key, value = (
            torch.empty_permuted((2, 3, 5, width), order, device=DEVICE).zero_().requires_grad_()
            for width in (4, 4, value_width)
        )
        output = F.scaled_dot_product_attention(query, key, value)
        return [x.stride() for x in (output, *torch.autograd.grad(output.sum(), (query, key, value)))]

    real = get_strides()
    with FakeTensorMode():
        assert get_strides() == real


class OpRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.add(op.name().removeprefix("aten::"))
        return op(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("name", "op_name"),
    [
        ("attention", "_scaled_dot_product_fused_attention_overrideable_backward"),
        ("lstm", "mkldnn_rnn_layer_backward"),
        ("gru", "_thnn_fused_gru_cell_backward"),
    ],
)
def test_ordinary_training_keeps_the_fused_ops(name, op_name):
    loss = make_modules(name)[1](torch.randn(2, 3, 8).to(DEVICE)).sum()
    with OpRecorder() as recorder:
        loss.backward()
    assert op_name in recorder.names


class ScaledTensor(torch.Tensor):
    """A wrapper subclass that implements only the ops that a linear layer needs on the CPU."""

    def __new__(cls, values):
        self = torch.Tensor._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=values.device)
        self.inner = values
        return self

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return ScaledTensor(tensors["inner"])

    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        if op.name() in ("aten::detach", "aten::t", "aten::_to_copy"):
            return cls(op(args[0].inner, **kwargs or {}))
        assert op.name() == "aten::addmm", f"{op} reached the subclass"
        return op(*[2 * x.inner if isinstance(x, cls) else x for x in args])


def test_module_with_a_subclass_weight_moves_in_both_directions():
    layer, x = nn.Linear(3, 2), torch.randn(4, 3)
    expected = F.linear(x, 2 * layer.weight, layer.bias)
    layer.weight = nn.Parameter(ScaledTensor(layer.weight.detach()), requires_grad=False)
    assert_close(layer.to(DEVICE)(x.to(DEVICE)), expected)
    assert_close(layer.cpu()(x), expected)


def test_seeded_sample_of_opinfo():
    source = """
        import random, warnings
        from opinfo_transforms import TRANSFORMS, list_entries, run_check

        warnings.simplefilter("ignore")
        for check in [*TRANSFORMS, "cuda_dtypes"]:
            names = random.Random(check).sample(list_entries(check), 4 if check == "export" else 40)
            results = [run_check(check, names[:3], 1, True), run_check(check, names[3:], 1, False)]
            failures, passed_counts = zip(*results)
            assert failures == ([], []), failures
            assert sum(passed_counts) > 0, check
    """
    run_python(source)
