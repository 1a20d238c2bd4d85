// Sorting and searching within the rows of a matrix, built from sums, scans and scatters.
#pragma once

#include "plan/value.h"

namespace sinter::aten {

// Integers, I32 or I64, that only their highest `bits` bits tell apart.
struct Keys {
  Value value;
  int bits;
};

// They ascend as PyTorch sorts: NaN is the greatest, and the two zeros are equal.
Keys keys_of(Value x, bool descending = false);

// For each row, the positions of its keys in ascending order. Equal keys keep their order.
Value sorted_order(const Keys& keys);
// The first `count` columns of that.
Value first_in_order(const Keys& keys, int64_t count);

// Each row of x at the positions in the same row of `chosen`.
Value take_in_rows(Value x, Value chosen);
// The reverse, where each row of `places` names every position once.
Value put_in_rows(Value x, Value places);

// How many elements of an ascending row are below each of the values in the same row, or else not above it. One row may
// serve all. A NaN among the values lies above everything.
Value count_below(Value ascending, Value values, bool or_equal);

// x with `dim` last and all other dimensions as one, and the reverse for a result that is `like` but along `dim`.
Value as_rows(Value x, int64_t dim);
Value from_rows(Value rows, const Dims& like, int64_t dim);

}  // namespace sinter::aten
