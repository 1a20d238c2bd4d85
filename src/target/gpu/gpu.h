// What all GPU targets have in common: tiling, lowering, the kernel cache, transfers and the tables of arguments.
#pragma once

#include "target/gpu/device.h"

namespace sinter::target::gpu {

std::unique_ptr<Target> open(std::unique_ptr<Device> device);

}  // namespace sinter::target::gpu
