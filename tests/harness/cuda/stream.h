// What the stand-ins for NVIDIA's driver and cuBLASLt share.
#pragma once

#include <cstdint>
#include <functional>

#include "harness.h"

namespace harness {

// Adds work to the stream.
void enqueue(std::function<void()> work);
void require_device_memory(uint64_t address, size_t bytes);

}  // namespace harness
