// Reads at positions that a tensor gives: embeddings, index_select, gather, take and masked_scatter.
#include <ATen/ExpandUtils.h>
#include "torch/define.h"
#include "torch/ops/selection.h"

namespace sinter::aten {
namespace {

Tensor embedding(const Tensor& table, const Tensor& indices) {
  expect(table.dim() == 2 && is_index(indices));
  Tensor result = empty(ref(join(dims_of(indices.sizes()), {table.size(1)})), table.scalar_type());
  const auto expansion = [](Value table, Value indices) { return Selection(table, 0, indices).read(table); };
  check_positions("embedding", indices, table.size(0));
  record("embedding", Kind::Exact, result, expansion, table, indices);
  return result;
}

// The forward pass has checked the indices.
Tensor embedding_backward(const Tensor& grad, const Tensor& indices, int64_t rows, int64_t padding_row,
                          bool by_frequency) {
  expect(grad.is_floating_point() && is_index(indices) && (rows > 0 || indices.numel() == 0));
  expect(grad.dim() > 0 && grad.numel() == indices.numel() * grad.size(-1));
  Tensor result = empty({rows, grad.size(-1)}, grad.scalar_type());
  const auto expansion = [](Value grad, Value indices, int64_t rows, bool padded, Number padding_row,
                            bool by_frequency) {
    const Value zeros = filled({rows, grad.shape().back()}, 0, widened(grad.dtype()));
    const Selection selection(zeros, 0, indices);
    const Value row = unsqueeze(narrowed(indices, rows), indices.rank());
    grad = widen(reshape(grad, selection.shape));
    if (by_frequency) grad = grad / frequencies_of(row, rows, grad.dtype());
    if (padded) grad = where(row == padding_row.as(row.dtype()), 0, grad);
    return scatter(zeros, selection.where, grad, Op::Add);
  };
  record("embedding_backward", Kind::Sum, result, expansion, grad, indices, rows, padding_row >= 0,
         c10::Scalar(padding_row), by_frequency);
  return result;
}

Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index) {
  dim = wrap_dim(dim, x.dim());
  expect(is_index(index) && index.dim() <= 1 && (x.dim() > 0 || index.numel() == 1));
  Dims shape = dims_of(x.sizes());
  if (x.dim() > 0) shape[dim] = index.numel();
  Tensor result = empty(ref(shape), x.scalar_type());
  const auto expansion = [](Value x, int64_t dim, Value index) {
    return x.rank() == 0 ? x : Selection(x, dim, at_least_1d(index)).read(x);
  };
  // PyTorch has a kernel just for dimension 1, with another type of exception.
  check_positions("index_select", index, size_along(x, dim), dim == 1 ? Error::Kind::Runtime : Error::Kind::Index);
  record("index_select", Kind::Exact, result, expansion, x, dim, index);
  return result;
}

Tensor gather_elements(const Tensor& x, int64_t dim, const Tensor& index) {
  dim = wrap_dim(dim, x.dim());
  Tensor result = empty(index.sizes(), x.scalar_type());
  if (index.numel() == 0) return result;
  expect(is_index(index));
  expect_within(index, x, dim);
  const auto expansion = [](Value input, int64_t dim, Value index) {
    const Value x = at_least_1d(input);
    return reshape(gather(x, at_least_1d(index).shape(), replacing(x, dim, at_least_1d(index))), index.shape());
  };
  check_positions("gather", index, size_along(x, dim), Error::Kind::Runtime);
  record("gather", Kind::Exact, result, expansion, x, dim, index);
  return result;
}

Tensor take(const Tensor& x, const Tensor& index) {
  expect(index.scalar_type() == at::kLong);
  Tensor result = empty(index.sizes(), x.scalar_type());
  const auto expansion = [](Value x, Value index) {
    return gather(flatten(x), index.shape(), {at_index(wrapped(index, x.numel()))});
  };
  check_signed_positions("take", index, x.numel());
  record("take", Kind::Exact, result, expansion, x, index);
  return result;
}

// The places where the mask holds get the source's elements, in order.
Tensor masked_scatter(const Tensor& given, const Tensor& mask, const Tensor& source) {
  expect(at::are_expandable(mask.sizes(), given.sizes()));
  const Tensor x = given.expand(at::infer_size_dimvector(mask.sizes(), given.sizes()));
  expect(mask.scalar_type() == at::kBool && source.scalar_type() == x.scalar_type() && x.numel() < INT32_MAX);
  const Tensor counts = empty({x.numel()}, at::kInt);
  const auto count = [](Value mask, const Dims& shape) {
    return scan(Op::Add, cast(flatten(broadcast(mask, shape)), DType::I32), 0);
  };
  record("masked_scatter", Kind::Sum, counts, count, mask, x.sizes());
  Tensor result = empty(x.sizes(), x.scalar_type());
  const auto expansion = [](Value x, Value mask, Value source, Value counts) {
    return where(mask, gather(flatten(source), x.shape(), {at_index(reshape(counts, x.shape()) - 1)}), x);
  };
  check_indices("masked_scatter", counts, 0, source.numel() + 1, Error::Kind::Runtime);
  record("masked_scatter", Kind::Exact, result, expansion, x, mask, source, counts);
  return result;
}

const Definitions kOps{
    {"masked_scatter", masked_scatter}, {"embedding", embedding},    {"embedding_dense_backward", embedding_backward},
    {"index_select", index_select},     {"gather", gather_elements}, {"take", take},
};

}  // namespace
}  // namespace sinter::aten
