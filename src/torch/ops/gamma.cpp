// The gamma function's relatives: its derivatives, its incomplete forms, the zeta function, and the gradients of
// gamma and beta samples.
#include "torch/ops/gamma.h"

#include <ATen/ops/mvlgamma_native.h>
#include <torch/library.h>

#include <cmath>
#include <numbers>

#include "torch/define.h"
#include "torch/ops/approximation.h"
#include "torch/ops/elementwise.h"
#include "torch/ops/formulas.h"
#include "torch/ops/operands.h"
#include "torch/ops/shapes.h"

namespace sinter::aten {
namespace {

using std::numbers::pi;

// From this argument on, the asymptotic series in these Bernoulli numbers, B2 to B14, are exact to float64.
constexpr int kFar = 10;
constexpr std::array kBernoulli{1 / 6., -1 / 30., 1 / 42., -1 / 30., 5 / 66., -691 / 2730., 7 / 6.};

// The sum of B(2k) / divisor(2k) / x^(2k - 2).
Value bernoulli_series(Value x, double (*divisor)(double)) {
  std::vector<double> coefficients;
  for (const double number : kBernoulli) coefficients.push_back(number / divisor(2.0 * (1 + std::ssize(coefficients))));
  return series(1 / (x * x), coefficients);
}

// x - log(1 + x)
Value excess_over_log(Value x) {
  const Value t = x / (2 + x);
  std::vector<double> odd(by_precision(x, 5, 11));
  for (size_t k = 0; k < odd.size(); ++k) odd[k] = 2.0 / static_cast<double>(2 * k + 3);
  return where(abs(x) < 0.3, t * (x - t * t * series(t * t, odd)), x - log_one_plus(x));
}

// ---- The zeta function

// The sum of (k + q)^-x for q > 0, by the Euler-Maclaurin formula.
Value zeta_of_positive(Value x, Value q) {
  const Value far = q + kFar;
  const Value last = map(Op::Pow, far, -x);
  Value factor = x / far / 2;
  Value tail = far / (x - 1) + 0.5;
  for (size_t k = 0; k < kBernoulli.size(); ++k) {
    const auto order = static_cast<double>(2 * k + 2);
    tail = fma(factor, kBernoulli[k], tail);
    factor = factor * (x + (order - 1)) * (x + order) / (far * far * ((order + 1) * (order + 2)));
  }
  return sum_of_terms(last, kFar, [&](Value k) { return map(Op::Pow, q + k, -x); }) + where(last == 0, 0, last * tail);
}

// For a whole x, the terms with a negative base mirror a stretch of another such sum.
Value zeta(Value x, Value q) {
  const Value fraction = where(q < 0, q - floor(q), q);
  const Value mirrored = zeta_of_positive(x, 1 - fraction) - zeta_of_positive(x, 1 - q);
  const Value total = zeta_of_positive(x, fraction) + where(q < 0, where(x % 2 == 0, mirrored, -mirrored), 0);
  const Value odd_case = where(q == floor(q), kInfinity, where(x == floor(x), total, kNaN));
  return where(x == 1, kInfinity, where(x < 1, kNaN, where(q <= 0, odd_case, total)));
}

Value trigamma(Value x) {
  const Value z = where(x < 0.5, 1 - x, x);
  const Value far = z + kFar;
  Value total = (1 + (0.5 + bernoulli_series(far, [](double) { return 1.0; }) / far) / far) / far;
  for (int k = kFar; k-- > 0;) total = total + 1 / ((z + k) * (z + k));
  const Value sine = sin(x * pi);
  return where(x < 0.5, pi * pi / (sine * sine) - total, total);
}

Tensor polygamma(int64_t order, const Tensor& x) {
  expect(order >= 0);
  Tensor result = empty_ordered_like(x, float_type(x.scalar_type()));
  const auto expansion = [](Value x, DType type, int64_t order, Number power, Number factor) {
    x = widen(cast(x, type));
    if (order < 2) return order == 0 ? digamma(x) : trigamma(x);
    return factor.as(x.dtype()) * zeta(power.as(x.dtype()), x);
  };
  const auto power = static_cast<double>(order + 1);
  record("polygamma", Kind::Sum, result, expansion, x, dtype_of(result.scalar_type()), std::min<int64_t>(order, 2),
         power, order % 2 == 1 ? std::tgamma(power) : -std::tgamma(power));
  return result;
}

// ---- Incomplete gamma functions. Small arguments take a series, and others the integral over the nearer tail.

constexpr double kLargestForSeries = 2;
int terms_for(Value x) { return by_precision(x, 14, 24); }

// The integral of weight(s) times the density of a gamma variable's logarithm at log(x) + s, relative to that at s = 0,
// over all s on the side that leads away from the peak.
Value gamma_tail(Value a, Value x, const std::function<Value(Value)>& weight) {
  const Value side = where(x < a, x.literal(-1), 1);
  return integral(1 / (abs(x - a) + sqrt(x)), [&](Value distance) {
    const Value s = minimum(distance * side, 80);
    const Value curve = where(abs(s) < 0.25, excess_over_log(exp_minus_one(s)), exp(s) - 1 - s);
    return weight(s) * exp((a - x) * s - x * curve);
  });
}

template <bool kUpper>
Value incomplete_gamma(Value a, Value x) {
  Value terms = x.literal(1);
  for (int k = terms_for(x); k > 0; --k) terms = fma(terms, x / (a + k), 1);
  const Value by_tail = a * gamma_tail(a, x, [](Value s) { return s.literal(1); });
  const Value part = exp(log_poisson(a, x)) * where(x < kLargestForSeries, terms, by_tail);
  const Value is_lower = (x < kLargestForSeries) | (x < a);
  const Value is_none = (x == 0) | (a == kInfinity);
  const Value is_all = (a == 0) | (x == kInfinity);
  const Value result = where(is_lower == (kUpper ? 0 : 1), part, 1 - part);
  const Value is_undefined = (a < 0) | (x < 0) | ((a == x) & is_none) | ((a == 0) & is_nan(x));
  return where(is_undefined, kNaN, where(is_none, kUpper ? 1 : 0, where(is_all, kUpper ? 0 : 1, result)));
}

// How a sample x moves with its distribution's parameter, while its quantile stays.
Value gamma_sample_slope(Value a, Value x) {
  const Value pull = log(x) - digamma(a);
  Value term = 1 / a;
  Value harmonic = term;
  Value total = x.literal(0);
  for (int k = 1; k <= terms_for(x); ++k) {
    total = fma(term, harmonic - pull, total);
    term = term * x / (a + k);
    harmonic = harmonic + 1 / (a + k);
  }
  const Value tail = gamma_tail(a, x, [&](Value s) { return pull + s; });
  return x * where(x < kLargestForSeries, total, where(x < a, -tail, tail));
}

// The same for a beta sample, over 1 - x. The tail is taken in the logit of x.
Value beta_sample_slope(Value x, Value a, Value total) {
  const Value side = where(x * total < a, x.literal(-1), 1);
  const Value pull = log(x) - digamma(a) + digamma(total);
  const Value tail = integral(1 / (abs(a - x * total) + sqrt(total * x * (1 - x))), [&](Value distance) {
    const Value s = distance * side;
    // log(1 + x * (e^s - 1))
    const Value shift =
        where(distance < 1, log_one_plus(x * exp_minus_one(s)), log_add_exp(log(x) + s, log_one_plus(-x)));
    return (pull + s - shift) * exp(a * s - total * shift);
  });
  return x * side * tail;
}

const Rows kRows{
    {"lgamma", kToFloat, unary<Op::Lgamma>},
    {"digamma", kToFloat, digamma},
    {"special_zeta", kToFloat | kSums, zeta, [](Call& call) { expect(call.type == wide_type(call.type)); }},
    {"igamma", kFloats | kSums, incomplete_gamma<false>},
    {"igammac", kFloats | kSums, incomplete_gamma<true>},
    {"_standard_gamma_grad", kFloats | kSums | kSameTypes, gamma_sample_slope},
    {"_dirichlet_grad", kFloats | kSums | kSameTypes, beta_sample_slope},
};

const Definitions kOps{{"polygamma", polygamma}};

// PyTorch's own kernel only calls other ops.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) { library.impl("mvlgamma.out", TORCH_FN(at::native::mvlgamma_out)); }

}  // namespace

Value digamma(Value x) {
  // Reflection makes the argument positive, and psi(z) = psi(z + 1) - 1 / z makes it large enough for the series.
  const Value z = where(x < 0, 1 - x, x);
  Value shifts = x.literal(0);
  for (int k = kFar - 1; k > 0; --k) shifts = shifts + 1 / (z + k);
  shifts = shifts + 1 / z;
  const Value far = z + kFar;
  const Value positive = log(far) - (0.5 + bernoulli_series(far, [](double n) { return n; }) / far) / far - shifts;
  const Value fraction = x - map(Op::Round, x);
  return where(x < 0, where(fraction == 0, kNaN, positive - pi / map(Op::Tan, fraction * pi)), positive);
}

// log(k!) is Stirling's series at k, or for a small k at k + kFar, less the logarithm of the factors between.
Value log_poisson(Value k, Value rate) {
  const Value is_small = k < kFar;
  const Value far = where(is_small, k + kFar, k);
  const Value rest = 0.5 * log(2 * pi * far) + bernoulli_series(far, [](double n) { return n * (n - 1); }) / far;
  Value factors = k.literal(1);
  for (int i = 1; i <= kFar; ++i) factors = factors * ((k + i) / far);
  const Value small = where(k == 0, 0, k * log(rate / far)) + (far - rate) + log(factors);
  const Value gap = (rate - k) / k;
  return where(is_small, small, -k * where(gap < -0.5, gap - log(rate / k), excess_over_log(gap))) - rest;
}

}  // namespace sinter::aten
