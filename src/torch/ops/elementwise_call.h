// One call of an elementwise op, in two steps, so that a _foreach_ op can check all its tensors before it writes any.
#pragma once

#include <ATen/core/ivalue.h>

#include "torch/ops/elementwise.h"

namespace sinter::aten {

// A row, and what its op's schemas say.
struct Elementwise {
  Row row;
  int64_t index;
  std::vector<Role> roles;  // of the arguments, by position
};

// Keeps the row for good.
const Elementwise& add_elementwise(const Row& row, std::vector<Role> roles);

// Fills in `call`, whose destination is set already, or declines, or raises. The call points into the arguments.
void resolve(const Elementwise& op, c10::ArrayRef<const c10::IValue*> arguments, Call& call);
// Records the call and returns its result.
Tensor perform(const Elementwise& op, const Call& call);

}  // namespace sinter::aten
