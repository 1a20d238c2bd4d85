// What the ops that move and reduce elements share: dimension arguments, layouts of results, and reshapes.
#pragma once

#include <ATen/ExpandUtils.h>

#include <algorithm>
#include <cstdint>
#include <limits>

#include "torch/record.h"

namespace sinter::aten {

// A dimension argument counted from the front. A tensor of rank 0 takes 0 and -1, as if it had one dimension.
inline int64_t wrap_dim(int64_t dim, int64_t rank) {
  rank = std::max<int64_t>(rank, 1);
  expect(dim >= -rank && dim < rank);
  return dim < 0 ? dim + rank : dim;
}

inline int64_t size_along(const Tensor& x, int64_t dim) { return x.dim() == 0 ? 1 : x.size(dim); }

inline bool contains(const Dims& dims, int64_t dim) { return std::find(dims.begin(), dims.end(), dim) != dims.end(); }

// Distinct dimension arguments, wrapped and sorted. The one dimension that a tensor of rank 0 takes is left out.
inline Dims wrap_dims(IntArrayRef dims, int64_t rank) {
  Dims wrapped;
  for (const int64_t dim : dims) {
    expect(!contains(wrapped, wrap_dim(dim, rank)));
    wrapped.push_back(wrap_dim(dim, rank));
  }
  std::sort(wrapped.begin(), wrapped.end());
  return rank == 0 ? Dims() : wrapped;
}

inline Dims other_dims(const Dims& dims, int64_t rank) {
  Dims others;
  for (int64_t dim = 0; dim < rank; ++dim) {
    if (!contains(dims, dim)) others.push_back(dim);
  }
  return others;
}

// A new tensor with its dimensions in the same order in memory as those of `model`.
inline Tensor empty_ordered_like(const Tensor& model, ScalarType type) {
  if (model.is_non_overlapping_and_dense()) return empty_strided(model.sizes(), model.strides(), type);
  return empty_strided(model.sizes(), at::infer_dense_strides(model.sizes(), model.strides()), type);
}

// One result of a backward op: undefined if autograd does not want it.
inline Tensor empty_if(bool wanted, IntArrayRef sizes, ScalarType type,
                       c10::MemoryFormat format = c10::MemoryFormat::Contiguous) {
  return wanted ? empty(sizes, type, format) : Tensor();
}

// The narrowest type that counts up to `size`: vectors of 64-bit integers halve a kernel's width.
inline DType counting_type(int64_t size) {
  return size < std::numeric_limits<int32_t>::max() ? DType::I32 : DType::I64;
}

// 0, 1, ..., size - 1.
inline Value positions(int64_t size) { return iota({size}, 0, counting_type(size)); }

inline Value at_least_1d(Value x) { return x.rank() == 0 ? unsqueeze(x, 0) : x; }
inline Value flatten(Value x) { return reshape(x, {x.numel()}); }
inline Value filled(const Dims& shape, int number, DType dtype) { return broadcast(constant(number, dtype), shape); }

// x among `rank` dimensions, its own starting at `first` and the others of size 1.
inline Value placed(Value x, int64_t first, int64_t rank) {
  Dims shape = join(Dims(first, 1), x.shape());
  shape.resize(rank, 1);
  return reshape(x, shape);
}

}  // namespace sinter::aten
