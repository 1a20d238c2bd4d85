// Under a budget: keeps fusion from making a kernel whose operands would not be in memory together.
#pragma once

#include <vector>

#include "plan/group.h"
#include "plan/survey.h"

namespace sinter::plan {

// Whether the group would need too much if it computed this node, and did not load it. One op is never taken apart.
bool outgrows_budget(const Graph& graph, const std::vector<Facts>& facts, const Group& group, NodeId node,
                     bool is_stored);

}  // namespace sinter::plan
