// The arithmetic of an LSTM cell. Gates lie side by side in the last dimension: input, forget, candidate, output.
#pragma once

#include "plan/value.h"

namespace sinter::aten {

// One of the `count` equal parts of the last dimension.
inline Value gate(Value gates, int64_t which, int64_t count = 4) {
  const int64_t last = gates.rank() - 1;
  return slice(gates, last, which * (gates.size(last) / count), gates.size(last) / count);
}

// All four at once, so that this can be the epilogue of the product that makes them.
Value activate_gates(Value sums);
Value next_cell(Value gates, Value cell);
Value next_hidden(Value gates, Value next_cell);

struct CellGradients {
  Value sums;  // of the gates, before their activation
  Value cell;  // of the step before
};
// `squashed` is tanh of the step's own cell state.
CellGradients cell_gradients(Value gates, Value cell_before, Value squashed, Value hidden_gradient,
                             Value cell_gradient);

}  // namespace sinter::aten
