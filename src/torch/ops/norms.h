// Vector norms of any order.
#pragma once

#include <cmath>

#include "plan/value.h"

namespace sinter::aten {

// The orders that have a formula of their own.
enum class Norm : uint8_t { Count, Sum, Euclidean, Largest, Smallest, General };

inline Norm norm_of_order(double order) {
  if (order == 0) return Norm::Count;
  if (order == 1) return Norm::Sum;
  if (order == 2) return Norm::Euclidean;
  if (std::isinf(order)) return order > 0 ? Norm::Largest : Norm::Smallest;
  return Norm::General;
}

inline Value take_norm(Value x, const Dims& dims, Norm norm, Number order) {
  switch (norm) {
    case Norm::Count:
      return sum(cast(x != 0, x.dtype()), dims);
    case Norm::Sum:
      return sum(abs(x), dims);
    case Norm::Euclidean:
      return sqrt(sum(x * x, dims));
    case Norm::Largest:
      return reduce(Op::Max, abs(x), dims);
    case Norm::Smallest:
      return reduce(Op::Min, abs(x), dims);
    default:
      return map(Op::Pow, sum(map(Op::Pow, abs(x), order.as(x.dtype())), dims), 1 / order.as(x.dtype()));
  }
}

}  // namespace sinter::aten
