// Runs a launch of a GPU's plan on the cpu target.
#pragma once

#include "target/target.h"

namespace sinter::target::fallback {

// Takes the place of a GPU's kernel in a plan.
struct FallbackKernel final : Kernel {
  explicit FallbackKernel(kernel::Spec gpu_spec);

  kernel::Spec spec;  // the same work, as the cpu target's builders take it
  std::shared_ptr<Kernel> cpu_kernel;
};

// The launch's kernel must be a FallbackKernel. It runs after the GPU's earlier work and before its later work. Unified
// memory is used in place. Otherwise the operands are downloaded and the outputs are uploaded, one item at a time.
// Returns the seconds that the kernel took.
double run_on_cpu(Target& gpu, Target& cpu, const Launch& launch, const Submission& submission);

}  // namespace sinter::target::fallback
