// Each function reduces its argument and sums a series, whose length follows from the dtype.
#include "kernel/functions.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "base/error.h"

namespace sinter::kernel {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;
using std::numbers::pi;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Format {
  DType integer;
  int fraction_bits;
  int bias;
  int64_t sign;
};
bool is_double(Tile x) { return x.dtype() == DType::F64; }
Format format_of(Tile x) {
  return is_double(x) ? Format{DType::I64, 52, 1023, INT64_MIN} : Format{DType::I32, 23, 127, INT32_MIN};
}
template <class T>
T by_dtype(Tile x, T for_float, T for_double) {
  return is_double(x) ? for_double : for_float;
}

Tile bits_of(Tile x) { return bitcast(x, format_of(x).integer); }
Tile is_negative(Tile x) { return bits_of(x) < 0; }
Tile negated_if(Tile condition, Tile x) { return where(condition, -x, x); }
Tile nearest(Tile x) { return map(Op::Round, x); }
Tile clamped(Tile x, double limit) { return where(x > limit, limit, where(x < -limit, -limit, x)); }
// x's leading bits, few enough that the product of two such numbers is exact.
Tile leading_part(Tile x) { return bitcast(bits_of(x) & -(int64_t{1} << by_dtype(x, 12, 27)), x.dtype()); }

// The sum of coefficient(k) * x^k for k below `terms`.
template <class Coefficient>
Tile series(Tile x, int terms, Coefficient coefficient) {
  Tile sum = x.literal(coefficient(terms - 1));
  for (int k = terms - 1; k-- > 0;) sum = fma(sum, x, coefficient(k));
  return sum;
}
double inverse_factorial(int n) { return 1 / std::tgamma(n + 1); }
double alternating(int k) { return k % 2 == 0 ? 1 : -1; }

// ---- Exponentials and logarithms

// x * 2^n, for a whole n. Two factors, so that subnormal results and overflow come out right.
Tile scaled(Tile x, Tile n) {
  const Format format = format_of(x);
  const Tile exponent = cast(cast(where(is_nan(n), 0, clamped(n, 2 * format.bias - 4)), DType::I32), format.integer);
  const auto power = [&](Tile e) { return bitcast((e + format.bias) << format.fraction_bits, x.dtype()); };
  return x * power(exponent >> 1) * power(exponent - (exponent >> 1));
}

// e^r - 1, for |r| up to ln(2) / 2.
Tile small_expm1(Tile r) {
  return fma(series(r, by_dtype(r, 7, 13), [](int k) { return inverse_factorial(k + 2); }), r * r, r);
}

// x = n ln(2) + r
std::pair<Tile, Tile> in_octaves(Tile x) {
  const double high = by_dtype(x, 0.693145751953125, 0x1.62e42feep-1);
  const double low = by_dtype(x, ln2 - high, 0x1.a39ef35793c76p-33);
  x = clamped(x, by_dtype(x, 120, 800));
  const Tile n = nearest(x * log2e);
  return {n, fma(n, -low, fma(n, -high, x))};
}

Tile exponential(Tile x) {
  const auto [n, r] = in_octaves(x);
  return scaled(small_expm1(r) + 1, n);
}

Tile expm1(Tile x) {
  const auto [n, r] = in_octaves(x);
  const Tile fraction = small_expm1(r);
  const Tile scale = scaled(x.literal(1), n);
  return where(n > 60, scaled(fraction + 1, n), where(x == 0, x, fma(scale, fraction, scale - 1)));
}

// 2^(whole + x)
Tile exp2(Tile whole, Tile x) {
  x = clamped(x, 0x1p20);
  return scaled(small_expm1((x - nearest(x)) * ln2) + 1, whole + nearest(x));
}

// A finite, positive x as 2^n * e^rest, where |rest| is at most ln(2) / 2.
std::pair<Tile, Tile> split_logarithm(Tile x) {
  const Format format = format_of(x);
  const Tile subnormal = x < std::ldexp(1, 1 - format.bias);
  const Tile bits = bits_of(x * where(subnormal, x.literal(0x1p60), 1));
  const Tile exponent = (bits - bits_of(x.literal(std::sqrt(0.5)))) >> format.fraction_bits;
  const Tile f = bitcast(bits - (exponent << format.fraction_bits), x.dtype()) - 1;
  const Tile s = f / (f + 2);
  const Tile tail = s * s * series(s * s, by_dtype(x, 5, 11), [](int k) { return 2.0 / (2 * k + 3); });
  return {cast(cast(exponent, DType::I32), x.dtype()) - where(subnormal, x.literal(60), 0), fma(s, tail - f, f)};
}

Tile logarithm(Tile x, double of_two, double of_e) {
  const auto [n, rest] = split_logarithm(x);
  const Tile special = where(x == 0, -kInfinity, where(x < 0, kNan, x));
  return where((x > 0) & (x < kInfinity), fma(n, of_two, rest * of_e), special);
}

// The quotient makes up for what 1 + x rounded away.
Tile log1p(Tile x) {
  const Tile sum = x + 1;
  return where((sum == 1) | (x == kInfinity), x, log(sum) * where(x > 0x1p60, 1, x / (sum - 1)));
}

Tile pow(Tile x, Tile y) {
  const Tile base = abs(x);
  const auto [n, rest] = split_logarithm(base);
  // The product with n is split exactly, so that powers of two come out exact.
  const Tile bounded = clamped(y, 0x1p70);
  const Tile high = leading_part(bounded) * n;
  const Tile whole = nearest(high);
  const Tile ordinary = exp2(whole, (high - whole) + fma(bounded - leading_part(bounded), n, bounded * rest * log2e));
  const Tile extreme = where((base > 1) ^ (y < 0), x.literal(kInfinity), 0);
  const Tile is_extreme = (base == 0) | (base == kInfinity) | (abs(whole) > 0x1p12);
  const Tile is_whole = floor(y) == y;
  const Tile magnitude = where(is_extreme, extreme, ordinary);
  const Tile result = negated_if(is_negative(x) & is_whole & (floor(y * 0.5) * 2 != y), magnitude);
  const Tile is_undefined = is_nan(x) | is_nan(y) | ((x < 0) & (base < kInfinity) & ~is_whole);
  return where((x == 1) | (y == 0), 1, where(is_undefined, kNan, result));
}

// ---- Angles

// |x| = quadrant * pi / 2 + rest, modulo 2 pi.
struct Angle {
  Tile quadrant, rest;
};

// Only the 64 bits of 2 / pi that matter for x's exponent are multiplied, so this holds for every float32.
Angle reduce_float(Tile x) {
  constexpr std::array<uint64_t, 4> kTwoOverPi{0, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041};
  const Tile bits = cast(bits_of(x), DType::I64);
  const Tile skipped = maximum((bits >> 23) - 88, 0);
  const auto word = [&](int first) {
    return where(skipped < 64, bits.literal(kTwoOverPi[first]),
                 where(skipped < 128, bits.literal(kTwoOverPi[first + 1]), kTwoOverPi[first + 2]));
  };
  const Tile shift = skipped & 63;
  const Tile window = (word(0) << shift) | shift_right_unsigned(shift_right_unsigned(word(1), 1), 63 - shift);
  const Tile turns = ((bits & 0x7fffff) | 0x800000) * window;
  const Tile quadrant = cast((turns + (int64_t{1} << 61)) >> 62, DType::I32);
  const Tile is_small = x < pi / 4;
  return {where(is_small, 0, quadrant), where(is_small, x, cast(turns << 2, DType::F32) * (pi * 0x1p-65))};
}

Angle reduce_double(Tile x) {
  const Tile n = nearest(x * (2 / pi));
  for (const double part : {0x1.921fb5p0, 0x1.110b46p-26, 0x1.1a6263p-54, 0x1.8a2e03707344ap-81}) x = fma(n, -part, x);
  return {cast(n - floor(n * 0.25) * 4, DType::I32), clamped(x, 1)};
}

// sin(|x| + quarters * pi / 2)
Tile sine(Tile x, int quarters) {
  const auto [quadrant, r] = is_double(x) ? reduce_double(abs(x)) : reduce_float(abs(x));
  const int terms = by_dtype(x, 5, 9);
  const Tile odd = series(r * r, terms, [](int k) { return -alternating(k) * inverse_factorial(2 * k + 3); });
  const Tile even = series(r * r, terms + 1, [](int k) { return alternating(k) * inverse_factorial(2 * k); });
  const Tile turned = quadrant + quarters;
  const Tile result = negated_if((turned & 2) != 0, where((turned & 1) != 0, even, fma(odd, r * r * r, r)));
  return where(abs(x) < kInfinity, result, kNan);
}
Tile sin(Tile x) { return negated_if(is_negative(x), sine(x, 0)); }

Tile atan2(Tile y, Tile x) {
  const Tile least = minimum(abs(x), abs(y));
  const Tile greatest = maximum(abs(x), abs(y));
  const Tile ratio = where(greatest == 0, 0, where(least == kInfinity, 1, least / greatest));
  const Tile is_steep = ratio > std::numbers::sqrt2 - 1;
  const Tile t = where(is_steep, (ratio - 1) / (ratio + 1), ratio);
  const Tile tail = series(t * t, by_dtype(t, 9, 21), [](int k) { return -alternating(k) / (2 * k + 3); });
  Tile angle = fma(tail, t * t * t, t) + where(is_steep, t.literal(pi / 4), 0);
  angle = where(abs(y) > abs(x), pi / 2 - angle, angle);
  return negated_if(is_negative(y), where(is_negative(x), pi - angle, angle));
}

Tile hypot(Tile x, Tile y) {
  const Tile greatest = maximum(abs(x), abs(y));
  const double huge = by_dtype(x, 0x1p50, 0x1p400);
  const double factor = by_dtype(x, 0x1p90, 0x1p700);
  const Tile scale = where(greatest > huge, 1 / factor, where(greatest < 1 / huge, x.literal(factor), 1));
  const Tile length = sqrt(fma(x * scale, x * scale, (y * scale) * (y * scale))) / scale;
  return where((abs(x) == kInfinity) | (abs(y) == kInfinity), kInfinity, length);
}

// ---- Hyperbolic functions, of x >= 0

// e^x / 2, which overflows later than e^x does.
Tile half_exp(Tile x) {
  const auto [n, r] = in_octaves(x);
  return scaled(small_expm1(r) + 1, n - 1);
}

Tile sinh(Tile x) {
  const Tile grown = expm1(x);
  return where(x > 30, half_exp(x), (grown + grown / (grown + 1)) * 0.5);
}

Tile hyperbolic_tangent(Tile x) {
  const Tile grown = expm1(clamped(x, 30) * 2);
  return grown / (grown + 2);
}

// log(1 + excess), where 1 + excess is about 2 x for a large x.
Tile inverse_hyperbolic(Tile x, Tile excess) {
  const Tile is_large = x > 0x1p30;
  return log1p(where(is_large, x - 1, excess)) + where(is_large, x.literal(ln2), 0);
}

// ---- The error and gamma functions

Tile small_erf(Tile x) {
  const auto coefficient = [](int k) {
    return 2 / std::sqrt(pi) * alternating(k) * inverse_factorial(k) / (2 * k + 1);
  };
  return x * series(x * x, by_dtype(x, 7, 13), coefficient);
}

// For x >= 1/2: the trapezoidal rule on an integral for erfc, and the term for the integrand's pole.
Tile large_erfc(Tile x) {
  const double h = by_dtype(x, 0.7, 0.5);
  x = clamped(x, 30);
  Tile sum = 0.5 / (x * x);
  for (int k = by_dtype(x, 6, 12); k > 0; --k) sum = sum + std::exp(-k * k * h * h) / fma(x, x, k * k * h * h);
  const Tile high = leading_part(x);
  const Tile gaussian = exp(-high * high) * exp((high - x) * (high + x));
  return sum * x * (2 * h / pi) * gaussian - where(x < pi / h, 2 / (exp(x * (2 * pi / h)) - 1), 0);
}

Tile lgamma(Tile x) {
  // Stirling's series, from far enough up. Negative arguments are reflected.
  constexpr std::array kStirling{1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188, -691.0 / 360360, 1.0 / 156};
  const int steps = by_dtype(x, 3, 10);
  const Tile a = abs(x);
  const Tile is_low = a < steps;
  Tile rising = a;
  for (int k = 1; k < steps; ++k) rising = rising * (a + k);
  const Tile z = where(is_low, a + steps, a);
  const Tile tail = series(1 / (z * z), by_dtype(x, 4, 7), [&](int k) { return kStirling.at(k); }) / z;
  const Tile positive = fma(z - 0.5, log(z) - 1, tail + (std::log(2 * pi) - 1) / 2) - log(where(is_low, rising, 1));
  const Tile reflected = std::log(pi) - log(sine((a - nearest(a)) * pi, 0)) - log(a) - positive;
  return where(a == kInfinity, kInfinity, where((x == 1) | (x == 2), 0, where(x < 0, reflected, positive)));
}

}  // namespace

