// How the cpu target cuts a kernel's axes into blocks.
#pragma once

#include "target/target.h"

namespace sinter::target::cpu {

// Below this cost, a launch runs on the calling thread: handing work to another core takes about a microsecond.
constexpr int64_t kLeastParallelCost = 150'000;

// Of a sweeps kernel, in elements.
constexpr int64_t kLongestRun = int64_t{1} << 17;

AxisSizes choose_blocks(const kernel::Spec& spec, const AxisSizes& extents, int64_t cost, int threads, int lanes,
                        bool has_blas);

}  // namespace sinter::target::cpu
