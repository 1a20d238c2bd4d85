// What the pooling ops share: their shapes, and which element of a window wins. The batch dimension is optional.
#pragma once

#include <vector>

#include "plan/value.h"
#include "torch/tensor.h"

namespace sinter::aten {

using Sizes = std::vector<int64_t>;

inline Dims space_of(const Tensor& x, int64_t rank) {
  expect((x.dim() == rank + 1 || x.dim() == rank + 2) && x.size(-rank - 1) > 0 && x.is_floating_point());
  return dims_of(x.sizes().slice(x.dim() - rank));
}

inline Dims pooled_sizes(const Tensor& x, const Dims& positions) {
  return join(dims_of(x.sizes().slice(0, x.dim() - positions.size())), positions);
}

inline Tensor empty_as(const Tensor& x, int64_t rank, IntArrayRef sizes, ScalarType type) {
  return empty(sizes, type, x.dim() == rank + 2 ? x.suggest_memory_format() : c10::MemoryFormat::Contiguous);
}

inline Tensor gradient_for(const Tensor& x, const Tensor& gradient, const Dims& positions) {
  expect(gradient.sizes() == ref(pooled_sizes(x, positions)) && gradient.scalar_type() == x.scalar_type());
  return empty_as(x, std::ssize(positions), x.sizes(), x.scalar_type());
}

// The least claim in a window wins. That is the first of the greatest, or else the last NaN, so those count back from
// -1.
inline Value claim(Value candidate, Value greatest, Value place, Value inside) {
  return where(inside & is_nan(candidate), ~place, where(inside & (candidate == greatest), place, INT32_MAX));
}
inline Value place_of_claim(Value claim) { return where(claim < 0, ~claim, claim); }

}  // namespace sinter::aten
