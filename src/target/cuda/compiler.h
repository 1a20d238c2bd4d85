// The CUDA dialect, and NVRTC, which compiles it.
#pragma once

#include <string>

#include "kernel/gpu/lower.h"

namespace sinter::target::cuda {

constexpr const char* kEntryPoint = "sinter_kernel";

std::string print(const kernel::gpu::Lowered& lowered);

class Compiler {
 public:
  // `architecture` is as in sm_90. Throws if there is no NVRTC.
  explicit Compiler(int architecture);

  std::string identity() const;
  // Returns machine code.
  std::string compile(const std::string& source) const;

 private:
  std::string architecture_;
};

}  // namespace sinter::target::cuda
