// The GLSL dialect, and shaderc, which compiles it to SPIR-V.
#pragma once

#include <string>

#include "kernel/gpu/lower.h"

namespace sinter::target::vulkan {

// A launch's instances are dispatched in rows of this many, since every device takes that.
constexpr uint32_t kInstancesPerRow = 32768;

std::string print(const kernel::gpu::Lowered& lowered, bool keeps_subnormals);
// Throws if there is no shaderc.
void load_compiler();
std::string compile(const std::string& source);

}  // namespace sinter::target::vulkan
