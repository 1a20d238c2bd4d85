// Composite ATen ops that dereference a tensor's data pointer without checking its device. The device's addresses are
// not mapped, so each needs a kernel here, or it ends the process with SIGSEGV.
#include <ATen/ops/range.h>
#include <torch/library.h>

#include <array>

#include "torch/define.h"
#include "torch/fallback.h"

namespace sinter::aten {
namespace {

// These run on the CPU, as counted fallbacks.
constexpr std::array kFallbackOps{
    "_grid_sampler_2d_cpu_fallback",
    "_grid_sampler_2d_cpu_fallback_backward",
    "_nnpack_spatial_convolution",
    "_rowwise_prune",
    "_sobol_engine_draw",
    "_sobol_engine_ff_",
    "_sobol_engine_initialize_state_",
    "_sobol_engine_scramble_",
    "choose_qparams_optimized",
    "fbgemm_linear_quantize_weight",
    "mkldnn_convolution",
};

// These make or take a packed weight: a CPU tensor that owns a C++ object, which no copy of its bytes preserves.
constexpr std::array kPackedWeightOps{
    "_wrapped_linear_prepack",
    "_wrapped_quantized_linear_prepacked",
    "fbgemm_linear_fp16_weight",
    "fbgemm_linear_fp16_weight.out",
    "fbgemm_linear_fp16_weight_fp32_activation",
    "fbgemm_linear_fp16_weight_fp32_activation.out",
    "fbgemm_linear_int8_weight",
    "fbgemm_linear_int8_weight_fp32_activation",
    "fbgemm_pack_gemm_matrix_fp16",
    "fbgemm_pack_quantized_matrix",
    "fbgemm_pack_quantized_matrix.KN",
    "quantized_gru_cell",
    "quantized_lstm_cell",
    "quantized_rnn_relu_cell",
    "quantized_rnn_tanh_cell",
};

void reject_packed_weight_op(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, "sinter: ", op.schema().name(),
                              " uses packed weights, which exist only on the CPU; move its inputs there with .cpu()");
}

Tensor reshape_from_tensor(const Tensor& x, const Tensor& shape) {
  TORCH_CHECK(shape.dim() == 1, "_reshape_from_tensor: shape must have 1 dimension, but has ", shape.dim());
  const Tensor host_shape = shape.cpu().contiguous();
  return x.reshape(IntArrayRef(host_shape.const_data_ptr<int64_t>(), host_shape.numel()));
}

// PyTorch's kernel writes to `weight`, though the schema does not say so.
Tensor saturate_weight(const Tensor& weight) {
  TORCH_CHECK(weight.scalar_type() == at::kFloat, "expected scalar type Float but found ", weight.scalar_type());
  constexpr double kMaxFloat16 = 65504;
  weight.variable_data().clamp_(-kMaxFloat16, kMaxFloat16);
  return weight;
}

Tensor& write_range(const c10::Scalar& start, const c10::Scalar& end, Tensor& out) {
  return at::range_outf(start, end, 1, out);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  for (const char* name : kFallbackOps) {
    if (schema_of(name) != nullptr) library.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
  }
  for (const char* name : kPackedWeightOps) {
    if (schema_of(name) == nullptr) continue;
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&reject_packed_weight_op>());
  }
  library.impl("_reshape_from_tensor", TORCH_FN(reshape_from_tensor));
  library.impl("_saturate_weight_to_fp16", TORCH_FN(saturate_weight));
  library.impl("range.out_", TORCH_FN(write_range));
}

// These have no derivative formula, so they must decompose above autograd.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("_reshape_from_tensor", TORCH_FN(reshape_from_tensor));
  library.impl("_saturate_weight_to_fp16", TORCH_FN(saturate_weight));
}

}  // namespace
}  // namespace sinter::aten
