// How a GPU cuts a kernel's axes into blocks, and which of the kernel's few variants it runs.
#pragma once

#include "kernel/capabilities.h"
#include "kernel/spec.h"

namespace sinter::kernel::gpu {

// Sets the spec's variant, lowers its precision to what the device has, and returns the length of a block of each axis.
AxisSizes tile(Spec& spec, const AxisSizes& extents, const Capabilities& capabilities);

// A small problem that is valid for the spec's variant. It has several workgroups, loop iterations and partial blocks.
struct TestTiling {
  AxisSizes extents;
  AxisSizes blocks;  // 0 for an axis that is one block
};
// `index` is 0 or 1. The two differ in how threads are arranged, which a kernel takes as a parameter.
TestTiling get_test_tiling(const Spec& spec, int index);

}  // namespace sinter::kernel::gpu
