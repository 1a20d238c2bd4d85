// Distances between vectors, limits on their lengths, and cross products.
#include <ATen/ops/triu_indices.h>

#include "torch/define.h"
#include "torch/ops/formulas.h"
#include "torch/ops/norms.h"
#include "torch/ops/operands.h"
#include "torch/ops/selection.h"

namespace sinter::aten {
namespace {

// [..., rows of a, rows of b, feature]
Value differences(Value a, Value b) { return unsqueeze(widen(a), a.rank() - 1) - unsqueeze(widen(b), b.rank() - 2); }

Value lengths_of(Value vectors, Norm norm, Number order) {
  const int64_t last = vectors.rank() - 1;
  if (vectors.size(last) == 0) norm = Norm::Sum;
  return select(take_norm(vectors, {last}, norm, order), last, 0);
}

// The gradient for a, given those of its distances to b.
Value pull_on(Value a, Value b, Value grad, Value distances, Norm norm, Number order) {
  const Value difference = differences(a, b);
  const Value distance = unsqueeze(widen(distances), distances.rank());
  Value slope = sign(difference);
  if (norm == Norm::Count) slope = slope * 0;
  if (norm == Norm::Largest) slope = where(abs(difference) == distance, slope, 0);
  if (norm == Norm::Euclidean) slope = where(distance == 0, 0, difference / distance);
  if (norm == Norm::General) {
    const Value steepness = map(Op::Pow, abs(difference) / distance, order.as(slope.dtype()) - 1);
    slope = where((distance == 0) | (difference == 0), 0, slope * steepness);
  }
  const int64_t others = difference.rank() - 2;
  return select(sum(slope * unsqueeze(widen(grad), grad.rank()), {others}), others, 0);
}

Dims pair_sizes(const Tensor& a, const Tensor& b, double order) {
  expect(a.is_floating_point() && a.dtype() == b.dtype() && order >= 0);
  expect(a.dim() >= 2 && b.dim() >= 2 && a.size(-1) == b.size(-1));
  Dims sizes = dims_of(a.sizes().slice(0, a.dim() - 2));
  broadcast_into(sizes, b.sizes().slice(0, b.dim() - 2));
  return join(sizes, {a.size(-2), b.size(-2)});
}

Tensor cdist(const Tensor& a, const Tensor& b, double order, std::optional<int64_t> mode) {
  expect(mode.value_or(0) >= 0 && mode.value_or(0) <= 2);
  Tensor result = empty(ref(pair_sizes(a, b, order)), a.scalar_type());
  const auto expansion = [](Value a, Value b, Norm norm, Number order) {
    return lengths_of(differences(a, b), norm, order);
  };
  record("cdist", Kind::Sum, result, expansion, a, b, norm_of_order(order), order);
  return result;
}

Tensor cdist_backward(const Tensor& grad, const Tensor& a, const Tensor& b, double order, const Tensor& distances) {
  Dims sizes = pair_sizes(a, b, order);
  expect(grad.sizes() == ref(sizes) && distances.sizes() == grad.sizes());
  sizes.back() = a.size(-1);
  Tensor result = empty(ref(sizes), a.scalar_type());
  const auto expansion = [](const auto&... operands) { return pull_on(operands...); };
  record("cdist_backward", Kind::Sum, result, expansion, a, b, grad, distances, norm_of_order(order), order);
  return result;
}

int64_t count_pairs(const Tensor& x, double order) {
  expect(x.dim() == 2 && x.is_floating_point() && order >= 0);
  return x.size(0) * (x.size(0) - 1) / 2;
}

Tensor pdist(const Tensor& x, double order) {
  Tensor result = empty({count_pairs(x, order)}, x.scalar_type());
  const auto expansion = [](Value x, Value pairs, Norm norm, Number order) {
    const auto side = [&](int which) { return widen(Selection(x, 0, select(pairs, 0, which)).read(x)); };
    return lengths_of(side(0) - side(1), norm, order);
  };
  const Tensor pairs = at::triu_indices(x.size(0), x.size(0), 1, x.options().dtype(at::kLong));
  record("pdist", Kind::Sum, result, expansion, x, pairs, norm_of_order(order), order);
  return result;
}

Tensor pdist_backward(const Tensor& grad, const Tensor& x, double order, const Tensor& distances) {
  expect(grad.sizes() == IntArrayRef(count_pairs(x, order)) && distances.sizes() == grad.sizes());
  Tensor result = empty(x.sizes(), x.scalar_type());
  const auto expansion = [](Value grad, Value x, Value distances, Norm norm, Number order) {
    const Dims square{x.size(0), x.size(0)};
    const DType type = counting_type(2 * product(square));
    const Value first = minimum(iota(square, 0, type), iota(square, 1, type));
    const Value second = maximum(iota(square, 0, type), iota(square, 1, type));
    const Value pair = first * extent(x.size(0), type) - ((first * (first + 3)) >> 1) + second - 1;
    const auto as_square = [&](Value listed) {
      return where(first == second, 0, gather(listed, square, {at_index(pair)}));
    };
    return pull_on(x, x, as_square(grad), as_square(distances), norm, order);
  };
  record("pdist_backward", Kind::Sum, result, expansion, grad, x, distances, norm_of_order(order), order);
  return result;
}

// Scales down each slice along `dim` whose norm is above the limit.
Value limited(Value x, int64_t dim, Norm norm, Number order, Number limit) {
  x = widen(x);
  const Value length = take_norm(x, other_dims({dim}, x.rank()), norm, order);
  return x * where(length > limit.as(x.dtype()), limit.as(x.dtype()) / (length + 1e-7), 1);
}

Tensor renorm(const Tensor& x, const c10::Scalar& given_order, int64_t dim, const c10::Scalar& limit) {
  const double order = scalar_of(given_order).f64;
  expect(x.is_floating_point() && x.dim() > 1 && order > 0 && scalar_of(limit).f64 >= 0);
  Tensor result = empty(x.sizes(), x.scalar_type());
  const auto expansion = [](const auto&... operands) { return limited(operands...); };
  record("renorm", Kind::Sum, result, expansion, x, wrap_dim(dim, x.dim()), norm_of_order(order), order, limit);
  return result;
}

Tensor renorm_rows(const Tensor& table, const Tensor& indices, double limit, double order) {
  expect(table.dim() == 2 && table.is_floating_point() && is_index(indices));
  const auto expansion = [](Value table, Value indices, Norm norm, Number order, Number limit) {
    const Selection rows(table, 0, wrapped(flatten(indices), table.size(0)));
    return scatter(table, rows.where, cast(limited(rows.read(table), 0, norm, order, limit), table.dtype()));
  };
  check_signed_positions("embedding_renorm", indices, table.size(0));
  record("embedding_renorm", Kind::Sum, table, expansion, table, indices, norm_of_order(order), order, limit);
  return table;
}

Tensor cross(const Tensor& a, const Tensor& b, int64_t dim) {
  dim = wrap_dim(dim, a.dim());
  expect(a.dim() > 0 && a.dim() == b.dim() && a.size(dim) == 3 && b.size(dim) == 3);
  expect(a.dtype() == b.dtype() && a.scalar_type() != at::kBool);
  Dims sizes = dims_of(a.sizes());
  broadcast_into(sizes, b.sizes());
  Tensor result = empty(ref(sizes), a.scalar_type());
  const auto expansion = [](Value a, Value b, int64_t dim) {
    const auto turned = [&](Value x, int by) { return widen(Selection(x, dim, (positions(3) + by) % 3).read(x)); };
    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1);
  };
  record("cross", Kind::Exact, result, expansion, a, b, dim);
  return result;
}

const Definitions kOps{
    {"_cdist_forward", cdist}, {"_cdist_backward", cdist_backward},
    {"_pdist_forward", pdist}, {"_pdist_backward", pdist_backward},
    {"renorm", renorm},        {"embedding_renorm_", renorm_rows},
    {"linalg_cross", cross},
};

}  // namespace
}  // namespace sinter::aten
