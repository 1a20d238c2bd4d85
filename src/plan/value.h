// The primitives that ops expand into. A Value is a whole tensor with a shape and a dtype, but no strides and no
// memory: the planner decides which values are ever stored, and in which layout.
//
// These functions add to the graph that is being built on this thread, so they work only inside an expansion.
// Dimensions are never negative. Values with no elements are allowed everywhere.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/dims.h"
#include "base/dtype.h"
#include "kernel/arithmetic.h"

namespace sinter {

struct Value {
  static constexpr bool kIsExpression = true;
  int32_t id = -1;

  Dims shape() const;
  DType dtype() const;
  int64_t rank() const;
  int64_t size(int64_t dim) const;
  int64_t numel() const;
  template <class T>
  Value literal(T number) const;
};

// A number that is an argument of the plan, so it may change from step to step.
struct Number {
  int32_t index = -1;
  // The number as a value of rank 0.
  Value as(DType dtype) const;
};

// ---- Sources

// A constant of rank 0. It becomes part of the kernel's source, so it must not depend on shapes or on users' numbers.
Value float_constant(double number, DType dtype);
Value integer_constant(int64_t number, DType dtype);
template <class T>
Value constant(T number, DType dtype) {
  if constexpr (std::is_floating_point_v<T>) {
    return float_constant(number, dtype);
  } else {
    return integer_constant(number, dtype);
  }
}
template <class T>
Value Value::literal(T number) const {
  return constant(number, dtype());
}
// A number that follows from shapes or attributes, such as the count in a mean: fixed in the plan, but an argument
// of the kernel, so that a new shape compiles nothing.
Value extent(int64_t number, DType dtype);
// Memory for scatter to fill in.
Value unwritten(const Dims& shape, DType dtype);
// Each element's coordinate along `dim`.
Value iota(const Dims& shape, int64_t dim, DType dtype);
// 32 random bits (I32) for each element. `stream` is one draw from the generator; `word` is 0 or 1.
Value random_bits(const Dims& shape, Number stream, int word = 0);

// The same from a keyed hash that takes a sixth of the work. Its upper bits are good enough for masks.
Value mask_bits(const Dims& shape, Number stream);

// ---- Elementwise. Operands broadcast. See kernel/op.h for the ops and kernel/arithmetic.h for the operators.

Value map(Op op, Value a);
Value map(Op op, Value a, Value b);
Value map(Op op, Value a, Value b, Value c);
Value cast(Value x, DType dtype);
// Between I32 and F32, or I64 and F64.
Value bitcast(Value x, DType dtype);
inline Value widen(Value x) { return cast(x, widened(x.dtype())); }
// The same values, kept in memory with their dimensions in `order`, outermost first.
Value arrange(Value x, const Dims& order);
// The same values, in memory: where they are already, or else row-major.
Value in_own_memory(Value x);

// x's dimensions from outermost to innermost, in the order that is cheapest to read.
Dims layout_of(Value x);

// ---- Movement

// Says where along one dimension of a source each element of a result lies: start + sum(step * coordinate) + index.
struct Coordinate {
  struct Step {
    int64_t dim;  // of the result
    int64_t step;
  };
  int64_t start = 0;
  SmallVector<Step, 2> steps;
  // Integers that broadcast to the result's shape. They are clamped to the dimension; checks are the caller's.
  std::optional<Value> index;
};
using Coordinates = std::vector<Coordinate>;
inline Coordinate along(int64_t dim, int64_t step = 1, int64_t start = 0) { return {start, {{dim, step}}, {}}; }
inline Coordinate at_position(int64_t position) { return {position, {}, {}}; }
inline Coordinate at_index(Value index) { return {0, {}, index}; }
// along(0), along(1), ...
Coordinates identity(int64_t rank);

// The general read: `where` has one entry for each dimension of x. Positions outside x read as zero.
Value gather(Value x, const Dims& shape, const Coordinates& where);
// The general write: `base` with each element of `source` put where `where` says, which must be inside `base`.
// `combine` is Copy, Add, Mul, Min or Max. Elements that meet are combined in row-major order.
Value scatter(Value base, const Coordinates& where, Value source, Op combine = Op::Copy);
// A copying scatter whose caller knows that no two elements meet, so that it needs no order.
Value scatter_apart(Value base, const Coordinates& where, Value source);

Value reshape(Value x, const Dims& shape);
Value permute(Value x, const Dims& order);
Value transpose(Value x, int64_t a, int64_t b);
Value broadcast(Value x, const Dims& shape);
Value unsqueeze(Value x, int64_t dim);
// `length` elements from `start`. The step may be negative.
Value slice(Value x, int64_t dim, int64_t start, int64_t length, int64_t step = 1);
// The slice at one position, without that dimension.
Value select(Value x, int64_t dim, int64_t position);
// Adds zeros, or `fill`, before and after each dimension. Negative amounts remove elements.
Value pad(Value x, const Dims& before, const Dims& after, std::optional<Value> fill = {});
Value concat(const std::vector<Value>& pieces, int64_t dim);
// Two values that broadcast, side by side in a new last dimension, as the parts of complex numbers lie.
Value interleave(Value first, Value second);
// One of the two again. It costs nothing where they were interleaved in the same plan.
Value deinterleave(Value pairs, int which);

// ---- Sums. They work in their operand's dtype, so widen 16-bit floats first.

// `op` is Add, Mul, Min or Max. Reduced dimensions stay, with size 1.
Value reduce(Op op, Value x, const Dims& dims);
inline Value sum(Value x, const Dims& dims) { return reduce(Op::Add, x, dims); }
// The same over a window's taps, whose number is small and the same in every step, so that kernels may spell them out.
Value reduce_taps(Op op, Value x, const Dims& dims);
// The sums of several values of one shape, taken in one pass over memory.
std::vector<Value> sums(const std::vector<Value>& xs, const Dims& dims);
// The running reduction along `dim`, each element included.
Value scan(Op op, Value x, int64_t dim);
// [batch..., m..., k...] times [batch..., k..., n...] gives [batch..., m..., n...], for F32 or F64.
Value contract(Value a, Value b, int64_t batch_rank = 0, int64_t k_rank = 1);

// Whether the target would give a product of this many multiply-adds to a vendor's library, if nothing were fused into
// it.
bool suits_library(int64_t multiplications);

// Whether the target multiplies a left operand where it lies, however it is strided, provided that it has no padding.
bool multiplies_in_place();

// ---- Side effects

// Stops the plan if any element of `bad` is true, and reports the matching element of `culprit`, an integer.
void fail_if(Value bad, Value culprit);

}  // namespace sinter
