// Functions of floating-point values that several families of ops use.
#pragma once

#include <array>
#include <limits>

#include "plan/value.h"

namespace sinter::aten {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// The polynomial with these coefficients, the highest power's first.
template <size_t kCount>
Value polynomial(Value x, const std::array<double, kCount>& coefficients) {
  Value result = x.literal(coefficients[0]);
  for (size_t i = 1; i < kCount; ++i) result = fma(result, x, coefficients[i]);
  return result;
}

inline Value bits_of(Value x) { return bitcast(x, x.dtype() == DType::F64 ? DType::I64 : DType::I32); }
// Integers that count the floats up and down from zero. They tell subnormals apart on a GPU that flushes those.
inline Value ordinal_of(Value x) {
  const Value bits = bits_of(x);
  return where(bits < 0, bits.literal(x.dtype() == DType::F64 ? INT64_MIN : INT32_MIN) - bits, bits);
}
inline Value sign_bit(Value x) { return bits_of(x) < 0; }
inline Value copy_sign(Value magnitude, Value sign) { return where(sign_bit(sign), -abs(magnitude), abs(magnitude)); }

// Exact at both ends.
inline Value interpolate(Value start, Value end, Value weight) {
  const Value near_start = abs(weight) < 0.5;
  return fma(where(near_start, weight, weight - 1), end - start, where(near_start, start, end));
}

// Op::Log1p and Op::Expm1 run lane by lane. For float32 these two are vector code, good to a few units in the last
// place.
inline Value log_one_plus(Value x) {
  if (x.dtype() == DType::F64) return map(Op::Log1p, x);
  // The quotient makes up for what the sum rounded away.
  const Value rounded = 1 + x;
  const Value kept = rounded - 1;
  return where(kept == 0, x, log(rounded) * where(kept == x, x.literal(1), x / kept));
}

inline Value exp_minus_one(Value x) {
  if (x.dtype() == DType::F64) return map(Op::Expm1, x);
  const Value series = x * polynomial(x, std::array{1 / 5040., 1 / 720., 1 / 120., 1 / 24., 1 / 6., 1 / 2., 1.});
  return where(abs(x) < 0.35, series, exp(x) - 1);
}

// Equal infinities have no difference, so equal operands get theirs by a choice.
inline Value distance(Value a, Value b) { return where(a == b, 0, abs(a - b)); }
inline Value log_add_exp(Value a, Value b) { return maximum(a, b) + log_one_plus(exp(-distance(a, b))); }

inline Value sign(Value x) { return x.dtype() == DType::Bool ? x : cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()); }
inline Value sin(Value x) { return map(Op::Sin, x); }
inline Value cos(Value x) { return map(Op::Cos, x); }

}  // namespace sinter::aten
