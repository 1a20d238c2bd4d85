#include "torch/widening.h"

#include <ATen/native/Resize.h>
#include <torch/library.h>

#include <span>

#include "torch/fallback.h"
#include "torch/tensor.h"

namespace sinter::aten {
namespace {

bool is_16_bit(const c10::IValue& value) {
  if (!value.isTensor() || !value.toTensor().defined()) return false;
  const ScalarType type = value.toTensor().scalar_type();
  return type == at::kHalf || type == at::kBFloat16 || type == at::kComplexHalf;
}

Tensor widen_tensor(const Tensor& x) { return x.to(x.is_complex() ? at::kComplexFloat : at::kFloat); }

// As on CUDA, a complex result of bfloat16 inputs stays complex64.
Tensor round_result(const Tensor& result, ScalarType real_type) {
  if (!result.is_complex()) return result.to(real_type);
  return real_type == at::kHalf ? result.to(at::kComplexHalf) : result;
}

using BoxedFunction = void (*)(const c10::OperatorHandle&, torch::jit::Stack*);

void call_in_float32(BoxedFunction kernel, const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const std::span arguments = std::span(*stack).last(op.schema().arguments().size());
  if (!is_16_bit(arguments.front())) return kernel(op, stack);
  const ScalarType real_type = c10::toRealValueType(arguments.front().toTensor().scalar_type());
  const Tensor out = op.schema().arguments().back().is_out() ? arguments.back().toTensor() : Tensor();
  for (c10::IValue& argument : arguments) {
    if (is_16_bit(argument)) argument = widen_tensor(argument.toTensor());
  }
  kernel(op, stack);
  const Tensor result = stack->back().toTensor();
  if (!out.defined()) {
    stack->back() = round_result(result, real_type);
  } else if (!out.is_same(result)) {
    if (out.layout() == at::kStrided) at::native::resize_output(out, result.sizes());
    stack->back() = out.copy_(result);
  }
}

void call_composite(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

// The Fourier transforms are composites that reject 16-bit floats by device type, before any kernel is reached.
void call_fourier_transform(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::IValue& input = *(stack->end() - std::ssize(op.schema().arguments()));
  // CUDA promotes bfloat16 input, so even a real result is float32.
  if (input.toTensor().scalar_type() == at::kBFloat16) {
    for (c10::IValue& argument : std::span(*stack).last(op.schema().arguments().size())) {
      if (is_16_bit(argument)) argument = widen_tensor(argument.toTensor());
    }
  }
  call_in_float32(call_composite, op, stack);
}

void register_fourier_transforms(torch::Library& library) {
  for (const char* kind : {"fft", "ifft", "rfft", "irfft", "hfft", "ihfft"}) {
    for (const char* suffix : {"", "2", "n", ".out", "2.out", "n.out"}) {
      library.impl(text("fft_", kind, suffix).c_str(),
                   torch::CppFunction::makeFromBoxedFunction<&call_fourier_transform>());
    }
  }
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { register_fourier_transforms(library); }
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  // Inference mode skips the autograd key.
  register_fourier_transforms(library);
  // torch.stft calls this directly.
  library.impl("_fft_r2c", torch::CppFunction::makeFromBoxedFunction<&run_on_cpu_in_float32>());
}

}  // namespace

void run_on_cpu_in_float32(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  call_in_float32(run_on_cpu, op, stack);
}

}  // namespace sinter::aten
