#include "plan/range_analysis.h"

#include <algorithm>

#include "plan/interpreter.h"

namespace sinter::plan {
namespace {

constexpr Interval kUnbounded = get_dtype_limits(DType::I64);

// Bounds an op that is monotonic in each operand. `op(a, b, &result)` returns true on overflow.
Interval bound_monotonic(Interval a, Interval b, auto op) {
  Interval bounds{INT64_MAX, INT64_MIN};
  for (const int64_t x : {a.min, a.max}) {
    for (const int64_t y : {b.min, b.max}) {
      int64_t result = 0;
      if (op(x, y, &result)) return kUnbounded;
      bounds = {std::min(bounds.min, result), std::max(bounds.max, result)};
    }
  }
  return bounds;
}

Interval bound_binary(Op op, DType dtype, Interval a, Interval b) {
  using I = int64_t;
  const auto bound_without_overflow = [&](auto function) {
    return bound_monotonic(a, b, [&](I x, I y, I* result) { return *result = function(x, y), false; });
  };
  if (dtype == DType::Bool && (op == Op::And || op == Op::Or)) op = op == Op::And ? Op::Min : Op::Max;
  const bool is_valid_shift = Interval{0, 8 * bytes_of(dtype) - 1}.contains(b);
  switch (op) {
    case Op::Add:
      return bound_monotonic(a, b, [](I x, I y, I* result) { return __builtin_add_overflow(x, y, result); });
    case Op::Sub:
      return bound_monotonic(a, b, [](I x, I y, I* result) { return __builtin_sub_overflow(x, y, result); });
    case Op::Mul:
      return bound_monotonic(a, b, [](I x, I y, I* result) { return __builtin_mul_overflow(x, y, result); });
    case Op::Div:
      return b.min > 0 ? bound_without_overflow(std::divides()) : kUnbounded;
    case Op::Rem:
      return b.min > 0 ? Interval{std::clamp<I>(a.min, 1 - b.max, 0), std::clamp<I>(a.max, 0, b.max - 1)} : kUnbounded;
    case Op::Min:
      return {std::min(a.min, b.min), std::min(a.max, b.max)};
    case Op::Max:
      return {std::max(a.min, b.min), std::max(a.max, b.max)};
    case Op::And:
      return b.min >= 0 ? Interval{0, b.max} : kUnbounded;
    case Op::ShrUnsigned:
      if (a.min < 0) return is_valid_shift && b.min > 0 ? Interval{0, get_dtype_limits(dtype).max} : kUnbounded;
      [[fallthrough]];
    case Op::Shr:
      return is_valid_shift ? bound_without_overflow([](I x, I y) { return x >> y; }) : kUnbounded;
    case Op::Lt:
      return bound_without_overflow(std::less());
    case Op::Le:
      return bound_without_overflow(std::less_equal());
    case Op::Eq:
    case Op::Ne: {
      const bool may_be_equal = a.min <= b.max && b.min <= a.max;
      const bool may_differ = a.min != b.max || a.max != b.min;
      return op == Op::Eq ? Interval{!may_differ, may_be_equal} : Interval{!may_be_equal, may_differ};
    }
    default:
      return kUnbounded;
  }
}

class RangeAnalysis {
 public:
  explicit RangeAnalysis(const Graph& graph) : graph_(graph), ranges_(graph.size(), IntervalSet(kUnbounded)) {}

  IntervalSet run(NodeId result, const std::function<IntervalSet(const Node&)>& get_input_range) {
    for (const NodeId id : find_dependencies(graph_, result)) {
      const Node& node = graph_[id];
      if (is_float(node.dtype)) continue;
      const IntervalSet range = node.primitive == Primitive::Input ? get_input_range(node) : bound_node(node);
      // A result outside the dtype's limits wraps around.
      const Interval limits = get_dtype_limits(node.dtype);
      ranges_[id] = limits.contains(range.get_hull()) ? range : IntervalSet(limits);
    }
    return ranges_[result];
  }

 private:
  const IntervalSet& get_operand(const Node& node, size_t index) const { return ranges_[node.operands[index]]; }

  IntervalSet bound_node(const Node& node) const {
    switch (node.primitive) {
      case Primitive::Constant:
      case Primitive::Extent:
        return IntervalSet({node.number, node.number});
      case Primitive::Iota:
        return IntervalSet({0, std::max<int64_t>(node.shape[node.number] - 1, 0)});
      case Primitive::Map:
        return bound_map(node);
      case Primitive::Reshape:
        return get_operand(node, 0);
      case Primitive::Gather: {
        IntervalSet range = get_operand(node, 0);
        if (may_read_out_of_bounds(node)) range.add({0, 0});
        return range;
      }
      case Primitive::Scatter: {
        if (node.op == Op::Add || node.op == Op::Mul) break;
        IntervalSet range = get_operand(node, 1);
        // Every element of an Empty base is written before it is read.
        if (graph_[node.operands[0]].primitive != Primitive::Empty) range.add(get_operand(node, 0));
        return range;
      }
      case Primitive::Reduce:
      case Primitive::Scan:
        return bound_reduction(node);
      default:
        break;
    }
    return IntervalSet(kUnbounded);
  }

  IntervalSet bound_map(const Node& node) const {
    const DType operand_dtype = graph_[node.operands[0]].dtype;
    const Interval first = get_operand(node, 0).get_hull();
    if (is_float(operand_dtype)) return IntervalSet(kUnbounded);
    if (node.op == Op::Copy || node.op == Op::Cast) return get_operand(node, 0);
    if (node.op == Op::Not && node.dtype == DType::Bool) return IntervalSet({1 - first.max, 1 - first.min});
    IntervalSet range;
    if (node.op == Op::Select) {
      if (first.max != 0) range.add(get_operand(node, 1));
      if (first.min == 0) range.add(get_operand(node, 2));
    } else if (node.operands.size() == 2) {
      for (const Interval a : get_operand(node, 0)) {
        for (const Interval b : get_operand(node, 1)) range.add(bound_binary(node.op, operand_dtype, a, b));
      }
    } else {
      range.add(kUnbounded);
    }
    return range;
  }

  IntervalSet bound_reduction(const Node& node) const {
    if (node.op == Op::Min || node.op == Op::Max) return get_operand(node, 0);
    if (node.op != Op::Add) return IntervalSet(kUnbounded);
    const Dims& shape = graph_[node.operands[0]].shape;
    const int64_t length = node.primitive == Primitive::Scan ? shape[node.number] : product(pick(shape, node.dims));
    const Interval term_count = node.chunk > 0 ? Interval{0, node.chunk} : Interval{1, length};
    return IntervalSet(bound_binary(Op::Mul, node.dtype, get_operand(node, 0).get_hull(), term_count));
  }

  bool may_read_out_of_bounds(const Node& gather) const {
    const Dims& shape = graph_[gather.operands[0]].shape;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const Coordinate& coordinate = graph_.mapping(gather)[dim];
      Interval positions{coordinate.start, coordinate.start};
      for (const auto& [result_dim, step] : coordinate.steps) {
        (step < 0 ? positions.min : positions.max) += step * (gather.shape[result_dim] - 1);
      }
      if (!coordinate.index && !Interval{0, shape[dim] - 1}.contains(positions)) return true;
    }
    return false;
  }

  const Graph& graph_;
  std::vector<IntervalSet> ranges_;
};

}  // namespace

IntervalSet infer_range(const Graph& graph, NodeId result,
                        const std::function<IntervalSet(const Node&)>& get_input_range) {
  return RangeAnalysis(graph).run(result, get_input_range);
}

}  // namespace sinter::plan
