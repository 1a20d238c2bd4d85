// Complex numbers in expansions. Kernels know only real ones, so these are pairs of values.
#pragma once

#include "plan/value.h"

namespace sinter::aten {

struct Complex {
  // From and to a last dimension of size 2, as tensors hold them.
  static Complex of_pairs(Value pairs) { return {deinterleave(pairs, 0), deinterleave(pairs, 1)}; }
  Value pairs() const { return interleave(re, im); }

  Value re, im;
};

}  // namespace sinter::aten
