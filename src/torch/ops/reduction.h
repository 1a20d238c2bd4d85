// What the reductions share: which dimensions go, the shape that is left, and means and variances.
#pragma once

#include <optional>
#include <vector>

#include "torch/ops/shapes.h"

namespace sinter::aten {

using OptionalDims = std::optional<std::vector<int64_t>>;

struct Reduction {
  // Over exactly `dims`, which are wrapped and sorted.
  Reduction(const Tensor& x, Dims over, bool keep_dims) : dims(std::move(over)) {
    expect(x.dim() <= 64);  // PyTorch's limit
    for (int64_t dim = 0; dim < x.dim(); ++dim) {
      const bool reduced = contains(dims, dim);
      if (reduced) count *= x.size(dim);
      if (!reduced || keep_dims) shape.push_back(reduced ? 1 : x.size(dim));
    }
  }

  Tensor make_result(ScalarType type) const { return empty(ref(shape), type); }

  Dims dims;
  Dims shape;         // of the result
  int64_t count = 1;  // of the elements behind each element of the result
};

// To most of PyTorch's reductions, an empty or missing list means all dimensions.
inline Reduction reduction_over(const Tensor& x, IntArrayRef dims = {}, bool keep_dims = false) {
  return {x, dims.empty() ? range(0, x.dim()) : wrap_dims(dims, x.dim()), keep_dims};
}
inline IntArrayRef listed(const OptionalDims& dims) { return dims ? IntArrayRef(*dims) : IntArrayRef(); }
inline IntArrayRef listed(const std::optional<int64_t>& dim) { return dim ? IntArrayRef(*dim) : IntArrayRef(); }

// Records a reduction whose expansion takes (x, dims, arguments...) and may leave the reduced dimensions in place.
template <class Lambda, class... Arguments>
void record_reduction(const char* name, c10::ArrayRef<Tensor> outputs, const Reduction& reduction, Lambda /*expansion*/,
                      const Tensor& x, const Arguments&... arguments) {
  const auto expansion = [](const Dims& shape, const auto&... operands) {
    std::vector<Value> results{Lambda{}(operands...)};
    for (Value& result : results) result = reshape(result, shape);
    return results;
  };
  record(name, Kind::Sum, outputs, expansion, reduction.shape, x, reduction.dims, arguments...);
}

// PyTorch adds and multiplies integers of every width in 64 bits.
inline ScalarType sum_type(const Tensor& x, std::optional<ScalarType> requested) {
  return requested.value_or(at::isIntegralType(x.scalar_type(), true) ? at::kLong : x.scalar_type());
}

// The number of elements that a reduction of x over `dims` takes together, in x's dtype.
inline Value count_of(Value x, const Dims& dims) { return extent(product(pick(x.shape(), dims)), x.dtype()); }
inline Value mean_of(Value x, const Dims& dims) { return sum(x, dims) / count_of(x, dims); }

// Taken in two passes, so that a spread far smaller than the mean survives.
struct Moments {
  Moments(Value x, const Dims& dims)
      : mean(mean_of(x, dims)), centered(x - mean), squares(sum(centered * centered, dims)) {}

  Value mean;
  Value centered;
  Value squares;  // the sum of the squared deviations
};

// The corrected two-pass algorithm estimates the mean, and then sums both the deviations from `estimate` and their
// squares, so that its rounding error cancels. `residual` is the mean deviation, which is NaN if `estimate` is
// infinite.
inline Value correct_mean(Value estimate, Value residual) {
  return where(is_nan(residual), estimate, estimate + residual);
}

}  // namespace sinter::aten
