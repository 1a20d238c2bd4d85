#include "target/validation/interval.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"

namespace sinter::target::validation {
namespace {

// Division and the math libraries are specified only for magnitudes well inside float32's range.
constexpr double kMaxMagnitude = 0x1p100;
constexpr double kMinMagnitude = 0x1p-100;
// In epsilons. The first covers Vulkan's 2.5 ULP, and the second the least accurate of the math libraries.
constexpr double kDivisionError = 4;
constexpr double kLibraryError = 128;
// Sums of multiples of 1 / kFixedPointScale are exact in float32 while they stay below kFixedPointScale.
constexpr double kFixedPointScale = 4096;

Interval from_bool(bool x) { return Interval::from_integer(x ? 1 : 0); }

std::array<uint32_t, 2> compute_philox(uint32_t low, uint32_t high, uint32_t key) {
  for (int round = 0; round < 10; ++round, key += 0x9e3779b9) {
    const uint64_t product = uint64_t{low} * 0xd256d193;
    low = static_cast<uint32_t>(product >> 32) ^ key ^ high;
    high = static_cast<uint32_t>(product);
  }
  return {low, high};
}

Interval apply_bool_op(Op op, const Interval& a, const Interval& b) {
  const bool is_or = op == Op::Or || op == Op::Add || op == Op::Max;
  if (is_or || op == Op::And || op == Op::Mul || op == Op::Min) {
    const auto decides = [&](const Interval& x) { return x.is_exact() && (x.integer != 0) == is_or; };
    if (decides(a) || decides(b)) return from_bool(is_or);
    return a.is_exact() && b.is_exact() ? from_bool(!is_or) : kUnknown;
  }
  if (!a.is_exact() || !b.is_exact()) return kUnknown;
  switch (op) {
    case Op::Not:
      return from_bool(a.integer == 0);
    case Op::Eq:
      return from_bool(a.integer == b.integer);
    case Op::Lt:
      return from_bool(a.integer < b.integer);
    case Op::Le:
      return from_bool(a.integer <= b.integer);
    default:  // Xor, Sub, Ne, and Abs, whose b is false
      return from_bool(a.integer != b.integer);
  }
}

Interval apply_integer_op(Op op, DType dtype, int64_t a, int64_t b, int64_t c) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const auto wrap = [&](uint64_t bits) {
    return Interval::from_integer(wrap_integer(static_cast<int64_t>(bits), dtype));
  };
  const bool is_32_bit = computed_in(dtype) == DType::I32;
  if ((op == Op::Shl || op == Op::Shr || op == Op::ShrUnsigned) && y >= (is_32_bit ? 32 : 64)) return kUnknown;
  switch (op) {
    case Op::Neg:
      return wrap(-x);
    case Op::Abs:
      return wrap(a < 0 ? -x : x);
    case Op::Not:
      return wrap(~x);
    case Op::Add:
      return wrap(x + y);
    case Op::Sub:
      return wrap(x - y);
    case Op::Mul:
      return wrap(x * y);
    case Op::Div:
      return b == 0 || b == -1 ? wrap(x * y) : wrap(a / b);
    case Op::Rem:
      return b == 0 || b == -1 ? wrap(0) : wrap(a % b);
    case Op::Min:
      return wrap(std::min(a, b));
    case Op::Max:
      return wrap(std::max(a, b));
    case Op::And:
      return wrap(x & y);
    case Op::Or:
      return wrap(x | y);
    case Op::Xor:
      return wrap(x ^ y);
    case Op::Shl:
      return wrap(x << y);
    case Op::Shr:
      return wrap(a >> b);
    case Op::ShrUnsigned:
      return wrap((is_32_bit ? x & UINT32_MAX : x) >> y);
    case Op::MulHigh:
      return wrap((x & UINT32_MAX) * (y & UINT32_MAX) >> 32);
    case Op::Eq:
      return from_bool(a == b);
    case Op::Ne:
      return from_bool(a != b);
    case Op::Lt:
      return from_bool(a < b);
    case Op::Le:
      return from_bool(a <= b);
    default:
      SINTER_ASSERT(op == Op::Philox0 || op == Op::Philox1, info(op).name, " of ", name_of(dtype));
      return wrap(compute_philox(a, b, c)[op == Op::Philox0 ? 0 : 1]);
  }
}

Interval compare_floats(Op op, const Interval& a, const Interval& b) {
  if (std::isnan(a.low) || std::isnan(b.low)) return from_bool(op == Op::Ne);
  if (a.high < b.low) return from_bool(op != Op::Eq);
  if (a.low > b.high) return from_bool(op == Op::Ne);
  if (a.is_exact() && b.is_exact()) return from_bool(op == Op::Eq || op == Op::Le);
  if (op == Op::Lt && a.low == b.high) return from_bool(false);
  return op == Op::Le && a.high == b.low ? from_bool(true) : kUnknown;
}

double compute_float(Op op, double x, double y) {
  // clang-format off
  switch (op) {
    case Op::Neg: return -x;
    case Op::Abs: return std::abs(x);
    case Op::Add: return x + y;
    case Op::Sub: return x - y;
    case Op::Mul: return x * y;
    case Op::Div: return x / y;
    case Op::Rem: return std::fmod(x, y);
    case Op::Min: return y < x || std::isnan(y) ? y : x;
    case Op::Max: return y > x || std::isnan(y) ? y : x;
    case Op::Sqrt: return std::sqrt(x);
    case Op::Floor: return std::floor(x);
    case Op::Ceil: return std::ceil(x);
    case Op::Trunc: return std::trunc(x);
    case Op::Round: return std::nearbyint(x);
    case Op::Exp: return std::exp(x);
    case Op::Log: return std::log(x);
    case Op::Tanh: return std::tanh(x);
    case Op::Erf: return std::erf(x);
    case Op::Erfc: return std::erfc(x);
    case Op::Exp2: return std::exp2(x);
    case Op::Expm1: return std::expm1(x);
    case Op::Log2: return std::log2(x);
    case Op::Log10: return std::log10(x);
    case Op::Log1p: return std::log1p(x);
    case Op::Sin: return std::sin(x);
    case Op::Cos: return std::cos(x);
    case Op::Tan: return std::tan(x);
    case Op::Asin: return std::asin(x);
    case Op::Acos: return std::acos(x);
    case Op::Atan: return std::atan(x);
    case Op::Sinh: return std::sinh(x);
    case Op::Cosh: return std::cosh(x);
    case Op::Asinh: return std::asinh(x);
    case Op::Acosh: return std::acosh(x);
    case Op::Atanh: return std::atanh(x);
    case Op::Lgamma: return std::log(std::abs(std::tgamma(x)));  // std::lgamma is not thread-safe
    case Op::Atan2: return std::atan2(x, y);
    case Op::Hypot: return std::hypot(x, y);
    default: SINTER_ASSERT(op == Op::Pow, info(op).name, " of floats"); return std::pow(x, y);
  }
  // clang-format on
}

// The range of an op that is monotonic in each operand over these intervals, before rounding.
Interval compute_range(Op op, const Interval& a, const Interval& b) {
  Interval range = Interval::from_float(compute_float(op, a.low, b.low));
  const auto include = [&](double x, double y) {
    const double value = compute_float(op, x, y);
    if (std::isnan(value) != std::isnan(range.low)) range = kUnknown;
    if (!std::isnan(value)) range = {std::min(range.low, value), std::max(range.high, value)};
  };
  if (!a.is_exact()) include(a.high, b.low);
  if (!b.is_exact()) include(a.low, b.high);
  if (!a.is_exact() && !b.is_exact()) include(a.high, b.high);
  return range;
}

Interval apply_division(Op op, DType dtype, const Interval& a, const Interval& b) {
  const double divisor = b.get_magnitude();
  if (op == Op::Div && (b.contains_zero() || divisor < kMinMagnitude || divisor > kMaxMagnitude)) return kUnknown;
  const Interval range = compute_range(op, a, b);
  const bool is_exact = dtype != DType::F64 && range.is_exact() && static_cast<float>(range.low) == range.low;
  return round_interval(range, dtype, is_exact ? 0 : kDivisionError * get_epsilon(dtype));
}

Interval apply_library_function(Op op, DType dtype, const Interval& a, const Interval& b) {
  if (op == Op::Exp && !a.is_finite()) return Interval::from_float(std::exp(a.low));
  if (!a.is_finite() || !b.is_finite()) return kUnknown;
  // These have a branch cut or a minimum at zero.
  const auto straddles_zero = [&](const Interval& x) {
    return x.contains_zero() && (op == Op::Atan2 || !x.is_exact());
  };
  if (op >= Op::Atan2 && (straddles_zero(a) || (op == Op::Hypot && straddles_zero(b)))) return kUnknown;
  const Interval range = compute_range(op, a, b);
  if (!range.is_finite() || range.get_magnitude() > kMaxMagnitude) return kUnknown;

  const double error = kLibraryError * get_epsilon(dtype);
  const double width = a.high - a.low;
  if (op == Op::Sin || op == Op::Cos || op == Op::Tan || op == Op::Cosh || op == Op::Lgamma) {
    // These are not monotonic. A short interval with no pole holds an extremum within width^2 of its ends' values.
    const bool may_hold_pole =
        (op == Op::Tan && std::tan(a.low) > std::tan(a.high)) || (op == Op::Lgamma && a.low <= 0 && !a.is_exact());
    if (width > 1 || may_hold_pole || a.get_magnitude() > 0x1p16) return kUnknown;
    return round_interval(range, dtype, error, error + width * width);
  }
  return round_interval(range, dtype, op == Op::Pow ? error * (1 + b.get_magnitude()) : error, kMinMagnitude);
}

Interval apply_float_op(Op op, DType dtype, const Interval& a, const Interval& b, const Interval& c) {
  if (is_comparison(op)) return compare_floats(op, a, b);
  if (op >= Op::Exp) return apply_library_function(op, dtype, a, b);
  if (op == Op::Div || op == Op::Sqrt) return apply_division(op, dtype, a, b);
  if (op == Op::Rem && !(a.is_exact() && b.is_exact())) return kUnknown;
  if (op == Op::Abs && a.contains_zero()) return {0, a.get_magnitude()};
  if (op == Op::Fma) {
    // Vulkan may round the product. In float64 the product here is rounded too, which the error term allows for.
    const double error = dtype == DType::F64 ? get_epsilon(dtype) : 0;
    return apply_op(Op::Add, dtype, round_interval(compute_range(Op::Mul, a, b), computed_in(dtype), error), c);
  }
  return round_interval(compute_range(op, a, b), dtype);
}

}  // namespace

