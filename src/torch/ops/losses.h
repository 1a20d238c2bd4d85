// What the losses share: how the samples' losses are totalled.
#pragma once

#include <ATen/core/Reduction.h>

#include "torch/ops/shapes.h"

namespace sinter::aten {

using OptionalValue = std::optional<Value>;

// PyTorch's `reduction` argument.
enum class Total : uint8_t { None = at::Reduction::None, Mean = at::Reduction::Mean, Sum = at::Reduction::Sum };

inline Total total_of(int64_t reduction) {
  expect(reduction >= 0 && reduction < at::Reduction::END);
  return static_cast<Total>(reduction);
}

inline Kind kind_of(Total total) { return total == Total::None ? Kind::Exact : Kind::Sum; }

inline Value sum_of_all(Value x) { return reshape(sum(x, range(0, x.rank())), {}); }

inline Value take_total(Value losses, Total total) {
  if (total == Total::None) return losses;
  return total == Total::Sum ? sum_of_all(losses) : sum_of_all(losses) / extent(losses.numel(), losses.dtype());
}

// The gradient of each element's loss, given that of the total.
inline Value share_of(Value grad, Value x, Total total) {
  grad = cast(grad, x.dtype());
  return total == Total::Mean ? grad / extent(x.numel(), x.dtype()) : grad;
}

}  // namespace sinter::aten
