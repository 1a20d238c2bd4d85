// Ops that Sinter has no kernel for run on PyTorch's CPU kernels, each named once and counted.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <cstdint>
#include <map>
#include <string>

namespace sinter::aten {

// Runs the op on CPU copies of the arguments at the top of the stack, and leaves its results there. An error of the
// CPU kernel passes through, and counts as no fallback.
void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack);

// Counts one fallback of the op `name`, and warns on the first. Raises if SINTER_FALLBACK=error.
void report_fallback(const std::string& name);

std::map<std::string, int64_t> fallback_counts();

}  // namespace sinter::aten
