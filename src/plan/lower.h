// Lowering: turns a group into a kernel's spec, which holds no sizes, and the parameters that hold them.
#pragma once

#include "plan/group.h"
#include "plan/step.h"

namespace sinter::plan {

Step lower(const Graph& graph, Group& group);

// A step that copies one node's memory to that of another with the same layout.
Step copy_step(const Graph& graph, NodeId from, NodeId to);

}  // namespace sinter::plan
