// What the normalization layers share: the dtype of their parameters and statistics.
#pragma once

#include <initializer_list>
#include <optional>
#include <tuple>

#include "torch/tensor.h"

namespace sinter::aten {

using OptionalTensor = std::optional<Tensor>;
using Triple = std::tuple<Tensor, Tensor, Tensor>;

// The one dtype of the parameters that are present, which all have these sizes: that of x, or float32 beside an x of
// 16-bit floats. The statistics that a layer saves have it too.
inline ScalarType parameter_type(const Tensor& x, IntArrayRef sizes,
                                 std::initializer_list<const OptionalTensor*> parameters) {
  expect(x.is_floating_point());
  std::optional<ScalarType> type;
  for (const OptionalTensor* parameter : parameters) {
    if (!present(*parameter)) continue;
    const Tensor& tensor = parameter->value();
    expect(tensor.sizes() == sizes && (!type || type == tensor.scalar_type()));
    type = tensor.scalar_type();
  }
  expect(!type || type == x.scalar_type() || (type == at::kFloat && x.element_size() == 2));
  return type.value_or(x.scalar_type());
}

}  // namespace sinter::aten
