// Variances, standard deviations and vector norms.
#include <cmath>

#include "torch/define.h"
#include "torch/ops/formulas.h"
#include "torch/ops/norms.h"
#include "torch/ops/reduction.h"

namespace sinter::aten {
namespace {

enum class Spread : uint8_t { Variance, Deviation };

// Returns the power of two at or below `magnitude`, clamped so that it and its reciprocal are normal numbers.
Value round_down_to_power_of_two(Value magnitude) {
  const bool is_double = magnitude.dtype() == DType::F64;
  const double limit = is_double ? 0x1p1000 : 0x1p100;
  const Value bits = bits_of(minimum(maximum(magnitude, 1 / limit), limit));
  return bitcast(bits & (is_double ? int64_t{0x7ff} << 52 : int64_t{0xff} << 23), magnitude.dtype());
}

// PyTorch's CPU kernel accumulates in float64, so its result is accurate at any magnitude, and 0 for equal elements.
// This takes the moments of x / unit, whose squares neither overflow nor underflow. The first pass works on x / 2, so
// that no difference of two elements overflows.
template <Spread kSpread>
std::vector<Value> compute_spread_and_mean(Value x, const Dims& dims, Value degrees_of_freedom) {
  if (x.numel() == 0) return {sum(x, dims) / degrees_of_freedom, mean_of(x, dims)};
  // A mean of offsets from the first element is exact if all elements are equal.
  Value pivot = x;
  for (const int64_t dim : dims) pivot = slice(pivot, dim, 0, 1);
  const Value half_pivot = where(abs(pivot) < kInfinity, pivot * 0.5, 0);
  const Value weight = 1 / count_of(x, dims);
  const Value offsets = (x * 0.5 - half_pivot) * weight;
  const std::vector<Value> totals = sums({offsets, abs(offsets)}, dims);
  const Value unit = round_down_to_power_of_two(totals[1] + abs(half_pivot));
  const Value scale = 1 / unit;
  const Value estimate = (half_pivot + totals[0]) * scale * 2;
  const Value deviations = x * scale - estimate;
  const std::vector<Value> moments = sums({deviations, deviations * deviations}, dims);
  const Value residual = moments[0] * weight;
  const Value variance = maximum(moments[1] - moments[0] * residual, 0) / degrees_of_freedom;
  return {kSpread == Spread::Variance ? variance * unit * unit : sqrt(variance) * unit,
          correct_mean(estimate, residual) * unit};
}

template <Spread kSpread>
std::tuple<Tensor, Tensor> spread_and_mean(const Tensor& x, const OptionalDims& dims,
                                           const std::optional<c10::Scalar>& correction, bool keep_dims) {
  expect(x.is_floating_point());
  const char* name = kSpread == Spread::Variance ? "var" : "std";
  const Reduction reduction = reduction_over(x, listed(dims), keep_dims);
  const double freedom = static_cast<double>(reduction.count) - scalar_of(correction.value_or(1)).f64;
  if (freedom <= 0) {
    TORCH_WARN(name, "(): degrees of freedom is <= 0, so the result is not finite.");
  }
  const Tensor spread = reduction.make_result(x.scalar_type());
  const Tensor mean = reduction.make_result(x.scalar_type());
  const auto expansion = [](Value x, const Dims& dims, Number freedom) {
    return compute_spread_and_mean<kSpread>(widen(x), dims, freedom.as(widened(x.dtype())));
  };
  record_reduction(name, {spread, mean}, reduction, expansion, x, std::max(freedom, 0.0));
  return {spread, mean};
}

template <Spread kSpread>
Tensor spread(const Tensor& x, const OptionalDims& dims, const std::optional<c10::Scalar>& correction, bool keep_dims) {
  return std::get<0>(spread_and_mean<kSpread>(x, dims, correction, keep_dims));
}

Tensor vector_norm(const Tensor& x, const std::optional<c10::Scalar>& given_order, const OptionalDims& dims,
                   bool keep_dims, std::optional<ScalarType> given_type) {
  const ScalarType type = given_type.value_or(x.scalar_type());
  expect(x.is_floating_point() && at::isFloatingType(type) && at::promoteTypes(x.scalar_type(), type) == type);
  const double order = scalar_of(given_order.value_or(2)).f64;
  const Reduction reduction = reduction_over(x, listed(dims), keep_dims);
  expect(reduction.count > 0 || (order >= 0 && std::isfinite(order)));
  Tensor result = reduction.make_result(type);
  const auto expansion = [](Value x, const Dims& dims, DType dtype, Norm norm, Number order) {
    return take_norm(cast(x, dtype), dims, norm, order);
  };
  // Every norm of one element is its magnitude, even where a power of it would overflow.
  const Norm norm = norm_of_order(order != 0 && reduction.count == 1 ? 1 : order);
  record_reduction("linalg_vector_norm", result, reduction, expansion, x, widened(dtype_of(type)), norm, order);
  return result;
}

Tensor norm_in_own_type(const Tensor& x, const std::optional<c10::Scalar>& order, const OptionalDims& dims,
                        bool keep_dims) {
  return vector_norm(x, order, dims, keep_dims, {});
}

const Definitions kOps{
    {"var.correction", spread<Spread::Variance>},
    {"std.correction", spread<Spread::Deviation>},
    {"var_mean.correction", spread_and_mean<Spread::Variance>},
    {"std_mean.correction", spread_and_mean<Spread::Deviation>},
    {"linalg_vector_norm", vector_norm},
    {"norm.ScalarOpt_dim", norm_in_own_type},
    {"norm.ScalarOpt_dim_dtype", vector_norm},
};

}  // namespace
}  // namespace sinter::aten
