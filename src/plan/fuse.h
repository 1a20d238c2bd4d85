// Fusion: divides the graph into groups, each of which becomes one kernel.
//
// It goes from the last node to the first. A node that no group has taken, and that something loads, starts a group,
// which then takes in the nodes before it for as long as it can. A node joins only the earliest group that uses it, so
// the order of the roots is a valid order for the kernels, and no merge can make a cycle.
#pragma once

#include <functional>

#include "plan/group.h"
#include "plan/survey.h"

namespace sinter::plan {

// Calls `emit` for each group, the last one first.
void fuse(const Graph& graph, const std::vector<Facts>& facts, const std::function<void(Group&)>& emit);

}  // namespace sinter::plan
