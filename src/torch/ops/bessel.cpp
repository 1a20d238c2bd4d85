// Bessel functions and Airy's. Small arguments take the power series (DLMF 10.8, 10.31, 9.4), and large ones a fit to
// Hankel's integral (DLMF 10.32.8).
#include <cmath>
#include <complex>
#include <numbers>

#include "torch/ops/approximation.h"
#include "torch/ops/elementwise.h"
#include "torch/ops/formulas.h"

namespace sinter::aten {
namespace {

using std::numbers::pi;

constexpr double kLargestForSeries = 2;
// I's series has no cancellation, so it serves for longer.
constexpr double kLargestForGrowing = 8;

// The sum of q^k / (k! (k + n)!), each term times digamma(k + 1) + digamma(k + n + 1) if `weighted`.
Value power_series(Value q, int order, int terms, bool weighted = false) {
  std::vector<double> coefficients;
  double term = 1;
  double digammas = order - 2 * std::numbers::egamma;
  for (int k = 1; k <= terms; ++k) {
    coefficients.push_back(weighted ? term * digammas : term);
    term /= k * (k + order);
    digammas += 1.0 / k + 1.0 / (k + order);
  }
  return series(q, coefficients);
}

// J, or I if `sign` is 1, or with `weighted` the series that Y and K add to their logarithms.
Value near_zero(Value x, int order, int sign, bool weighted = false) {
  const Value total = power_series(x * x * (0.25 * sign), order, by_precision(x, 8, 13), weighted);
  return order == 0 ? total : total * x * 0.5;
}

// K(x) * sqrt(2 x / pi) * exp(x) at x = 1 / z, which tends to 1. An imaginary z gives J and Y.
std::complex<double> envelope(double order, std::complex<double> z) {
  const auto at = [&](double u) { return std::exp(-u) * std::pow(u * (1.0 + z * (u / 2)), order - 0.5); };
  const std::complex total(integral([&](double u) { return at(u).real(); }),
                           integral([&](double u) { return at(u).imag(); }));
  return total / std::tgamma(order + 0.5);
}

// For x of at least kLargestForSeries.
Value decaying_envelope(Value x, double order) {
  return fitted(kLargestForSeries / x, [&](double t) { return envelope(order, t / kLargestForSeries).real(); });
}

// The real part of that at the imaginary argument, times exp(i (x - phase)).
Value wave(Value x, double order, double phase) {
  const auto turned = [&](double t) { return envelope(order, {0, t / kLargestForSeries}) * std::polar(1.0, -phase); };
  const Value t = kLargestForSeries / x;
  return fitted(t, [&](double t) { return turned(t).real(); }) * cos(x) -
         fitted(t, [&](double t) { return turned(t).imag(); }) * sin(x);
}

template <int kOrder>
Value with_parity(Value x, Value of_magnitude) {
  return kOrder == 0 ? of_magnitude : where(x < 0, -of_magnitude, of_magnitude);
}

template <int kOrder>
Value first_kind(Value x) {
  const Value far = wave(abs(x), kOrder, (2 * kOrder + 1) * pi / 4) * sqrt(2 / pi / abs(x));
  return where(abs(x) < kLargestForSeries, near_zero(x, kOrder, -1), with_parity<kOrder>(x, far));
}

template <int kOrder>
Value second_kind(Value x) {
  Value near = 2 * log(x * 0.5) * near_zero(x, kOrder, -1) - near_zero(x, kOrder, -1, true);
  if (kOrder == 1) near = near - 2 / x;
  const Value far = wave(x, kOrder, (2 * kOrder + 3) * pi / 4) * sqrt(2 / pi / x);
  return where(x == 0, -kInfinity, where(x < kLargestForSeries, near / pi, far));
}

// I, or I * exp(-|x|).
template <int kOrder, bool kScaled>
Value growing(Value x) {
  // The mean of exp(x (cos(a) - 1)) cos(n a) over a half turn, by the midpoint rule, which suits periodic functions.
  const auto shape = [](double t) {
    const double x = kLargestForGrowing / t;
    const int nodes = static_cast<int>(16 + 6 * std::sqrt(x));
    double total = 0;
    for (int node = 0; node < nodes; ++node) {
      const double angle = pi * (node + 0.5) / nodes;
      total += std::exp(-2 * x * std::pow(std::sin(angle / 2), 2)) * std::cos(kOrder * angle);
    }
    return total / nodes * std::sqrt(x);
  };
  const Value size = abs(x);
  const Value near =
      power_series(x * x * 0.25, kOrder, by_precision(x, 15, 23)) * (kOrder == 0 ? x.literal(1) : x * 0.5);
  const Value far = with_parity<kOrder>(x, fitted(kLargestForGrowing / size, shape) / sqrt(size));
  return where(size < kLargestForGrowing, kScaled ? near * exp(-size) : near, kScaled ? far : far * exp(size));
}

// K, or K * exp(x).
template <int kOrder, bool kScaled>
Value decaying(Value x) {
  Value near = 0.5 * near_zero(x, kOrder, 1, true) - log(x * 0.5) * near_zero(x, kOrder, 1);
  if (kOrder == 1) near = 1 / x - near;
  const Value far = decaying_envelope(x, kOrder) * sqrt(pi / 2 / x);
  return where(x == 0, kInfinity,
               where(x < kLargestForSeries, kScaled ? near * exp(x) : near, kScaled ? far : far * exp(-x)));
}

Value airy(Value x) {
  std::vector even{1 / (std::cbrt(9.0) * std::tgamma(2 / 3.0))};
  std::vector odd{-1 / (std::cbrt(3.0) * std::tgamma(1 / 3.0))};
  for (int k = 3; k <= by_precision(x, 24, 39); k += 3) {
    even.push_back(even.back() / (k * (k - 1)));
    odd.push_back(odd.back() / (k * (k + 1)));
  }
  const Value root = sqrt(abs(x));
  const Value z = abs(x) * root * (2 / 3.0);
  const Value far =
      where(x > 0, 0.5 * decaying_envelope(z, 1 / 3.0) * exp(-z), wave(z, 1 / 3.0, pi / 4)) / sqrt(pi * root);
  const Value near = series(x * x * x, even) + x * series(x * x * x, odd);
  return where(x == kInfinity, kNaN, where(z < kLargestForSeries, near, far));
}

const Rows kRows{
    {"special_bessel_j0", kToFloat, first_kind<0>},
    {"special_bessel_j1", kToFloat, first_kind<1>},
    {"special_bessel_y0", kToFloat, second_kind<0>},
    {"special_bessel_y1", kToFloat, second_kind<1>},
    {"i0", kToFloat, growing<0, false>},
    {"special_i1", kToFloat, growing<1, false>},
    {"special_i0e", kToFloat, growing<0, true>},
    {"special_i1e", kToFloat, growing<1, true>},
    {"special_modified_bessel_i0", kToFloat, growing<0, false>},
    {"special_modified_bessel_i1", kToFloat, growing<1, false>},
    {"special_modified_bessel_k0", kToFloat, decaying<0, false>},
    {"special_modified_bessel_k1", kToFloat, decaying<1, false>},
    {"special_scaled_modified_bessel_k0", kToFloat, decaying<0, true>},
    {"special_scaled_modified_bessel_k1", kToFloat, decaying<1, true>},
    {"special_spherical_bessel_j0", kToFloat,
     [](Value x) { return where(x == 0, 1, where(abs(x) == kInfinity, 0, sin(x) / x)); }},
    {"special_airy_ai", kToFloat, airy},
};

}  // namespace
}  // namespace sinter::aten
