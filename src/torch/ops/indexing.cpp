// NumPy-style indexing with tensors, x[i, :, mask], for reading and for writing. A mask decides the result's shape, so
// it costs a read.
#include <ATen/MemoryOverlap.h>

#include "torch/define.h"
#include "torch/ops/ordering.h"
#include "torch/ops/selection.h"

namespace sinter::aten {
namespace {

using IndexList = std::vector<std::optional<Tensor>>;

// Indices and lone numbers may be on the CPU. The copy takes what they hold now.
Tensor moved_beside(const Tensor& x, const Tensor& operand) {
  return operand.is_cpu() ? operand.to(x.device()) : operand;
}

// The coordinates of the first `count` true elements, one row each, and then rows of `fill`.
Value coordinates_of_true(Value mask, int64_t count, Number fill) {
  const int64_t length = mask.numel();
  const DType type = counting_type(std::max(length, count));
  const Value flat = reshape(cast(mask, DType::Bool), {1, length});
  const Value position = iota({1, length}, 1, type);
  const Value seen = scan(Op::Add, cast(flat, type), 1);
  const Value total = slice(seen, 1, length - 1, 1);
  // The false elements follow the true ones, so that no two meet.
  const Value packed = put_in_rows(position, where(flat, seen - 1, total + position - seen));
  Value rest = transpose(slice(packed, 1, 0, count), 0, 1);
  const Dims strides = row_major_strides(mask.shape());
  std::vector<Value> columns;
  for (int64_t dim = 0; dim < mask.rank(); ++dim) {
    const Value column = dim + 1 == mask.rank() ? rest : arrange(rest / extent(strides[dim], type), {0, 1});
    columns.push_back(cast(column, DType::I64));
    rest = rest - column * extent(strides[dim], type);
  }
  return where(iota({count, 1}, 0, type) < total, concat(columns, 1), fill.as(DType::I64));
}

Tensor record_nonzero(const Tensor& result, const Tensor& x, int64_t fill) {
  const auto expansion = [](const auto&... operands) { return coordinates_of_true(operands...); };
  if (result.numel() > 0) record("nonzero", Kind::Exact, result, expansion, x, result.size(0), c10::Scalar(fill));
  return result;
}

Tensor nonzero(const Tensor& x) {
  const int64_t count = x.count_nonzero().item().toLong();
  Tensor result = record_nonzero(empty_strided({count, x.dim()}, {1, std::max<int64_t>(count, 1)}, at::kLong), x, 0);
  if (x.dim() > 0) declare_range(result, 0, std::ranges::max(x.sizes()) - 1);
  return result;
}

Tensor nonzero_static(const Tensor& x, int64_t count, int64_t fill) {
  expect(count >= 0);
  return record_nonzero(empty({count, x.dim()}, at::kLong), x, fill);
}

template <bool kLower>
Tensor triangle_indices(int64_t rows, int64_t columns, int64_t diagonal, std::optional<ScalarType> type,
                        std::optional<c10::Layout> layout) {
  expect(rows >= 0 && columns >= 0 && static_cast<double>(rows) * static_cast<double>(columns) < INT32_MAX);
  expect(layout.value_or(at::kStrided) == at::kStrided && type != at::kBool);
  diagonal = std::clamp(diagonal, -rows, columns);
  int64_t count = 0;
  for (int64_t row = 0; row < rows && columns > 0; ++row) {
    count += std::clamp<int64_t>(kLower ? row + diagonal + 1 : columns - row - diagonal, 0, columns);
  }
  const Tensor ones = empty({rows, columns}, at::kBool).fill_(true);
  const Tensor result = empty({2, count}, type.value_or(at::kLong));
  record_nonzero(result.t(), kLower ? ones.tril(diagonal) : ones.triu(diagonal), 0);
  return result;
}

void expect_mask_at(const Tensor& x, int64_t dim, const Tensor& mask) {
  expect(mask.dim() > 0 && dim + mask.dim() <= x.dim() && x.sizes().slice(dim, mask.dim()) == mask.sizes());
}

// A list of indices, with masks turned into positions and everything on the device.
struct Indexing {
  Indexing(const Tensor& x, const IndexList& list) {
    int64_t dim = 0;
    for (const std::optional<Tensor>& entry : list) {
      expect(dim < x.dim());
      if (!present(entry)) {
        ++dim;
      } else if (entry->scalar_type() == at::kBool) {
        expect_mask_at(x, dim, *entry);
        for (const Tensor& column : moved_beside(x, entry->nonzero()).unbind(1)) add(dim++, column);
      } else {
        expect(is_index(*entry));
        add(dim++, moved_beside(x, *entry));
      }
    }
    expect(!dims.empty());
    shape = selected(dims_of(x.sizes()), dims, index_shape);
  }

