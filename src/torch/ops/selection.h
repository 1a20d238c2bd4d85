// The elements of a tensor that index tensors select, for the ops that read them and those that write them.
#pragma once

#include <vector>

#include "torch/ops/shapes.h"

namespace sinter::aten {

inline bool is_index(const Tensor& x) { return x.scalar_type() == at::kLong || x.scalar_type() == at::kInt; }

// Indices that have been checked against `size`, in the narrowest type that holds them.
inline Value narrowed(Value index, int64_t size) { return cast(index, counting_type(size)); }

// Likewise for indices that count from the end where they are negative.
inline Value wrapped(Value index, int64_t size) {
  index = narrowed(index, size);
  return where(index < 0, index + extent(size, index.dtype()), index);
}

// NumPy's rule: the indices' dimensions take the place of those indexed if these are neighbours, and else go first.
inline int64_t first_index_dim(const Dims& dims) {
  return dims.back() - dims.front() + 1 == std::ssize(dims) ? dims.front() : 0;
}

// The sizes or strides of a selection: `kept` are the tensor's, and `inserted` those of the indices' dimensions.
inline Dims selected(const Dims& kept, const Dims& dims, const Dims& inserted) {
  const Dims others = pick(kept, other_dims(dims, std::ssize(kept)));
  const auto* split = others.begin() + first_index_dim(dims);
  return join(join(Dims(others.begin(), split), inserted), Dims(split, others.end()));
}

struct Selection {
  // `indices` have one shape, and choose positions along `dims` of x.
  Selection(Value x, const Dims& dims, const std::vector<Value>& indices)
      : shape(selected(x.shape(), dims, indices[0].shape())) {
    const int64_t first = first_index_dim(dims);
    auto index = indices.begin();
    for (int64_t dim = 0, kept = 0; dim < x.rank(); ++dim) {
      if (contains(dims, dim)) {
        where.push_back(at_index(placed(*index++, first, std::ssize(shape))));
      } else {
        where.push_back(along(kept < first ? kept : kept + indices[0].rank()));
        ++kept;
      }
    }
  }

  // One index, which is not negative.
  Selection(Value x, int64_t dim, Value index) : Selection(x, {dim}, std::vector{narrowed(index, x.size(dim))}) {}

  Value read(Value x) const { return gather(x, shape, where); }

  Dims shape;
  Coordinates where;
};

// How often each of the indices occurs among them.
inline Value frequencies_of(Value indices, int64_t rows, DType dtype) {
  const Value zeros = filled({rows}, 0, dtype);
  const Selection selection(zeros, 0, indices);
  return selection.read(scatter(zeros, selection.where, filled(indices.shape(), 1, dtype), Op::Add));
}

// `index` has the rank of x, and each of its elements replaces its own coordinate along `dim`.
inline Coordinates replacing(Value x, int64_t dim, Value index) {
  Coordinates where = identity(x.rank());
  where[dim] = at_index(narrowed(index, x.size(dim)));
  return where;
}

// Checks the shape of such an index. `dim` is left out of the comparison.
inline void expect_within(const Tensor& index, const Tensor& x, int64_t dim) {
  const int64_t rank = std::max<int64_t>(x.dim(), 1);
  expect(std::max<int64_t>(index.dim(), 1) == rank);
  for (int64_t other = 0; other < rank; ++other) {
    expect(other == dim || size_along(index, other) <= size_along(x, other));
  }
}

// check_indices for a dimension of `size`. No index fits an empty one, so that error need not wait for a read.
inline void check_positions(const char* op, const Tensor& index, int64_t size, Error::Kind kind = Error::Kind::Index) {
  expect(size > 0 || index.numel() == 0);
  check_indices(op, index, 0, size, kind);
}

// Likewise where negative indices count from the end.
inline void check_signed_positions(const char* op, const Tensor& index, int64_t size) {
  expect(size > 0 || index.numel() == 0);
  check_indices(op, index, -size, size);
}

}  // namespace sinter::aten
