// The vector instructions that kernels are built for.
#pragma once

#include <string>
#include <vector>

namespace sinter::target::cpu {

struct InstructionSet {
  const char* name;
  int lanes;  // of 32 bits
  // They name every feature used, so they also identify the processors on which a cached kernel runs.
  std::vector<std::string> flags;
};

// CBLAS's matrix products. Null where there are none.
struct Blas {
  void* sgemm = nullptr;
  void* dgemm = nullptr;
};

// Those of the shared library, if there is one.
Blas blas_in(const char* library);
// Apple's, which are the only way to its processors' matrix units, AMX and SME.
inline Blas accelerate() { return blas_in("/System/Library/Frameworks/Accelerate.framework/Accelerate"); }

InstructionSet avx512();
// Those that this processor has, best first.
std::vector<InstructionSet> instruction_sets();

}  // namespace sinter::target::cpu
