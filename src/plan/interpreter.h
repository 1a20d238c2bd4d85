// Evaluates a graph of integer and Bool nodes on the host, with the results that kernels give and with no compiler.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "plan/graph.h"

namespace sinter::plan {

// A node's elements in row-major order, widened to int64.
using Elements = std::vector<int64_t>;

// Calls `visit(offset)` for each element of `shape` in row-major order. The offset is `start` plus the dot product of
// the element's coordinates and `strides`.
void for_each_offset(const Dims& shape, const Dims& strides, int64_t start, auto visit) {
  if (shape.empty()) return visit(start);
  const size_t last = shape.size() - 1;
  Dims coordinates(shape.size());
  for (int64_t remaining = product(shape); remaining > 0; remaining -= shape[last]) {
    for (int64_t i = 0; i < shape[last]; ++i) visit(start + i * strides[last]);
    for (size_t dim = last; dim-- > 0;) {
      start += strides[dim];
      if (++coordinates[dim] < shape[dim]) break;
      start -= strides[dim] * shape[dim];
      coordinates[dim] = 0;
    }
  }
}

// Returns `result` and the nodes that it depends on, in ascending order.
std::vector<NodeId> find_dependencies(const Graph& graph, NodeId result);

bool can_interpret(const Node& node);

// Returns the elements of the last of `nodes`, which come from find_dependencies and all satisfy can_interpret.
// `load_input` returns the elements of an Input node.
Elements interpret(const Graph& graph, const std::vector<NodeId>& nodes,
                   const std::function<Elements(const Node&)>& load_input);

}  // namespace sinter::plan
