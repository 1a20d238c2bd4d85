// Bounds the values of a graph's integer and Bool nodes by interval arithmetic.
#pragma once

#include <functional>

#include "plan/graph.h"
#include "plan/interval_set.h"

namespace sinter::plan {

// Returns a set that contains every element of `result`. `get_input_range` returns such a set for an Input node that
// is not of a float dtype.
IntervalSet infer_range(const Graph& graph, NodeId result,
                        const std::function<IntervalSet(const Node&)>& get_input_range);

}  // namespace sinter::plan
