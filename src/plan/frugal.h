// Scheduling under a budget: a step that frees as much as it takes runs as soon as it can. So a weight is updated
// while it and its gradient are still in memory, and the gradient dies before the next one is made.
#pragma once

#include <vector>

#include "plan/step.h"

namespace sinter::plan {

// As `schedule`, but each step has a launch of its own, so that little has to be in memory at once.
std::vector<std::vector<int32_t>> schedule_frugally(const Graph& graph, const std::vector<Step>& steps,
                                                    const std::vector<NodeId>& homes);

}  // namespace sinter::plan
