// The loops of a kernel: its space's parts, merged where every position allows it.
#pragma once

#include <array>
#include <vector>

#include "plan/group.h"

namespace sinter::plan {

struct Loop {
  AtomId atom;  // the innermost of the parts merged into it, or -1 for an axis that has none
  int64_t size;
};
using Loops = std::array<SmallVector<Loop, 4>, kernel::kAxes>;

// For a processor: gives an elementwise kernel that transposes a second axis, so that it can go tile by tile.
void tile_transposition(Loops& loops, const std::vector<const Linear*>& loads);
// `uses` are all the linear functions that the kernel computes, and `loads` the offsets among them that it reads at.
Loops arrange_loops(const Group& group, const std::vector<const Linear*>& uses,
                    const std::vector<const Linear*>& loads);

}  // namespace sinter::plan