double round_to_nearest(double x, DType dtype) {
  if (dtype == DType::F64) return x;
  const auto single = static_cast<float>(x);
  if (dtype == DType::F32 || !std::isfinite(single) || single == 0) return single;
  const bool is_half = dtype == DType::F16;
  const double ulp = std::ldexp(1.0, std::max(std::ilogb(single), is_half ? -14 : -126) - (is_half ? 10 : 7));
  const double rounded = std::nearbyint(single / ulp) * ulp;
  return std::abs(rounded) >= (is_half ? 0x1p16 : 0x1p128) ? std::copysign(kInfinity, x) : rounded;
}

int64_t wrap_integer(int64_t x, DType dtype) {
  const int unused_bits = 64 - 8 * bytes_of(dtype);
  return dtype == DType::U8 ? x & UINT8_MAX : x << unused_bits >> unused_bits;
}

double get_epsilon(DType dtype) {
  return dtype == DType::F64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
}

Interval round_interval(Interval x, DType dtype, double relative_error, double absolute_error) {
  if (!x.is_finite()) return x.is_exact() ? x : kUnknown;
  x.low -= relative_error * std::abs(x.low) + absolute_error;
  x.high += relative_error * std::abs(x.high) + absolute_error;
  // An inexact float32 result may be either neighbor, as in Vulkan's specification.
  const auto round_up = [&](double bound) {
    if (dtype != DType::F64) {
      const auto nearest = static_cast<float>(bound);
      bound = nearest < bound ? std::nextafter(nearest, std::numeric_limits<float>::infinity()) : nearest;
    }
    const double min_normal = dtype == DType::F64 ? std::numeric_limits<double>::min() : 0x1p-126;
    return bound < 0 && bound > -min_normal ? 0 : round_to_nearest(bound, dtype);  // a subnormal may be flushed
  };
  x = {-round_up(-x.low), round_up(x.high)};
  return x.is_finite() || x.is_exact() ? x : kUnknown;
}

