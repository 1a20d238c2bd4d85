// The error function and its relatives.
#include <cmath>
#include <numbers>

#include "torch/ops/approximation.h"
#include "torch/ops/elementwise.h"
#include "torch/ops/formulas.h"
#include "torch/ops/operands.h"

namespace sinter::aten {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

// exp(x^2) * erfc(x) for x >= 0. It is the integral of exp(-u^2 - 2 x u) * 2 / sqrt(pi), and falls like 1 / (1 + 2 x).
Value scaled_tail(Value x) {
  const auto shape = [](double t) {
    const double x = 3 / t - 3;
    const double scale = 1 / (1 + 2 * x);
    return 2 * inv_sqrtpi * integral([&](double s) { return std::exp(-s * scale * (s * scale + 2 * x)); });
  };
  return fitted(3 / (3 + x), shape) * 0.5 / (0.5 + x);
}

Value scaled_erfc(Value x) { return where(x < 0, 2 * exp(x * x) - scaled_tail(abs(x)), scaled_tail(abs(x))); }

Value log_normal_cdf(Value x) {
  const Value half_square = x * x * 0.5;
  const Value tail = scaled_tail(abs(x) * (sqrt2 / 2)) * 0.5;
  return where(x < 0, log(tail) - half_square, log_one_plus(-tail * exp(-half_square)));
}

// The y >= 0 at which erf is `inside` and erfc is `outside`. The smaller of the two has the digits.
Value invert_erf(Value inside, Value outside) {
  // Winitzki's approximation, good to 0.2%.
  constexpr double kShape = 0.147;
  const Value log_outside = where(inside < 0.5, log_one_plus(-inside), log(outside));
  const Value w = -(log_outside + log_one_plus(inside));
  const Value t = 2 / (pi * kShape) - w * 0.5;
  const Value root = sqrt(t * t + w / kShape);
  Value y = sqrt(where(t > 0, w / (kShape * (root + t)), root - t));
  // Newton's method, on erf near zero and on the logarithm of erfc beyond, since those are nearly straight.
  for (int step = 0; step < by_precision(y, 2, 3); ++step) {
    const Value tail = scaled_tail(y);
    Value log_erfc = log(tail) - y * y;
    // The fit lacks float64's last digit.
    if (y.dtype() == DType::F64) log_erfc = where(y < 20, log(map(Op::Erfc, y)), log_erfc);
    const Value excess = where(inside < 0.5, (erf(y) - inside) * exp(y * y), (log_outside - log_erfc) * tail);
    y = y - excess * (0.5 / inv_sqrtpi);
  }
  return where(outside == 0, kInfinity, y);
}

Value normal_quantile(Value p) {
  const Value y = sqrt2 * invert_erf(abs(2 * p - 1), 2 * minimum(p, 1 - p));
  return where(p < 0.5, -y, y);
}

const Rows kRows{
    {"erf", kToFloat, unary<Op::Erf>},
    {"erfc", kToFloat, unary<Op::Erfc>},
    {"erfinv", kToFloat, [](Value x) { return copy_sign(invert_erf(abs(x), 1 - abs(x)), x); }},
    {"special_erfcx", kToFloat, scaled_erfc},
    {"special_log_ndtr", kToFloat, log_normal_cdf},
    {"special_ndtri", kToFloat, normal_quantile},
};

}  // namespace
}  // namespace sinter::aten
