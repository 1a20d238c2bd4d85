#include "plan/layout.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "plan/space.h"

namespace sinter::plan {
namespace {

// Among operands, the one to follow: that which is least broadcast, and then one that is not row-major, since
// row-major is what a value gets when nothing speaks for another layout.
std::pair<int, bool> claim_of(const Node& operand) {
  int moving = 0;
  bool permuted = false;
  int64_t previous = INT64_MAX;
  for (size_t i = 0; i < operand.shape.size(); ++i) {
    if (operand.shape[i] == 1 || operand.strides[i] == 0) continue;
    ++moving;
    permuted = permuted || operand.strides[i] > previous;
    previous = operand.strides[i];
  }
  return {moving, permuted};
}

Dims following_operands(const Graph& graph, const Node& node) {
  const Node* leader = nullptr;
  for (const NodeId id : node.operands) {
    const Node& operand = graph[id];
    if (operand.shape.size() == node.shape.size() && (leader == nullptr || claim_of(operand) > claim_of(*leader))) {
      leader = &operand;
    }
  }
  if (leader == nullptr) return row_major_strides(node.shape);
  return strides_in_order(node.shape, memory_order(leader->shape, leader->strides));
}

// Within each group of dimensions that a reshape merges or splits, the source's innermost stride carries over.
Dims reshaped(const Node& source, const Dims& shape) {
  Dims strides(shape.size(), 0);
  for_each_segment(shape, source.shape, [&](size_t begin, size_t end, size_t source_begin, size_t source_end) {
    int64_t stride = 0;
    for (size_t i = source_begin; i < source_end; ++i) {
      if (source.shape[i] > 1 && source.strides[i] > 0 && (stride == 0 || source.strides[i] < stride)) {
        stride = source.strides[i];
      }
    }
    for (size_t i = end; i-- > begin; stride *= shape[i]) strides[i] = stride;
  });
  return strides;
}

Dims gathered(const Graph& graph, const Node& node) {
  if (node.operands.size() > 1) return row_major_strides(node.shape);
  const Coordinates& where = graph.mapping(node);
  const Node& source = graph[node.operands[0]];
  Dims strides(node.shape.size(), 0);
  for (size_t i = 0; i < where.size(); ++i) {
    if (source.shape[i] == 1) continue;
    for (const auto& [dim, step] : where[i].steps) strides[dim] += std::abs(step) * source.strides[i];
  }
  return strides;
}

}  // namespace

Dims natural_strides(const Graph& graph, const Node& node) {
  switch (node.primitive) {
    case Primitive::Iota:
      return Dims(node.shape.size(), 0);
    case Primitive::Map:
    case Primitive::Scan:
      return following_operands(graph, node);
    case Primitive::Reduce: {
      const Node& operand = graph[node.operands[0]];
      Dims order = memory_order(operand.shape, operand.strides);
      if (node.chunk > 0) {
        for (int64_t& dim : order) ++dim;
        order.insert(order.begin(), 0);
      }
      return strides_in_order(node.shape, order);
    }
    case Primitive::Reshape:
      return reshaped(graph[node.operands[0]], node.shape);
    case Primitive::Gather:
      return gathered(graph, node);
    case Primitive::Scatter:
      return graph[node.operands[0]].strides;
    default:
      return row_major_strides(node.shape);
  }
}

}  // namespace sinter::plan