Interval apply_op(Op op, DType dtype, const Interval& a, const Interval& b, const Interval& c) {
  if (op == Op::Copy) return a;
  if (op == Op::Select) {
    if (a.is_exact()) return a.integer != 0 ? b : c;
    const bool has_hull = b.is_finite() && c.is_finite() && b.integer == c.integer;
    return has_hull ? Interval{std::min(b.low, c.low), std::max(b.high, c.high), b.integer} : kUnknown;
  }
  if (dtype == DType::Bool) return apply_bool_op(op, a, b);
  if (a.is_unknown() || b.is_unknown() || c.is_unknown()) return kUnknown;
  return is_float(dtype) ? apply_float_op(op, dtype, a, b, c)
                         : apply_integer_op(op, dtype, a.integer, b.integer, c.integer);
}

Interval apply_cast(const Interval& x, DType from, DType to) {
  if (x.is_unknown()) return kUnknown;
  if (to == DType::Bool) return apply_op(Op::Ne, from, x, {});
  if (!is_float(from)) {
    return is_float(to) ? round_interval(Interval::from_float(static_cast<double>(x.integer)), to)
                        : Interval::from_integer(wrap_integer(x.integer, to));
  }
  if (is_float(to)) {
    return round_interval({round_to_nearest(x.low, computed_in(to)), round_to_nearest(x.high, computed_in(to))}, to);
  }
  const bool is_in_range = x.get_magnitude() < (computed_in(to) == DType::I32 ? 0x1p31 : 0x1p63);
  if (!is_in_range || std::trunc(x.low) != std::trunc(x.high)) return kUnknown;
  return Interval::from_integer(wrap_integer(static_cast<int64_t>(x.low), to));
}

