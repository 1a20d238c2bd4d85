// Comparisons, logical and bitwise ops, and ops that choose between values.
#include <algorithm>

#include "torch/define.h"
#include "torch/ops/check_elements.h"
#include "torch/ops/elementwise.h"
#include "torch/ops/formulas.h"
#include "torch/ops/operands.h"

namespace sinter::aten {
namespace {

using MaybeValue = std::optional<Value>;

constexpr int kTest = kAllTypes | kToBool;

Value truth(Value x) { return cast(x, DType::Bool); }

Value are_equal(Value a, Value b) {
  return a.dtype() == DType::F32 ? (a == b) & (ordinal_of(a) == ordinal_of(b)) : a == b;
}

// A test that only a float can pass.
template <Value (*kTest)(Value)>
Value float_test(Value x) {
  return is_float(x.dtype()) ? kTest(x) : constant(0, DType::Bool);
}
Value is_infinite(Value x) { return abs(x) == kInfinity; }
Value is_plus_infinity(Value x) { return x == kInfinity; }
Value is_minus_infinity(Value x) { return x == -kInfinity; }

Value is_negative(Value x) { return is_float(x.dtype()) ? sign_bit(x) : x < 0; }

// A count that is negative, or not below the width, shifts every bit out.
Value count_fits(Value count) { return (count >= 0) & (count < 8 * bytes_of(count.dtype())); }

Value shift_left(Value x, Value count) {
  const Value fits = count_fits(count);
  return where(fits, x << where(fits, count, 0), 0);
}

Value shift_right(Value x, Value count) {
  const Value fits = count_fits(count);
  return where(fits, x >> where(fits, count, 0), -cast(x < 0, x.dtype()));
}

template <Op kOp>
Value ignoring_nan(Value a, Value b) {
  return where(is_nan(a), b, where(is_nan(b), a, map(kOp, a, b)));
}

Value clamp(Value x, MaybeValue low, MaybeValue high) {
  if (low) x = maximum(x, *low);
  return high ? minimum(x, *high) : x;
}

// A bound that is a number does not wrap around, as other operands do.
void prepare_bounds(Call& call) {
  for (const Term& term : call.terms) {
    if (term.number) expect(call.type != ScalarType::Bool && fits(*term.number, call.type));
  }
}

void prepare_clamp(Call& call) {
  expect(call.terms[1].given() || call.terms[2].given());
  prepare_bounds(call);
}

Value replace_non_finite(Value x, Value nan, Value high, Value low) {
  if (!is_float(x.dtype())) return x;
  return where(is_nan(x), nan, where(x == kInfinity, high, where(x == -kInfinity, low, x)));
}

void prepare_nan_to_num(Call& call) {
  const bool has_any = c10::isFloatingType(call.type);
  const std::array defaults{0.0, largest(call.type), -largest(call.type)};
  for (size_t i = 0; i < defaults.size(); ++i) {
    std::optional<c10::Scalar>& number = call.terms[i + 1].number;
    if (!has_any || !number) number = has_any ? defaults[i] : 0.0;
  }
}

void assert_true(const Tensor& x) {
  expect(x.numel() == 1);
  check_elements("_assert_async", [] { return "the tensor is zero."; }, [](Value x) { return ~truth(x); }, x);
}

const Definitions kOps{{"_assert_async", assert_true}};

const Rows kRows{
    {"eq", kTest, are_equal},
    {"ne", kTest, [](Value a, Value b) { return ~are_equal(a, b); }},
    {"lt", kTest, binary<Op::Lt>},
    {"le", kTest, binary<Op::Le>},
    {"gt", kTest, [](Value a, Value b) { return a > b; }},
    {"ge", kTest, [](Value a, Value b) { return a >= b; }},
    {"isnan", kTest, [](Value x) { return is_nan(x); }},
    {"isinf", kTest, float_test<is_infinite>},
    {"isposinf", kTest | kExactOut, float_test<is_plus_infinity>},
    {"isneginf", kTest | kExactOut, float_test<is_minus_infinity>},
    {"signbit", kTest | kExactOut, is_negative},

    {"logical_not", kTest, [](Value x) { return ~truth(x); }},
    {"logical_and", kTest, [](Value a, Value b) { return truth(a) & truth(b); }},
    {"logical_or", kTest, [](Value a, Value b) { return truth(a) | truth(b); }},
    {"logical_xor", kTest, [](Value a, Value b) { return truth(a) ^ truth(b); }},
    {"bitwise_not", kBools | kIntegers | kExactOut, unary<Op::Not>},
    {"bitwise_and", kBools | kIntegers, binary<Op::And>},
    {"bitwise_or", kBools | kIntegers, binary<Op::Or>},
    {"bitwise_xor", kBools | kIntegers, binary<Op::Xor>},
    {"bitwise_left_shift", kIntegers, shift_left},
    {"__lshift__", kIntegers, shift_left},
    {"__ilshift__", kIntegers, shift_left},
    {"bitwise_right_shift", kIntegers, shift_right},
    {"__rshift__", kIntegers, shift_right},
    {"__irshift__", kIntegers, shift_right},

    {"maximum", kAllTypes, binary<Op::Max>, prepare_bounds},
    {"minimum", kAllTypes, binary<Op::Min>, prepare_bounds},
    {"fmax", kAllTypes, ignoring_nan<Op::Max>},
    {"fmin", kAllTypes, ignoring_nan<Op::Min>},
    {"clamp", kNumbers | kExactOut, clamp, prepare_clamp},
    {"clamp_min", kAllTypes | kExactOut, binary<Op::Max>, prepare_bounds},
    {"clamp_max", kAllTypes | kExactOut, binary<Op::Min>, prepare_bounds},

    {"where", kAllTypes | kExactOut, [](Value condition, Value a, Value b) { return where(condition, a, b); }},
    {"masked_fill", kAllTypes | kRoundedSettings, [](Value x, Value mask, Value fill) { return where(mask, fill, x); },
     prepare_masked_fill},
    {"heaviside", kAllTypes | kSameTypes | kExactOut,
     [](Value x, Value at_zero) { return where(x == 0, at_zero, cast(x > 0, x.dtype())); }},
    {"nan_to_num", kAllTypes | kExactOut, replace_non_finite, prepare_nan_to_num},
};

}  // namespace
}  // namespace sinter::aten
