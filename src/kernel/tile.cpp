#include "kernel/tile.h"

#include <bit>
#include <limits>

#include "base/error.h"
#include "kernel/functions.h"
#include "kernel/math.h"

namespace sinter::kernel {
namespace {

// C leaves x / 0 and INT_MIN / -1 undefined, and x86 traps on them.
Tile divide_safely(Op op, Tile a, Tile b) {
  const Tile special = (b == 0) | (b == -1);
  const Tile result = primitive(op, a, where(special, 1, b));
  return op == Op::Div ? where(special, a * b, result) : result;
}

Tile map_bool(Op op, Tile a, Tile b, Tile c) {
  switch (op) {
    case Op::Abs:
      return a;
    case Op::Add:
    case Op::Max:
      return a | b;
    case Op::Mul:
    case Op::Min:
      return a & b;
    case Op::Sub:
    case Op::Ne:
      return a ^ b;
    case Op::Eq:
      return ~(a ^ b);
    case Op::Lt:
      return ~a & b;
    case Op::Le:
      return ~a | b;
    default:
      return primitive(op, a, b, c);
  }
}

}  // namespace

Tile Nodes::add(const Node& node) {
  const auto [at, added] = known_.emplace(node, static_cast<Id>(program_.nodes.size()));
  if (added) {
    axes_.push_back(program_.axes_of(node, axes_));
    program_.nodes.push_back(node);
  }
  return {this, at->second};
}

Tile Nodes::real(double number, DType dtype) {
  return add({.form = Form::Constant, .dtype = dtype, .bits = std::bit_cast<int64_t>(number)});
}

Tile Nodes::integer(int64_t number, DType dtype) {
  if (dtype == DType::I32) number = static_cast<int32_t>(number);
  return add({.form = Form::Constant, .dtype = dtype, .bits = number});
}

Tile primitive(Op op, Tile a, Tile b, Tile c) {
  const DType operand = op == Op::Select ? b.dtype() : a.dtype();
  SINTER_ASSERT((b.id == kNone || b.dtype() == operand) && (c.id == kNone || c.dtype() == operand), info(op).name);
  const DType result = is_comparison(op) ? DType::Bool : operand;
  return a.nodes->add({.form = Form::Map, .op = op, .dtype = result, .operands = {a.id, b.id, c.id}});
}

Tile map(Op op, Tile a, Tile b, Tile c) {
  const DType dtype = a.dtype();
  if (op == Op::Copy) return a;
  if (dtype == DType::Bool) return map_bool(op, a, b, c);
  if (op == Op::Philox0 || op == Op::Philox1) return philox(a, b, c)[op == Op::Philox1 ? 1 : 0];
  if (dtype == DType::I32 || dtype == DType::I64) {
    if (op == Op::Div || op == Op::Rem) return divide_safely(op, a, b);
    if (op == Op::Abs) return where(a < 0, -a, a);
  }
  if (dtype == DType::F32) {
    if (op == Op::Exp) return exp_f32(a);
    if (op == Op::Log) return log_f32(a);
    if (op == Op::Tanh) return tanh_f32(a);
    if (op == Op::Erf) return erf_f32(a);
  }
  return op >= Op::Exp && !a.nodes->has_math_library(dtype) ? library_function(op, a, b) : primitive(op, a, b, c);
}

Tile cast(Tile x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (dtype == DType::Bool) return x != 0;
  if (x.dtype() == DType::Bool) {
    const Tile one = is_float(dtype) ? x.nodes->real(1, dtype) : x.nodes->integer(1, dtype);
    return where(x, one, 0);
  }
  return x.nodes->add({.form = Form::Map, .op = Op::Cast, .dtype = dtype, .operands = {x.id, kNone, kNone}});
}

Tile bitcast(Tile x, DType dtype) {
  return x.nodes->add({.form = Form::Map, .op = Op::Bitcast, .dtype = dtype, .operands = {x.id, kNone, kNone}});
}

Tile identity_of(Op op, DType dtype, Nodes& nodes) {
  const bool is_least = op == Op::Max;
  if (dtype == DType::Bool) return nodes.integer(op == Op::Mul || op == Op::Min ? 1 : 0, dtype);
  if (op == Op::Add || op == Op::Mul) {
    const int number = op == Op::Mul ? 1 : 0;
    return is_float(dtype) ? nodes.real(number, dtype) : nodes.integer(number, dtype);
  }
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return nodes.real(is_least ? -kInfinity : kInfinity, dtype);
  const int64_t greatest = dtype == DType::I32 ? INT32_MAX : INT64_MAX;
  return nodes.integer(is_least ? -greatest - 1 : greatest, dtype);
}

}  // namespace sinter::kernel
