// Layouts for temporaries. A value lies as its operands do, so a convolution's channels-last result stays that way
// through everything computed from it, whatever strides PyTorch was told.
#pragma once

#include "plan/graph.h"

namespace sinter::plan {

// The strides that `node`, about to be added, is cheapest to compute in.
Dims natural_strides(const Graph& graph, const Node& node);

}  // namespace sinter::plan
