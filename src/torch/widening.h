// Some ops that run on PyTorch's CPU kernels accept 16-bit floats only on CUDA. They are computed in float32.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace sinter::aten {

// Like run_on_cpu, for an op with one tensor result. If its first argument is float16, bfloat16 or complex32, all such
// arguments are widened to float32 or complex64, and the result is rounded to the first argument's precision.
void run_on_cpu_in_float32(const c10::OperatorHandle& op, torch::jit::Stack* stack);

}  // namespace sinter::aten
