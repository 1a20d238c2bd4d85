// The metal target's device: Apple's GPU, through the Objective-C runtime, which is opened at run time.
#pragma once

#include "target/gpu/device.h"

namespace sinter::target::metal {

// A GPU from before Apple Silicon, or a virtual one, counts only if the target was `asked_for`.
std::unique_ptr<gpu::Device> open(bool asked_for);

}  // namespace sinter::target::metal
