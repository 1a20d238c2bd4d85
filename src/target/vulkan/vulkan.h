// The vulkan target's device: Vulkan 1.3 through its loader, with GLSL compiled by shaderc.
#pragma once

#include "target/gpu/device.h"

namespace sinter::target::vulkan {

// The best GPU that has what the kernels need. A software driver counts only if the target was `asked_for`.
std::unique_ptr<gpu::Device> open(bool asked_for);

}  // namespace sinter::target::vulkan
