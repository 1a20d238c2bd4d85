// Packs the temporaries into one block of memory, which those whose lives do not overlap share.
#pragma once

#include <vector>

#include "plan/step.h"

namespace sinter::plan {

struct Arena {
  int64_t bytes = 0;
  std::vector<int64_t> offsets;  // for each node that is the home of a temporary
};

Arena pack(const Graph& graph, const std::vector<Step>& steps, const std::vector<std::vector<int32_t>>& launches,
           const std::vector<NodeId>& homes);

}  // namespace sinter::plan
