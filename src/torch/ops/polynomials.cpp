// Orthogonal polynomials, by their recurrences. If the degrees are a tensor, finding the highest costs a read.
#include <bit>

#include "torch/ops/elementwise.h"

namespace sinter::aten {
namespace {

constexpr double kHighestDegree = 256;

// Chooses how many steps the kernel takes.
void prepare_degree(Call& call) {
  const Term& degree = call.terms[1];
  const bool is_empty = product(call.sizes) == 0;
  const double highest = is_empty ? 0 : (degree.number ? *degree.number : degree.tensor->max().item()).toDouble();
  expect(highest <= kHighestDegree);
  call.choose(std::bit_ceil(static_cast<unsigned>(std::max(highest, 4.0))));
}

// `next(k, current, previous)` gives the polynomial of degree k + 1.
Value recur(Value first, Value degree, int64_t steps, const std::function<Value(int, Value, Value)>& next) {
  Value previous = first.literal(1);
  Value current = first;
  for (int k = 1; k < steps; ++k)
    previous = std::exchange(current, where(degree >= k + 1, next(k, current, previous), current));
  return where(degree <= -1, 0, where(degree < 1, 1, current));
}

// The four kinds differ in their polynomial of degree 1, kSlope * x + kOffset.
template <int kSlope, int kOffset, bool kShifted>
Value chebyshev(Value x, Value degree, int64_t steps) {
  if (kShifted) x = x + x - 1;
  return recur(x * kSlope + kOffset, degree, steps, [&](int, Value p, Value q) { return (x + x) * p - q; });
}

template <int kScale>
Value hermite(Value x, Value degree, int64_t steps) {
  return recur(x * kScale, degree, steps, [&](int k, Value p, Value q) { return (x * p - k * q) * kScale; });
}

Value laguerre(Value x, Value degree, int64_t steps) {
  return recur(1 - x, degree, steps,
               [&](int k, Value p, Value q) { return ((2 * k + (1 - x)) * p - k * q) / (k + 1); });
}

Value legendre(Value x, Value degree, int64_t steps) {
  return recur(x, degree, steps, [&](int k, Value p, Value q) { return ((2 * k + 1) * x * p - k * q) / (k + 1); });
}

const Rows kRows{
    {"special_chebyshev_polynomial_t", kToFloat, chebyshev<1, 0, false>, prepare_degree},
    {"special_chebyshev_polynomial_u", kToFloat, chebyshev<2, 0, false>, prepare_degree},
    {"special_chebyshev_polynomial_v", kToFloat, chebyshev<2, -1, false>, prepare_degree},
    {"special_chebyshev_polynomial_w", kToFloat, chebyshev<2, 1, false>, prepare_degree},
    {"special_shifted_chebyshev_polynomial_t", kToFloat, chebyshev<1, 0, true>, prepare_degree},
    {"special_shifted_chebyshev_polynomial_u", kToFloat, chebyshev<2, 0, true>, prepare_degree},
    {"special_shifted_chebyshev_polynomial_v", kToFloat, chebyshev<2, -1, true>, prepare_degree},
    {"special_shifted_chebyshev_polynomial_w", kToFloat, chebyshev<2, 1, true>, prepare_degree},
    {"special_hermite_polynomial_h", kToFloat, hermite<2>, prepare_degree},
    {"special_hermite_polynomial_he", kToFloat, hermite<1>, prepare_degree},
    {"special_laguerre_polynomial_l", kToFloat, laguerre, prepare_degree},
    {"special_legendre_polynomial_p", kToFloat, legendre, prepare_degree},
};

}  // namespace
}  // namespace sinter::aten