Interval apply_bitcast(const Interval& x, DType from) {
  if (!x.is_exact()) return kUnknown;
  if (from == DType::I64) return round_interval(Interval::from_float(std::bit_cast<double>(x.integer)), DType::F64);
  if (!is_float(from)) {
    return round_interval(Interval::from_float(std::bit_cast<float>(static_cast<int32_t>(x.integer))), DType::F32);
  }
  // Neither the payload of a NaN nor the sign of a zero is tracked.
  if (std::isnan(x.low) || x.low == 0) return kUnknown;
  return Interval::from_integer(from == DType::F64 ? std::bit_cast<int64_t>(x.low)
                                                   : std::bit_cast<int32_t>(static_cast<float>(x.low)));
}

void Accumulator::add_term(const Interval& term) {
  const double magnitude = term.get_magnitude();
  if (is_float(dtype_) && op_ == Op::Add) {
    total_ = {total_.low + term.low, total_.high + term.high};
    magnitude_sum_ += magnitude;
    are_terms_fixed_point_ = are_terms_fixed_point_ && term.is_exact() &&
                             std::trunc(term.low * kFixedPointScale) == term.low * kFixedPointScale;
  } else {
    total_ = term_count_ == 0 ? term : apply_op(op_, widened(dtype_), total_, term);
    if (op_ == Op::Mul && magnitude != 0) (magnitude > 1 ? max_partial_product_ : min_partial_product_) *= magnitude;
  }
  ++term_count_;
}

Interval Accumulator::get_total() const {
  if (!is_float(dtype_) || op_ == Op::Min || op_ == Op::Max) return total_;
  const double error = term_count_ * get_epsilon(dtype_);
  if (op_ == Op::Mul) {
    const bool is_in_range = max_partial_product_ < kMaxMagnitude && min_partial_product_ > kMinMagnitude;
    return is_in_range ? round_interval(total_, dtype_, error) : kUnknown;
  }
  if (!(magnitude_sum_ < kMaxMagnitude) || !total_.is_finite()) return kUnknown;
  const bool is_exact = are_terms_fixed_point_ && magnitude_sum_ < kFixedPointScale;
  return round_interval(total_, dtype_, 0, is_exact ? 0 : error * magnitude_sum_ + kMinMagnitude);
}

}  // namespace sinter::target::validation
