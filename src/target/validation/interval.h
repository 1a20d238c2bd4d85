// Interval arithmetic over the ops of kernel/op.h. Each result encloses every value that a correct GPU may compute,
// whatever its summation order, its math library and its handling of subnormals.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "base/dtype.h"
#include "kernel/op.h"

namespace sinter::target::validation {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A float is in [low, high]. Only an exact value may be infinite or NaN. An integer or a bool is exact or unknown.
struct Interval {
  double low = 0, high = 0;
  int64_t integer = 0;

  static Interval from_float(double x) { return {x, x}; }
  static Interval from_integer(int64_t x) { return {0, 0, x}; }
  bool is_unknown() const { return low == -kInfinity && high == kInfinity; }
  bool is_exact() const { return low == high || std::isnan(low); }
  bool is_finite() const { return std::isfinite(low) && std::isfinite(high); }
  bool contains_zero() const { return low <= 0 && high >= 0; }
  double get_magnitude() const { return std::fmax(std::abs(low), std::abs(high)); }
};

// Any value at all, as after an op whose result is undefined for its operands.
inline constexpr Interval kUnknown{-kInfinity, kInfinity};

// Rounds to the nearest value of a float dtype, ties to even.
double round_to_nearest(double x, DType dtype);
// Wraps around to the range of an integer dtype.
int64_t wrap_integer(int64_t x, DType dtype);
// The distance from 1 to the next value of the register type of a float dtype.
double get_epsilon(DType dtype);
// Encloses x as the result of an op of this dtype, after adding relative_error * |x| + absolute_error on both sides.
Interval round_interval(Interval x, DType dtype, double relative_error = 0, double absolute_error = 0);

// Any op but Cast and Bitcast. `dtype` is that of the operands, and of the last two for Select.
Interval apply_op(Op op, DType dtype, const Interval& a, const Interval& b = {}, const Interval& c = {});
Interval apply_cast(const Interval& x, DType from, DType to);
Interval apply_bitcast(const Interval& x, DType from);

// A reduction whose terms may be combined in any order.
class Accumulator {
 public:
  Accumulator(Op op, DType dtype) : op_(op), dtype_(dtype) {}

  void add_term(const Interval& term);
  // Requires at least one term.
  Interval get_total() const;

 private:
  Op op_;
  DType dtype_;
  Interval total_;
  double term_count_ = 0;
  double magnitude_sum_ = 0;
  double max_partial_product_ = 1, min_partial_product_ = 1;
  bool are_terms_fixed_point_ = true;
};

}  // namespace sinter::target::validation
