// The polynomials are minimax fits for the relative error of the whole function. Highest power first.
#include "kernel/math.h"

#include <initializer_list>
#include <limits>
#include <numbers>

namespace sinter::kernel {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// ln 2 in two parts. The first has few bits, so its product with an exponent is exact.
constexpr double kLn2High = 0.693145751953125;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

Tile polynomial(Tile x, std::initializer_list<double> coefficients) {
  Tile sum = x.literal(*coefficients.begin());
  for (const auto* next = coefficients.begin() + 1; next != coefficients.end(); ++next) sum = fma(sum, x, *next);
  return sum;
}

constexpr int kBias = 127;

// Of the exponent, which has the bias in it, only the low nine bits count.
Tile power_of_two(Tile exponent) { return bitcast(exponent << 23, DType::F32); }

// `magnitude`, whose own sign is ignored, with the sign of x.
Tile with_sign_of(Tile x, Tile magnitude) {
  return bitcast((bitcast(magnitude, DType::I32) & INT32_MAX) | (bitcast(x, DType::I32) & INT32_MIN), DType::F32);
}

// e^x = 2^(exponent - bias) * (1 + fraction). The exponent's bits from 22 on mean nothing.
struct Exponential {
  Tile exponent;
  Tile fraction;
};

Exponential split_exponential(Tile x, int bias) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that integer in the low bits.
  const double rounder = 0x1.8p23 + bias;
  const Tile shifted = fma(x, std::numbers::log2e, rounder);
  const Tile n = shifted - rounder;
  const Tile r = fma(n, -kLn2Low, fma(n, -kLn2High, x));
  const Tile tail = polynomial(r, {0.00138825178, 0.00836653821, 0.0416672006, 0.166665435, 0.49999997});
  return {bitcast(shifted, DType::I32), fma(tail, r * r, r)};
}

// e^x - 1, for |x| < 80.
Tile expm1_of_moderate(Tile x) {
  const auto [exponent, fraction] = split_exponential(x, kBias);
  const Tile scale = power_of_two(exponent);
  return fma(scale, fraction, scale - 1);
}

// Unlike Min, this needs no test for NaN, which passes through.
Tile at_most(Tile x, double limit) { return where(x > limit, limit, x); }

}  // namespace

Tile exp_f32(Tile x) {
  // Masked scores are -infinity. They are kept from underflowing, which is very slow on some processors.
  const Tile vanishes = x < -104;
  const auto [exponent, fraction] = split_exponential(where(vanishes, 0, at_most(x, 89)), 2 * kBias);
  // The scale comes in two halves, so that subnormal results and overflow come out right.
  const Tile half = exponent >> 1;
  const Tile scale = power_of_two(half);
  return where(vanishes, 0, fma(fraction, scale, scale) * power_of_two(exponent - half));
}

Tile exp_of_negative(Tile x) {
  if (x.dtype() != DType::F32) return exp(x);
  const auto [exponent, fraction] = split_exponential(x, kBias);
  const Tile scale = power_of_two(exponent);
  return where(x < -87, 0, fma(fraction, scale, scale));
}

Tile log_f32(Tile x) {
  constexpr int32_t kRootHalfBits = 0x3f3504f3;
  const Tile subnormal = x < 0x1p-126;
  const Tile bits = bitcast(x * where(subnormal, x.literal(0x1p23), 1), DType::I32);
  // x = 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const Tile exponent = (bits - kRootHalfBits) >> 23;
  const Tile f = bitcast(bits - (exponent << 23), DType::F32) - 1;
  const Tile n = cast(exponent, DType::F32) - where(subnormal, x.literal(23), 0);
  const Tile tail = polynomial(f, {-0.0762210861, 0.129046902, -0.132429764, 0.141817793, -0.166090772, 0.200019762,
                                   -0.250015825, 0.333333254, -0.499999881});
  const Tile result = fma(n, kLn2High, fma(tail, f * f, n * kLn2Low) + f);
  const Tile special = where(x == 0, -kInfinity, where(x < 0, std::numeric_limits<double>::quiet_NaN(), x));
  return where((x > 0) & (x < kInfinity), result, special);
}

Tile tanh_f32(Tile x) {
  const Tile grown = expm1_of_moderate(at_most(abs(x), 10) * 2);
  return with_sign_of(x, grown / (grown + 2));
}

Tile erf_f32(Tile x) {
  const Tile a = at_most(abs(x), 4);
  const Tile log_of_complement = a * polynomial(a, {-4.07100342e-05, 0.000381016522, -0.00125179288, -0.000205649878,
                                                    0.019321667, -0.102814391, -0.636616528, -1.12837923});
  return with_sign_of(x, expm1_of_moderate(log_of_complement));
}

std::array<Tile, 2> philox(Tile counter_low, Tile counter_high, Tile key) {
  const Tile multiplier = key.literal(0xd256d193);
  for (int round = 0; round < 10; ++round) {
    const Tile high = map(Op::MulHigh, counter_low, multiplier) ^ key ^ counter_high;
    counter_high = counter_low * multiplier;
    counter_low = high;
    key = key + 0x9e3779b9;
  }
  return {counter_low, counter_high};
}

}  // namespace sinter::kernel
