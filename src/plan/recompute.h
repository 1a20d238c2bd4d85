// Under a budget: a value that would wait long in memory is computed again before its late uses, if that is cheap and
// needs only values that wait as long anyway. An activation function's result and a norm's are such.
#pragma once

#include "plan/graph.h"

namespace sinter::plan {

// Renumbers the graph's nodes.
void recompute(Graph& graph);

}  // namespace sinter::plan