Tile library_function(Op op, Tile a, Tile b) {
  const Tile x = abs(a);
  const auto odd = [&](Tile of_magnitude) { return negated_if(is_negative(a), of_magnitude); };
  switch (op) {
    case Op::Exp:
      return exponential(a);
    case Op::Exp2:
      return exp2(a.literal(0), a);
    case Op::Expm1:
      return expm1(a);
    case Op::Log:
      return logarithm(a, ln2, 1);
    case Op::Log2:
      return logarithm(a, 1, log2e);
    case Op::Log10:
      return logarithm(a, std::log10(2), std::numbers::log10e);
    case Op::Log1p:
      return log1p(a);
    case Op::Pow:
      return pow(a, b);
    case Op::Sin:
      return sin(a);
    case Op::Cos:
      return sine(a, 1);
    case Op::Tan:
      return sin(a) / sine(a, 1);
    case Op::Asin:
      return atan2(a, sqrt((1 - a) * (1 + a)));
    case Op::Acos:
      return atan2(sqrt((1 - a) * (1 + a)), a);
    case Op::Atan:
      return atan2(a, a.literal(1));
    case Op::Atan2:
      return atan2(a, b);
    case Op::Hypot:
      return hypot(a, b);
    case Op::Sinh:
      return odd(sinh(x));
    case Op::Cosh:
      return half_exp(x) + 0.25 / half_exp(x);
    case Op::Tanh:
      return odd(hyperbolic_tangent(x));
    case Op::Asinh:
      return odd(inverse_hyperbolic(x, x + x * x / (1 + sqrt(fma(x, x, 1)))));
    case Op::Acosh:
      return where(a < 1, kNan, inverse_hyperbolic(a, (a - 1) + sqrt((a - 1) * (a + 1))));
    case Op::Atanh:
      return odd(where(x > 1, kNan, log1p(2 * x / (1 - x)) * 0.5));
    case Op::Erf:
      return where(x < 0.5, small_erf(a), odd(1 - large_erfc(x)));
    case Op::Erfc:
      return where(x < 0.5, 1 - small_erf(a), where(a < 0, 2 - large_erfc(x), large_erfc(x)));
    default:
      SINTER_ASSERT(op == Op::Lgamma, info(op).name);
      return lgamma(a);
  }
}

}  // namespace sinter::kernel