  void add(int64_t dim, const Tensor& index) {
    expect(at::are_expandable(ref(index_shape), index.sizes()));
    index_shape = dims_of(at::infer_size_dimvector(ref(index_shape), index.sizes()));
    dims.push_back(dim);
    indices.push_back(index);
  }

  void check(const char* op, const Tensor& x) const {
    if (product(index_shape) == 0) return;
    for (size_t i = 0; i < dims.size(); ++i) check_signed_positions(op, indices[i], x.size(dims[i]));
  }

  Dims dims;
  std::vector<Tensor> indices;
  Dims index_shape;  // that the indices broadcast to
  Dims shape;        // of what they select
};

Selection selection_of(Value x, const Dims& dims, std::vector<Value> indices, const Dims& index_shape) {
  for (size_t i = 0; i < dims.size(); ++i) indices[i] = broadcast(wrapped(indices[i], x.size(dims[i])), index_shape);
  return {x, dims, indices};
}

Tensor index(const Tensor& x, const IndexList& list) {
  const Indexing indexing(x, list);
  // The dimensions that are not indexed keep their order in memory.
  const Dims strides = selected(dims_of(x.strides()), indexing.dims, Dims(indexing.index_shape.size(), 0));
  const IntArrayRef shape = ref(indexing.shape);
  Tensor result = x.is_contiguous()
                      ? empty(shape, x.scalar_type())
                      : empty_strided(shape, at::infer_dense_strides(shape, ref(strides)), x.scalar_type());
  const auto expansion = [](Value x, const auto&... indices) { return selection_of(x, indices...).read(x); };
  indexing.check("index", x);
  record("index", Kind::Exact, result, expansion, x, indexing.dims, indexing.indices, indexing.index_shape);
  return result;
}

// x[mask] = number needs no positions, and so no read. Says whether the call was of that form.
bool fill_under_mask(const Tensor& x, const IndexList& list, const Tensor& value) {
  if (value.numel() != 1 || value.dim() > 1 || std::count_if(list.begin(), list.end(), present) != 1) return false;
  const int64_t dim = std::find_if(list.begin(), list.end(), present) - list.begin();
  const Tensor& mask = list[dim].value();
  if (mask.scalar_type() != at::kBool) return false;
  expect_mask_at(x, dim, mask);
  expect(std::ssize(list) - 1 + mask.dim() <= x.dim());
  const auto expansion = [](Value x, Value mask, int64_t dim, Value value) {
    return where(placed(mask, dim, x.rank()), value, x);
  };
  record("index_put", Kind::Exact, x, expansion, x, moved_beside(x, mask), dim, value);
  return true;
}

// Autograd passes `unchecked` for indices that the forward pass has checked.
Tensor index_put(const Tensor& x, const IndexList& list, const Tensor& given, bool accumulate, bool unchecked) {
  expect(given.scalar_type() == x.scalar_type() && at::has_internal_overlap(x) != at::MemOverlap::Yes);
  const Tensor value = given.dim() == 0 ? moved_beside(x, given) : given;
  if (!accumulate && fill_under_mask(x, list, value)) return x;
  const Indexing indexing(x, list);
  expect(at::is_expandable_to(value.sizes(), ref(indexing.shape)));
  at::assert_no_overlap(x, value);
  for (const Tensor& index : indexing.indices) at::assert_no_overlap(x, index);
  const auto expansion = [](Value x, Value value, bool accumulate, const auto&... indices) {
    const Selection selection = selection_of(x, indices...);
    value = broadcast(value, selection.shape);
    return accumulate ? scatter(widen(x), selection.where, widen(value), Op::Add) : scatter(x, selection.where, value);
  };
  if (!unchecked) indexing.check("index_put", x);
  record("index_put", accumulate ? Kind::Sum : Kind::Exact, x, expansion, x, value, accumulate, indexing.dims,
         indexing.indices, indexing.index_shape);
  return x;
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  expect(mask.scalar_type() == at::kBool && at::are_expandable(x.sizes(), mask.sizes()));
  // At least one dimension, since a mask of rank 0 indexes none.
  const auto shape = at::infer_size_dimvector(at::infer_size_dimvector(x.sizes(), mask.sizes()), {1});
  return index(x.expand(shape), {mask.expand(shape)});
}

const Definitions kOps{
    {"nonzero", nonzero},
    {"nonzero_static", nonzero_static},
    {"tril_indices", triangle_indices<true>},
    {"triu_indices", triangle_indices<false>},
    {"index.Tensor", index},
    {"_index_put_impl_", index_put},
    {"masked_select", masked_select},
};

}  // namespace
}  // namespace sinter::aten
