// Sizes, strides and lists of dimensions.
#pragma once

#include <cstdint>
#include <string>

#include "base/small_vector.h"

namespace sinter {

using Dims = SmallVector<int64_t, 5>;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

inline int64_t product(const Dims& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) count *= size;
  return count;
}

// first, first + 1, ..., last - 1.
Dims range(int64_t first, int64_t last);
Dims join(Dims a, const Dims& b);
// values[which[0]], values[which[1]], ...
Dims pick(const Dims& values, const Dims& which);

Dims row_major_strides(const Dims& sizes);
// The strides of a gapless layout whose dimensions run in `order`, outermost first.
Dims strides_in_order(const Dims& sizes, const Dims& order);
// Dimensions from outermost to innermost. Those of size 1 or stride 0 keep their place.
Dims memory_order(const Dims& sizes, const Dims& strides);
// Whether the view covers one range of memory, each element once.
bool is_dense(const Dims& sizes, const Dims& strides);
// The number of elements from a view's first to its last, both included.
int64_t span_of(const Dims& sizes, const Dims& strides);

std::string to_string(const Dims& dims);

}  // namespace sinter
