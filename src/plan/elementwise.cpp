// The sources and elementwise primitives of plan/value.h.
#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>

#include "base/error.h"
#include "plan/graph.h"
#include "plan/scalar.h"

namespace sinter {
namespace {

using plan::Graph;
using plan::Node;
using plan::node_of;
using plan::Primitive;

Dims broadcast_shape(std::initializer_list<Value> operands) {
  Dims shape;
  for (const Value operand : operands) {
    const Dims& own = node_of(operand).shape;
    while (shape.size() < own.size()) shape.insert(shape.begin(), 1);
    for (size_t i = 0, at = shape.size() - own.size(); i < own.size(); ++i, ++at) {
      if (shape[at] == 1) shape[at] = own[i];
    }
  }
  return shape;
}

Value add_map(Op op, DType dtype, std::initializer_list<Value> operands) {
  Node node{.primitive = Primitive::Map, .op = op, .dtype = dtype, .shape = broadcast_shape(operands)};
  for (const Value operand : operands) {
    node.operands.push_back(operand.rank() == 0 ? operand.id : broadcast(operand, node.shape).id);
  }
  return Graph::current().add(std::move(node));
}

Value checked_map(Op op, DType dtype, std::initializer_list<Value> operands) {
  SINTER_ASSERT(info(op).arity == std::ssize(operands) && (is_float(dtype) || !needs_float(op)), info(op).name, " of ",
                name_of(dtype));
  for (const Value* operand = operands.begin(); operand != operands.end(); ++operand) {
    const DType expected = op == Op::Select && operand == operands.begin() ? DType::Bool : dtype;
    SINTER_ASSERT(operand->dtype() == expected, info(op).name, " of ", name_of(expected), " and ",
                  name_of(operand->dtype()));
  }
  return add_map(op, is_comparison(op) ? DType::Bool : dtype, operands);
}

// Whether every value of `from` is also one of `to`.
bool is_exact(DType from, DType to) {
  if (from == DType::Bool) return true;
  return is_float(from) == is_float(to) && bytes_of(from) < bytes_of(to);
}

// The stream gives the key and the counter's high word, and the element's number is the low word.
std::array<Value, 3> counters_of(const Dims& shape, Number stream) {
  const int64_t count = product(shape);
  const Value drawn = stream.as(DType::I64);
  Value high = cast(drawn >> 32, DType::I32);
  if (count > UINT32_MAX) high = high + reshape(cast(iota({count}, 0, DType::I64) >> 32, DType::I32), shape);
  return {reshape(iota({count}, 0, DType::I32), shape), high, cast(drawn, DType::I32)};
}

}  // namespace

Dims Value::shape() const { return node_of(*this).shape; }
DType Value::dtype() const { return node_of(*this).dtype; }
int64_t Value::rank() const { return std::ssize(node_of(*this).shape); }
int64_t Value::size(int64_t dim) const { return node_of(*this).shape[dim]; }
int64_t Value::numel() const { return product(node_of(*this).shape); }

Value Number::as(DType dtype) const {
  const auto field = [&](size_t offset, DType type) {
    const Value loaded = plan::input(plan::kScalarSlot, {}, {}, type);
    Graph::current()[loaded.id].number = static_cast<int64_t>(index * sizeof(Scalar) + offset);
    return cast(loaded, dtype);
  };
  if (dtype == DType::Bool) return field(offsetof(Scalar, nonzero), DType::I32);
  if (dtype == DType::F64) return field(offsetof(Scalar, f64), DType::F64);
  return is_float(dtype) ? field(offsetof(Scalar, f32), DType::F32) : field(offsetof(Scalar, i64), DType::I64);
}

Value float_constant(double number, DType dtype) {
  if (!is_float(dtype)) return integer_constant(dtype == DType::Bool ? number != 0 : Scalar::real(number).i64, dtype);
  return Graph::current().add(
      {.primitive = Primitive::Constant, .dtype = dtype, .number = std::bit_cast<int64_t>(number)});
}

Value integer_constant(int64_t number, DType dtype) {
  if (is_float(dtype)) return float_constant(static_cast<double>(number), dtype);
  return Graph::current().add({.primitive = Primitive::Constant, .dtype = dtype, .number = number});
}

Value extent(int64_t number, DType dtype) {
  return Graph::current().add({.primitive = Primitive::Extent, .dtype = dtype, .number = number});
}

Value unwritten(const Dims& shape, DType dtype) {
  return Graph::current().add({.primitive = Primitive::Empty, .dtype = dtype, .pinned = true, .shape = shape});
}

Value iota(const Dims& shape, int64_t dim, DType dtype) {
  return Graph::current().add({.primitive = Primitive::Iota, .dtype = dtype, .number = dim, .shape = shape});
}

Value random_bits(const Dims& shape, Number stream, int word) {
  const auto [low, high, key] = counters_of(shape, stream);
  return map(word == 0 ? Op::Philox0 : Op::Philox1, low, high, key);
}

// Three rounds of multiplying and folding, with a word of the stream added before each of the first two.
Value mask_bits(const Dims& shape, Number stream) {
  const auto [low, high, key] = counters_of(shape, stream);
  const auto fold = [](Value x, int bits) { return x ^ shift_right_unsigned(x, bits); };
  const Value first = fold((low + key) * 0x2c9277b5, 15);
  return fold((first + high) * 0x735a2d97, 15) * 0x21f0aaad;
}

Value map(Op op, Value a) { return op == Op::Copy ? a : checked_map(op, a.dtype(), {a}); }
Value map(Op op, Value a, Value b) { return checked_map(op, a.dtype(), {a, b}); }
Value map(Op op, Value a, Value b, Value c) { return checked_map(op, b.dtype(), {a, b, c}); }

Value cast(Value x, DType dtype) {
  const Node& node = node_of(x);
  if (node.dtype == dtype) return x;
  if (node.primitive == Primitive::Map && node.op == Op::Cast) {
    const Value original{node.operands[0]};
    if (original.dtype() == dtype && is_exact(dtype, node.dtype)) return original;
  }
  return add_map(Op::Cast, dtype, {x});
}

Value bitcast(Value x, DType dtype) {
  SINTER_ASSERT(bytes_of(dtype) == bytes_of(x.dtype()) && bytes_of(dtype) >= 4);
  return add_map(Op::Bitcast, dtype, {x});
}

Value arrange(Value x, const Dims& order) {
  const Dims strides = strides_in_order(x.shape(), order);
  const Value arranged = plan::copy(x);
  Node& node = Graph::current()[arranged.id];
  node.strides = strides;
  node.pinned = true;
  return arranged;
}

Value in_own_memory(Value x) { return node_of(x).primitive == Primitive::Input ? x : arrange(x, range(0, x.rank())); }

Dims layout_of(Value x) { return memory_order(node_of(x).shape, node_of(x).strides); }

void fail_if(Value bad, Value culprit) {
  const Dims shape = broadcast_shape({bad, culprit});
  if (product(shape) == 0) return;
  Graph& graph = Graph::current();
  graph.add({.primitive = Primitive::Check,
             .shape = shape,
             .operands = {broadcast(bad, shape).id, broadcast(cast(culprit, DType::I64), shape).id}});
}

}  // namespace sinter
