// Scheduling: orders the steps, and puts independent uses of one kernel side by side in one launch.
#pragma once

#include <vector>

#include "base/hash.h"
#include "plan/step.h"

namespace sinter::plan {

// For each step: those that wait for it, and the number that it waits for.
struct Dependencies {
  std::vector<std::vector<int32_t>> followers;
  std::vector<int32_t> waiting;
};
Dependencies find_dependencies(const Graph& graph, const std::vector<Step>& steps);

// The numbers of the steps in each launch. `kernels` has the hash of each step's spec, and `homes` is from `place`.
std::vector<std::vector<int32_t>> schedule(const Graph& graph, const std::vector<Step>& steps,
                                           const std::vector<Hash>& kernels, const std::vector<NodeId>& homes);

}  // namespace sinter::plan
