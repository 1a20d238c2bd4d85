#include "base/dims.h"

#include <utility>

namespace sinter {

Dims range(int64_t first, int64_t last) {
  Dims values;
  for (int64_t i = first; i < last; ++i) values.push_back(i);
  return values;
}

Dims join(Dims a, const Dims& b) {
  a.append(b.begin(), b.end());
  return a;
}

Dims pick(const Dims& values, const Dims& which) {
  Dims picked;
  for (const int64_t i : which) picked.push_back(values[i]);
  return picked;
}

Dims row_major_strides(const Dims& sizes) { return strides_in_order(sizes, range(0, std::ssize(sizes))); }

Dims strides_in_order(const Dims& sizes, const Dims& order) {
  Dims strides(sizes.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= sizes[order[i]];
  }
  return strides;
}

Dims memory_order(const Dims& sizes, const Dims& strides) {
  Dims order = range(0, std::ssize(sizes));
  const auto moves = [&](int64_t dim) { return sizes[dim] != 1 && strides[dim] != 0; };
  for (size_t i = 1; i < order.size(); ++i) {
    if (!moves(order[i])) continue;
    for (size_t at = i, before = i; before-- > 0;) {
      if (!moves(order[before])) continue;
      if (strides[order[before]] >= strides[order[at]]) break;
      std::swap(order[before], order[at]);
      at = before;
    }
  }
  return order;
}

bool is_dense(const Dims& sizes, const Dims& strides) {
  const Dims dense = strides_in_order(sizes, memory_order(sizes, strides));
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] != 1 && strides[i] != dense[i]) return false;
  }
  return true;
}

int64_t span_of(const Dims& sizes, const Dims& strides) {
  int64_t span = 1;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 0) return 0;
    span += (sizes[i] - 1) * strides[i];
  }
  return span;
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (size_t i = 0; i < dims.size(); ++i) text += (i > 0 ? ", " : "") + std::to_string(dims[i]);
  return text + "]";
}

}  // namespace sinter
