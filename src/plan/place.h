// Placement: decides which memory each stored value gets.
//
// A buffer's final value is written straight into the buffer if every kernel that needs the old value can run first,
// and a scatter changes its base where it lies on the same condition. Otherwise a copy is added. No buffer that had a
// value is written before every check has passed, so a failed plan leaves its inputs as they were.
#pragma once

#include <vector>

#include "plan/step.h"

namespace sinter::plan {

// Takes the steps in a valid order, and adds copies and the order that sharing memory calls for. Returns, for each
// node, the node whose memory it lies in: one with a slot, or a temporary.
std::vector<NodeId> place(Graph& graph, std::vector<Step>& steps);

}  // namespace sinter::plan
