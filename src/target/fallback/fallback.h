// A GPU target with a CPU fallback. Each new kernel is validated when it is compiled. The cpu target runs those that
// fail validation or do not compile, and with unified memory also those in float64 if the GPU lacks it.
#pragma once

#include <memory>

#include "target/target.h"

namespace sinter::target::fallback {

// Returns the same target if it is not a GPU.
std::unique_ptr<Target> add_cpu_fallback(std::unique_ptr<Target> gpu);

}  // namespace sinter::target::fallback
