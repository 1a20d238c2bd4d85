#include "plan/interpreter.h"

#include <algorithm>

#include "base/error.h"
#include "plan/interval_set.h"

namespace sinter::plan {
namespace {

// Converts as a kernel's cast does: to Bool by comparing with zero, and to other dtypes by keeping the low bits.
void wrap_to_dtype(Elements& elements, DType dtype) {
  if (dtype == DType::I64) return;
  const int shift = 64 - 8 * bytes_of(dtype);
  for (int64_t& x : elements) {
    x = dtype == DType::Bool ? int64_t{x != 0} : dtype == DType::U8 ? x & UINT8_MAX : x << shift >> shift;
  }
}

// Calls `use` with the function that computes a binary op on operands of `dtype`, before wrap_to_dtype.
void dispatch_binary_op(Op op, DType dtype, auto use) {
  using I = int64_t;
  using U = uint64_t;  // overflow is defined
  const U mask = dtype == DType::I64 ? UINT64_MAX : UINT32_MAX;
  const I min = get_dtype_limits(computed_in(dtype)).min;
  const auto is_undefined = [min](I a, I b) { return b == 0 || (b == -1 && a == min); };
  // clang-format off
  switch (op) {
    case Op::Add: return use([](U a, U b) -> I { return a + b; });
    case Op::Sub: return use([](U a, U b) -> I { return a - b; });
    case Op::Mul: return use([](U a, U b) -> I { return a * b; });
    case Op::Div: return use([=](I a, I b) -> I { return is_undefined(a, b) ? 0 : a / b; });
    case Op::Rem: return use([=](I a, I b) -> I { return is_undefined(a, b) ? 0 : a % b; });
    case Op::Min: return use([](I a, I b) -> I { return std::min(a, b); });
    case Op::Max: return use([](I a, I b) -> I { return std::max(a, b); });
    case Op::And: return use([](I a, I b) -> I { return a & b; });
    case Op::Or: return use([](I a, I b) -> I { return a | b; });
    case Op::Xor: return use([](I a, I b) -> I { return a ^ b; });
    case Op::Shl: return use([](U a, U b) -> I { return a << (b % 64); });
    case Op::Shr: return use([](I a, U b) -> I { return a >> (b % 64); });
    case Op::ShrUnsigned: return use([=](U a, U b) -> I { return (a & mask) >> (b % 64); });
    case Op::Eq: return use([](I a, I b) -> I { return a == b; });
    case Op::Ne: return use([](I a, I b) -> I { return a != b; });
    case Op::Lt: return use([](I a, I b) -> I { return a < b; });
    case Op::Le: return use([](I a, I b) -> I { return a <= b; });
    case Op::Copy: return use([](I /*a*/, I b) -> I { return b; });  // the combiner of a plain scatter
    default: SINTER_ASSERT(false, info(op).name);
  }
  // clang-format on
}

int64_t get_identity(Op op, DType dtype) {
  if (op == Op::Min || op == Op::Max) return op == Op::Min ? get_dtype_limits(dtype).max : get_dtype_limits(dtype).min;
  return op == Op::Mul ? 1 : 0;
}

Elements list_offsets(const Dims& shape, const Dims& strides, int64_t start) {
  Elements offsets;
  offsets.reserve(product(shape));
  for_each_offset(shape, strides, start, [&](int64_t offset) { offsets.push_back(offset); });
  return offsets;
}

class Interpreter {
 public:
  explicit Interpreter(const Graph& graph) : graph_(graph), values_(graph.size()) {}

  Elements run(const std::vector<NodeId>& nodes, const std::function<Elements(const Node&)>& load_input) {
    for (const NodeId id : nodes) {
      const Node& node = graph_[id];
      values_[id] = node.primitive == Primitive::Input ? load_input(node) : evaluate(node);
      wrap_to_dtype(values_[id], node.dtype);
    }
    return std::move(values_[nodes.back()]);
  }

 private:
  Elements evaluate(const Node& node) const {
    switch (node.primitive) {
      case Primitive::Iota: {
        Dims strides(node.shape.size());
        strides[node.number] = 1;
        return list_offsets(node.shape, strides, 0);
      }
      case Primitive::Map:
        return evaluate_map(node);
      case Primitive::Reshape:
        return values_[node.operands[0]];
      case Primitive::Gather:
        return evaluate_gather(node);
      case Primitive::Scatter:
        return evaluate_scatter(node);
      case Primitive::Reduce:
        return evaluate_reduce(node);
      case Primitive::Scan:
        return evaluate_scan(node);
      default:  // Constant, Extent or Empty
        return Elements(product(node.shape), node.number);
    }
  }

  // An operand of a Map has the node's shape or rank 0.
  Elements get_broadcast_operand(const Node& node, size_t index) const {
    const Elements& operand = values_[node.operands[index]];
    return operand.size() == 1 ? Elements(product(node.shape), operand[0]) : operand;
  }

