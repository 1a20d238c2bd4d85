#include "torch/ops/approximation.h"

#include <cmath>
#include <numbers>

namespace sinter::aten {

Value series(Value x, const std::vector<double>& coefficients) {
  Value total = x.literal(coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) total = fma(total, x, coefficients[i]);
  return total;
}

Value fitted(Value t, const std::function<double(double)>& f) {
  constexpr int kNodes = 48;
  std::vector<double> weights(kNodes);
  for (int node = 0; node < kNodes; ++node) {
    const double angle = std::numbers::pi * (node + 0.5) / kNodes;
    const double height = f((1 + std::cos(angle)) / 2);
    for (int k = 0; k < kNodes; ++k) weights[k] += height * std::cos(k * angle) * (k == 0 ? 1 : 2) / kNodes;
  }
  while (weights.size() > 1 && std::abs(weights.back()) < by_precision(t, 1e-8, 2e-15)) weights.pop_back();
  // Clenshaw's recurrence.
  const Value x = fma(t, 2, -1);
  const Value twice = x + x;
  Value next = t.literal(0);
  Value after = next;
  for (size_t k = weights.size() - 1; k > 0; --k) after = std::exchange(next, fma(twice, next, weights[k] - after));
  return fma(x, next, weights[0] - after);
}

// With s = exp(t - exp(-t)), the integrand vanishes so fast at both ends that the trapezoid rule in t converges
// exponentially.
double integral(const std::function<double(double)>& f) {
  constexpr double kStep = 1.0 / 16;
  double total = 0;
  for (int node = -72; node <= 80; ++node) {
    const double decay = std::exp(-node * kStep);
    const double s = std::exp(node * kStep - decay);
    total += f(s) * s * (1 + decay);
  }
  return total * kStep;
}

Value integral(Value scale, const std::function<Value(Value)>& f) {
  const double step = by_precision(scale, 0.25, 0.1);
  const Value total = sum_of_terms(scale, by_precision(scale, 32, 88), [&](Value node) {
    const Value t = fma(node, step, by_precision(scale, -3.0, -3.7));
    const Value s = exp(t - exp(-t));
    return f(s * scale) * (s * (1 + exp(-t)));
  });
  return total * scale * step;
}

Value sum_of_terms(Value like, int64_t count, const std::function<Value(Value)>& term) {
  const Value k = iota(join({count}, Dims(like.rank(), 1)), 0, DType::I32);
  return select(sum(term(cast(k, like.dtype())), {0}), 0, 0);
}

}  // namespace sinter::aten
