// The objects of Metal's stand-in that more than one file knows.
#pragma once

#include <map>

#include "objects.h"

namespace harness {

constexpr uint64_t kMostSharedBytes = 32768;
constexpr uint64_t kBufferSlots = 31;

struct MTLDevice final : Object {};

// Its memory is mapped twice, so the GPU's addresses are not the host's. They work only while it is resident.
struct MTLBuffer final : Object {
  explicit MTLBuffer(uint64_t length);
  ~MTLBuffer() override;
  void set_resident(bool resident) const;

  uint64_t length;
  char* host;
  char* gpu;
};

// What a compiled kernel's `enter` takes.
struct Bound {
  const void* buffers[kBufferSlots];
  void* shared;
};

struct MTLComputePipelineState final : Object {
  HostKernel kernel{};                 // with the most threads, and the shared memory that its source declares
  std::map<uint64_t, uint64_t> needs;  // for each buffer that it takes, the least size
};

}  // namespace harness
