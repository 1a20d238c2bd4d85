// The cpu target: kernels are C with vector types, built by the system's compiler and run on a pool of threads.
#pragma once

#include <memory>

#include "target/cpu/processor.h"
#include "target/target.h"

namespace sinter::target::cpu {

std::unique_ptr<Target> open(const InstructionSet& instructions = instruction_sets().front(), Blas blas = accelerate());

}  // namespace sinter::target::cpu
