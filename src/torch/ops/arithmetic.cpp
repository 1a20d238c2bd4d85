// Sums, products, quotients, powers, signs and rounding.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "torch/define.h"
#include "torch/ops/elementwise.h"
#include "torch/ops/formulas.h"
#include "torch/ops/operands.h"
#include "torch/ops/shapes.h"

namespace sinter::aten {
namespace {

using MaybeValue = std::optional<Value>;

bool is_float(Value x) { return sinter::is_float(x.dtype()); }

// ---- Sums and products

Value multiply_add(Value a, Value b, Value c) { return is_float(a) ? fma(a, b, c) : a * b + c; }

Value add(Value a, Value b, MaybeValue alpha) { return alpha ? multiply_add(b, *alpha, a) : a + b; }
Value subtract(Value a, Value b, MaybeValue alpha) { return alpha ? multiply_add(b, -*alpha, a) : a - b; }

// Drops an alpha that is the schema's default, the integer 1. A float may be passing through 1, and stays an argument.
void prepare_add(Call& call) {
  if (call.terms.size() < 3) return;
  const c10::Scalar& alpha = *call.terms[2].number;
  expect(!alpha.isBoolean() || call.type == ScalarType::Bool);
  expect(!alpha.isFloatingPoint() || c10::isFloatingType(call.type));
  if (alpha.type() == ScalarType::Long && alpha.toLong() == 1) call.terms.pop_back();
}

void prepare_addcdiv(Call& call) {
  expect(c10::isFloatingType(call.terms[1].type) || c10::isFloatingType(call.terms[2].type));
}

void prepare_lerp(Call& call) {
  const Term& weight = call.terms[2];
  if (weight.tensor != nullptr && weight.tensor->dim() > 0) expect(weight.type == call.type);
  // Beside operands of rank 0, a weight of rank 0 would take part in promotion.
  if (weight.tensor != nullptr && call.sizes.empty()) expect(weight.type == call.type);
}

// ---- Quotients

// Whether C's remainder has the wrong sign for a division that rounds down.
Value overshoots(Value rest, Value divisor) { return (rest != 0) & ((rest < 0) != (divisor < 0)); }

Value remainder(Value a, Value b) {
  const Value rest = a % b;
  return where(overshoots(rest, b), rest + b, rest);
}

Value floor_divide(Value a, Value b) {
  const Value rest = a % b;
  const Value excess = cast(overshoots(rest, b), a.dtype());
  if (!is_float(a)) return a / b - excess;
  // floor(a / b) would be one too high where the quotient rounds up to a whole number.
  const Value nearly_whole = (a - rest) / b - excess;
  const Value below = floor(nearly_whole);
  const Value whole = where(nearly_whole - below > 0.5, below + 1, below);
  return where(b == 0, a / b, where(nearly_whole == 0, copy_sign(a.literal(0), a / b), whole));
}

enum class Rounding : uint8_t { None, Trunc, Floor };

Value divide(Value a, Value b, Rounding rounding) {
  if (rounding == Rounding::Floor) return floor_divide(a, b);
  return rounding == Rounding::Trunc && is_float(a) ? map(Op::Trunc, a / b) : a / b;
}

void prepare_divide(Call& call) {
  if (call.word) {
    expect(call.word == "trunc" || call.word == "floor");
    call.choose(call.word == "trunc" ? Rounding::Trunc : Rounding::Floor);
  } else {
    call.type = float_type(call.type);
  }
}

// Euclid's algorithm, for as many steps as neighbouring Fibonacci numbers of this width take.
Value greatest_divisor(Value a, Value b) {
  for (int step = 0; step < 12 * bytes_of(a.dtype()); ++step) std::tie(a, b) = std::pair(where(b == 0, a, b), a % b);
  return abs(a);
}

// ---- Powers

// Exponents that have a cheaper formula than Op::Pow. A call's choice is the place in this list, counted from 1.
struct SpecialPower {
  double exponent;
  Value (*formula)(Value);
};
constexpr std::array<SpecialPower, 8> kSpecialPowers{{
    {0, [](Value x) { return x.literal(1); }},
    {1, [](Value x) { return x; }},
    {2, [](Value x) { return x * x; }},
    {3, [](Value x) { return x * x * x; }},
    {-1, [](Value x) { return 1 / x; }},
    {-2, [](Value x) { return 1 / (x * x); }},
    {0.5, [](Value x) { return sqrt(x); }},
    {-0.5, [](Value x) { return 1 / sqrt(x); }},
}};

Value integer_power(Value base, Value exponent) {
  const int bits = 8 * bytes_of(base.dtype()) - (base.dtype() == DType::U8 ? 0 : 1);
  Value result = base.literal(1);
  Value square = base;
  for (int bit = 0; bit < bits; ++bit) {
    result = where(((exponent >> bit) & 1) != 0, result * square, result);
    square = square * square;
  }
  // A negative power rounds to zero unless the base is 1 or -1, whose powers follow from the lowest bit.
  return where((exponent < 0) & (abs(base) != 1), 0, result);
}

Value power(Value base, MaybeValue exponent, size_t special) {
  if (!exponent) return kSpecialPowers[special - 1].formula(base);
  return is_float(base) ? map(Op::Pow, base, *exponent) : integer_power(base, *exponent);
}

void prepare_power(Call& call) {
  if (call.terms[0].is_scalar) expect(fits(*call.terms[0].number, call.type));
  call.contiguous = call.terms[0].is_scalar;
  if (!call.terms[1].number) return;
  expect(fits(*call.terms[1].number, call.type));
  expect(call.destination == nullptr || call.destination->scalar_type() == call.type);
  const double exponent = call.terms[1].number->toDouble();
  expect(exponent >= 0 || c10::isFloatingType(call.type));
  // For float16 the CPU has no square roots here, and pow() differs from them at -0 and -inf.
  if (call.type == ScalarType::Half && std::abs(exponent) == 0.5) return;
  const auto* special = std::ranges::find(kSpecialPowers, exponent, &SpecialPower::exponent);
  if (special == kSpecialPowers.end()) return;
  call.choose(special - kSpecialPowers.begin() + 1);
  call.terms.pop_back();
}

// ---- Signs and rounding

Value angle(Value x) { return where(is_nan(x), x, where(sign_bit(x), x.literal(std::numbers::pi), 0)); }

Value next_after(Value from, Value towards) {
  const Value start = ordinal_of(from);
  const Value end = ordinal_of(towards);
  const Value next = where(start < end, start + 1, start - 1);
  const Value sign = bits_of(where(start == 0, towards, from)) ^ abs(where(start == 0, end, start));
  const Value moved = where(start == end, towards, bitcast(abs(next) | sign, from.dtype()));
  return where(is_nan(from) | is_nan(towards), from + towards, moved);
}

// x as a fraction in [0.5, 1) and a power of two.
std::tuple<Tensor, Tensor> split_exponent(const Tensor& x) {
  expect(x.is_floating_point());
  const std::array results{empty_ordered_like(x, x.scalar_type()), empty_ordered_like(x, at::kInt)};
  const auto expansion = [](Value input) {
    const Value x = widen(input);
    const bool is_double = x.dtype() == DType::F64;
    const int digits = is_double ? 52 : 23;
    // A subnormal's bits are a whole number of its least step.
    const Value size = abs(ordinal_of(x));
    const Value is_subnormal = (size >> digits) == 0;
    const Value bits = where(is_subnormal, bits_of(cast(size, x.dtype())), size);
    const Value exponent = (bits >> digits) - (is_double ? 1022 : 126);
    const Value is_ordinary = (size != 0) & (abs(x) < kInfinity);
    return std::vector{where(is_ordinary, copy_sign(bitcast(bits - (exponent << digits), x.dtype()), x), x),
                       where(is_ordinary, where(is_subnormal, exponent - (is_double ? 1074 : 149), exponent), 0)};
  };
  record("frexp", Kind::Exact, results, expansion, x);
  return std::tuple_cat(results);
}

template <Op kOp>
Value to_whole(Value x) {
  return is_float(x) ? map(kOp, x) : x;
}

Value round_to_decimals(Value x, MaybeValue scale, bool before_point) {
  if (!scale) return to_whole<Op::Round>(x);
  return before_point ? map(Op::Round, x / *scale) * *scale : map(Op::Round, x * *scale) / *scale;
}

void prepare_round(Call& call) {
  if (call.choices.empty()) return;
  expect(c10::isFloatingType(call.type));
  const auto decimals = static_cast<double>(call.choices[0]);
  call.terms.push_back({.number = std::pow(10.0, std::abs(decimals))});
  call.choices[0] = decimals < 0 ? 1 : 0;
}

const Rows kRows{
    {"add", kAllTypes | kRoundedSettings, add, prepare_add},
    {"sub", kNumbers | kRoundedSettings, subtract, prepare_subtract<prepare_add>},
    {"rsub", kNumbers | kRoundedSettings | kSecondLeads,
     [](Value a, Value b, MaybeValue alpha) { return subtract(b, a, alpha); }, prepare_subtract<prepare_add>},
    {"mul", kAllTypes | kWideScalar, binary<Op::Mul>},
    {"addcmul", kNumbers, [](Value x, Value a, Value b, Value scale) { return multiply_add(scale * a, b, x); }},
    {"addcdiv", kFloats, [](Value x, Value a, Value b, Value scale) { return x + scale * a / b; }, prepare_addcdiv},
    {"lerp", kFloats | kSameTypes | kExactOut, interpolate, prepare_lerp},

    {"div", kNumbers | kWideScalar | kDivides, divide, prepare_divide},
    {"floor_divide", kNumbers | kWideScalar | kDivides, floor_divide},
    {"remainder", kNumbers | kDivides, remainder},
    {"fmod", kNumbers | kDivides, binary<Op::Rem>},
    {"gcd", kIntegers, greatest_divisor},
    {"lcm", kIntegers, [](Value a, Value b) { return abs(a / greatest_divisor(a, b) * b); }},
    {"reciprocal", kToFloat, [](Value x) { return 1 / x; }},

    {"pow", kNumbers, power, prepare_power},
    {"sqrt", kToFloat, unary<Op::Sqrt>},
    {"rsqrt", kToFloat, [](Value x) { return 1 / sqrt(x); }},
    {"hypot", kFloats, binary<Op::Hypot>},

    {"neg", kNumbers | kExactOut, unary<Op::Neg>},
    {"abs", kAllTypes | kExactOut, [](Value x) { return x.dtype() == DType::Bool ? x : abs(x); }},
    {"sign", kAllTypes | kExactOut, sign},
    {"sgn", kAllTypes | kExactOut, sign},
    {"angle", kToFloat, angle},
    {"conj_physical", kAllTypes | kExactOut, unary<Op::Copy>},
    {"copysign", kToFloat, copy_sign},
    {"nextafter", kFloats, next_after, [](Call& call) { expect(call.type == wide_type(call.type)); }},

    {"floor", kNumbers | kExactOut, to_whole<Op::Floor>},
    {"ceil", kNumbers | kExactOut, to_whole<Op::Ceil>},
    {"trunc", kNumbers | kExactOut, to_whole<Op::Trunc>},
    {"round", kNumbers | kExactOut, round_to_decimals, prepare_round},
    {"frac", kFloats | kExactOut, [](Value x) { return x - map(Op::Trunc, x); }},
};

const Definitions kOps{{"frexp.Tensor", split_exponent}};

}  // namespace
}  // namespace sinter::aten
