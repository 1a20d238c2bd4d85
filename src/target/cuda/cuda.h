// The cuda target's device: NVIDIA's driver API, NVRTC and cuBLASLt, all opened at run time.
#pragma once

#include "target/gpu/device.h"

namespace sinter::target::cuda {

// The first GPU that CUDA_VISIBLE_DEVICES leaves.
std::unique_ptr<gpu::Device> open();

}  // namespace sinter::target::cuda
