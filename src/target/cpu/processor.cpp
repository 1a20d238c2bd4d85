#include "target/cpu/processor.h"

#include "base/library.h"

namespace sinter::target::cpu {

Blas blas_in(const char* library) {
  void* handle = open_library({library});
  return handle == nullptr ? Blas() : Blas{dlsym(handle, "cblas_sgemm"), dlsym(handle, "cblas_dgemm")};
}
InstructionSet avx512() { return {"avx512", 16, {"-march=skylake-avx512", "-mprefer-vector-width=512"}}; }

std::vector<InstructionSet> instruction_sets() {
  std::vector<InstructionSet> sets;
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    sets.push_back(avx512());
  }
  if (avx2) sets.push_back({"avx2", 8, {"-march=haswell", "-mprfchw"}});
  sets.push_back({"sse2", 4, {}});
#else
  sets.push_back({"neon", 4, {}});
#endif
  return sets;
}

}  // namespace sinter::target::cpu