  Elements evaluate_map(const Node& node) const {
    Elements result = get_broadcast_operand(node, 0);
    if (node.operands.size() == 1) {
      for (int64_t& x : result) {
        if (node.op == Op::Neg || (node.op == Op::Abs && x < 0)) x = -static_cast<uint64_t>(x);
        if (node.op == Op::Not) x = node.dtype == DType::Bool ? x ^ 1 : ~x;
      }
      return result;
    }
    const Elements second = get_broadcast_operand(node, 1);
    if (node.op == Op::Select) {
      const Elements third = get_broadcast_operand(node, 2);
      for (size_t i = 0; i < result.size(); ++i) result[i] = result[i] != 0 ? second[i] : third[i];
    } else {
      dispatch_binary_op(node.op, graph_[node.operands[0]].dtype,
                         [&](auto op) { std::ranges::transform(result, second, result.begin(), op); });
    }
    return result;
  }

  // Returns, for each element of `domain`, the row-major offset in operand 0 that the node's mapping gives, or -1 if
  // that is out of bounds. The mapping's indices are the operands from `first_index` on.
  Elements apply_mapping(const Node& node, const Dims& domain, size_t first_index) const {
    const Dims& shape = graph_[node.operands[0]].shape;
    Elements offsets(product(domain));
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const Coordinate& coordinate = graph_.mapping(node)[dim];
      Dims strides(domain.size());
      for (const auto& [domain_dim, step] : coordinate.steps) strides[domain_dim] += step;
      const int64_t* index = coordinate.index ? values_[node.operands[first_index++]].data() : nullptr;
      int64_t* offset = offsets.data();
      for_each_offset(domain, strides, coordinate.start, [&](int64_t position) {
        if (index != nullptr) position += std::clamp(*index++, -position, shape[dim] - 1 - position);
        *offset = *offset < 0 || position < 0 || position >= shape[dim] ? -1 : *offset * shape[dim] + position;
        ++offset;
      });
    }
    return offsets;
  }

  Elements evaluate_gather(const Node& node) const {
    Elements result = apply_mapping(node, node.shape, 1);
    for (int64_t& x : result) x = x < 0 ? 0 : values_[node.operands[0]][x];
    return result;
  }

  static void combine(const Node& node, Elements& result, const Elements& offsets, const Elements& source) {
    dispatch_binary_op(node.op, node.dtype, [&](auto op) {
      for (size_t i = 0; i < source.size(); ++i) {
        if (offsets[i] >= 0) result[offsets[i]] = op(result[offsets[i]], source[i]);
      }
    });
  }

  Elements evaluate_scatter(const Node& node) const {
    Elements result = values_[node.operands[0]];
    combine(node, result, apply_mapping(node, graph_[node.operands[1]].shape, 2), values_[node.operands[1]]);
    return result;
  }

  // A partial reduction accumulates all terms in its first chunk. Integer ops are associative, so the total is equal.
  Elements evaluate_reduce(const Node& node) const {
    Dims strides = row_major_strides(node.shape);
    if (node.chunk > 0) strides.erase(strides.begin());
    for (const int64_t dim : node.dims) strides[dim] = 0;
    Elements result(product(node.shape), get_identity(node.op, node.dtype));
    combine(node, result, list_offsets(graph_[node.operands[0]].shape, strides, 0), values_[node.operands[0]]);
    return result;
  }

  Elements evaluate_scan(const Node& node) const {
    Elements result = values_[node.operands[0]];
    const int64_t stride = product(pick(node.shape, range(node.number + 1, std::ssize(node.shape))));
    const int64_t block_size = stride * node.shape[node.number];
    dispatch_binary_op(node.op, node.dtype, [&](auto op) {
      for (int64_t block = 0; block < std::ssize(result); block += block_size) {
        for (int64_t i = block + stride; i < block + block_size; ++i) result[i] = op(result[i - stride], result[i]);
      }
    });
    return result;
  }

  const Graph& graph_;
  std::vector<Elements> values_;
};

}  // namespace

std::vector<NodeId> find_dependencies(const Graph& graph, NodeId result) {
  std::vector<bool> is_needed(result + 1);
  is_needed[result] = true;
  std::vector<NodeId> nodes;
  for (NodeId id = result; id >= 0; --id) {
    if (!is_needed[id]) continue;
    nodes.push_back(id);
    for (const NodeId operand : graph[id].operands) {
      if (operand != kNoNode) is_needed[operand] = true;
    }
  }
  std::ranges::reverse(nodes);
  return nodes;
}

// Nodes of the remaining primitives either have a float dtype or are no value's dependency.
bool can_interpret(const Node& node) {
  const bool is_random = node.op == Op::MulHigh || node.op == Op::Philox0 || node.op == Op::Philox1;
  return !is_float(node.dtype) && !is_random;
}

Elements interpret(const Graph& graph, const std::vector<NodeId>& nodes,
                   const std::function<Elements(const Node&)>& load_input) {
  return Interpreter(graph).run(nodes, load_input);
}

}  // namespace sinter::plan
