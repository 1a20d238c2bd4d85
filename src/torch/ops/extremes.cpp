// The largest and smallest elements and their positions. A NaN beats every number.
#include "torch/define.h"
#include "torch/ops/reduction.h"

namespace sinter::aten {
namespace {

using Pair = std::tuple<Tensor, Tensor>;

// No elements have no extreme.
Reduction contest_over(const Tensor& x, IntArrayRef dims, bool keep_dims) {
  Reduction reduction = reduction_over(x, dims, keep_dims);
  expect(reduction.count > 0);
  return reduction;
}

// The extreme and the first position that holds it. `dims` is one dimension or all of them.
std::vector<Value> extreme_with_position(Value x, const Dims& dims, Op op) {
  const int64_t dim = dims.size() == 1 ? dims[0] : 0;
  x = widen(dims.size() == 1 ? x : flatten(x));
  const Value best = reduce(op, x, {dim});
  const Value position = placed(positions(x.size(dim)), dim, x.rank());
  const Value candidate = where((x == best) | is_nan(x), position, extent(x.size(dim), position.dtype()));
  return {best, reduce(Op::Min, candidate, {dim})};
}

template <Op kOp>
Tensor extreme_over(const Tensor& x, const std::vector<int64_t>& dims, bool keep_dims) {
  const Reduction reduction = contest_over(x, dims, keep_dims);
  Tensor result = reduction.make_result(x.scalar_type());
  const auto expansion = [](Value x, const Dims& dims) { return reduce(kOp, widen(x), dims); };
  record_reduction(kOp == Op::Max ? "amax" : "amin", result, reduction, expansion, x);
  return result;
}

template <Op kOp>
Tensor extreme_of_all(const Tensor& x) {
  return extreme_over<kOp>(x, {}, false);
}

Pair both_extremes(const Tensor& x, std::optional<int64_t> dim, bool keep_dim) {
  const std::vector<int64_t> dims = listed(dim).vec();
  return {extreme_over<Op::Min>(x, dims, keep_dim), extreme_over<Op::Max>(x, dims, keep_dim)};
}

template <Op kOp>
Pair extreme_along(const Tensor& x, std::optional<int64_t> dim, bool keep_dim) {
  const Reduction reduction = contest_over(x, listed(dim), keep_dim);
  const Tensor values = reduction.make_result(x.scalar_type());
  const Tensor indices = reduction.make_result(at::kLong);
  const auto expansion = [](Value x, const Dims& dims) { return extreme_with_position(x, dims, kOp); };
  record_reduction(kOp == Op::Max ? "max" : "min", {values, indices}, reduction, expansion, x);
  declare_range(indices, 0, reduction.count - 1);
  return {values, indices};
}

template <Op kOp>
Tensor position_of_extreme(const Tensor& x, std::optional<int64_t> dim, bool keep_dim) {
  expect(x.scalar_type() != at::kBool);
  return std::get<1>(extreme_along<kOp>(x, dim, keep_dim));
}

// Among equals, the latest position counts.
template <Op kOp>
Pair running_extreme(const Tensor& x, int64_t dim) {
  const Tensor values = empty(x.sizes(), x.scalar_type());
  const Tensor indices = empty(x.sizes(), at::kLong);
  const auto expansion = [](Value input, int64_t dim) {
    const Value x = widen(at_least_1d(input));
    const Value best = scan(kOp, x, dim);
    const Value candidate = where((x == best) | is_nan(x), placed(positions(x.size(dim)), dim, x.rank()), 0);
    return std::vector{reshape(best, input.shape()), reshape(scan(Op::Max, candidate, dim), input.shape())};
  };
  record(kOp == Op::Max ? "cummax" : "cummin", Kind::Sum, {values, indices}, expansion, x, wrap_dim(dim, x.dim()));
  return {values, indices};
}

const Definitions kOps{
    {"amax", extreme_over<Op::Max>},
    {"amin", extreme_over<Op::Min>},
    {"aminmax", both_extremes},
    {"max", extreme_of_all<Op::Max>},
    {"min", extreme_of_all<Op::Min>},
    {"max.dim", extreme_along<Op::Max>},
    {"min.dim", extreme_along<Op::Min>},
    {"argmax", position_of_extreme<Op::Max>},
    {"argmin", position_of_extreme<Op::Min>},
    {"cummax", running_extreme<Op::Max>},
    {"cummin", running_extreme<Op::Min>},
};

}  // namespace
}  // namespace sinter::aten
