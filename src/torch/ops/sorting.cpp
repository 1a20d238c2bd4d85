// Sorting, the elements of a given rank, and searches in sorted tensors.
#include <ATen/native/TypeProperties.h>
#include <ATen/ops/result_type_native.h>

#include <string>

#include "torch/define.h"
#include "torch/ops/ordering.h"
#include "torch/ops/reduction.h"
#include "torch/ops/selection.h"

namespace sinter::aten {
namespace {

using Pair = std::tuple<Tensor, Tensor>;

// Records the elements that `choose(rows, arguments...)` picks along `dim`, and their positions.
template <class Choose, class... Arguments>
Pair record_choice(const char* name, const Tensor& values, const Tensor& x, int64_t dim, Choose /*choose*/,
                   const Arguments&... arguments) {
  const Tensor indices = empty_strided(values.sizes(), values.strides(), at::kLong);
  const auto expansion = [](Value x, int64_t dim, const Dims& shape, auto... rest) {
    const Value rows = as_rows(x, dim);
    const Value chosen = Choose{}(rows, rest...);
    const auto shaped = [&](Value result) { return reshape(from_rows(result, x.shape(), dim), shape); };
    return std::vector{shaped(take_in_rows(rows, chosen)), shaped(chosen)};
  };
  record(name, Kind::Exact, {values, indices}, expansion, x, dim, values.sizes(), arguments...);
  declare_range(indices, 0, size_along(x, dim) - 1);
  return {values, indices};
}

Pair sort(const Tensor& x, std::optional<bool> /*stable*/, int64_t dim, bool descending) {
  const auto choose = [](Value rows, bool descending) { return sorted_order(keys_of(rows, descending)); };
  return record_choice("sort", empty_ordered_like(x, x.scalar_type()), x, wrap_dim(dim, x.dim()), choose, descending);
}

Pair top_k(const Tensor& x, int64_t count, int64_t dim, bool largest) {
  dim = wrap_dim(dim, x.dim());
  expect(x.scalar_type() != at::kBool && count >= (x.dim() == 0 ? 1 : 0) && count <= size_along(x, dim));
  Dims shape = dims_of(x.sizes());
  if (x.dim() > 0) shape[dim] = count;
  const auto choose = [](Value rows, int64_t count, bool largest) {
    return first_in_order(keys_of(rows, largest), count);
  };
  return record_choice("topk", empty(ref(shape), x.scalar_type()), x, dim, choose, count, largest);
}

// The result of choosing one element along `dim`.
Tensor one_along(const Tensor& x, int64_t dim, bool keep_dim) {
  const Reduction reduction = reduction_over(x, dim, keep_dim);
  expect(reduction.count > 0);
  return reduction.make_result(x.scalar_type());
}

Pair kth_value(const Tensor& x, int64_t k, int64_t dim, bool keep_dim) {
  dim = wrap_dim(dim, x.dim());
  expect(x.scalar_type() != at::kBool && k >= 1 && k <= size_along(x, dim));
  const auto choose = [](Value rows, int64_t k) { return slice(first_in_order(keys_of(rows), k), 1, k - 1, 1); };
  return record_choice("kthvalue", one_along(x, dim, keep_dim), x, dim, choose, k);
}

// The lower median. A NaN that is not ignored wins.
template <bool kIgnoresNan>
Pair median_along(const Tensor& x, int64_t dim, bool keep_dim) {
  expect(x.scalar_type() != at::kBool);
  const auto choose = [](Value rows) {
    const Value order = sorted_order(keys_of(rows));
    const Value length = extent(rows.size(1), order.dtype());
    const Value numbers = sum(cast(~is_nan(widen(rows)), order.dtype()), {1});
    const Value middle = (where(numbers == 0, length, numbers) - 1) >> 1;
    return take_in_rows(order, kIgnoresNan ? middle : where(numbers < length, numbers, middle));
  };
  return record_choice("median", one_along(x, dim, keep_dim), x, wrap_dim(dim, x.dim()), choose);
}

template <bool kIgnoresNan>
Tensor median_of_all(const Tensor& x) {
  if (x.numel() == 0 && x.is_floating_point()) return x.new_full({}, std::numeric_limits<double>::quiet_NaN());
  return std::get<0>(median_along<kIgnoresNan>(x.flatten(), 0, false));
}

// The least of the most frequent elements, at its last position.
Pair mode(const Tensor& x, int64_t dim, bool keep_dim) {
  const auto choose = [](Value rows) {
    const Value order = sorted_order(keys_of(rows));
    const Value sorted = widen(take_in_rows(rows, order));
    const Value position = iota(rows.shape(), 1, order.dtype());
    const Value run = position - scan(Op::Max, where(sorted != slice(sorted, 1, -1, rows.size(1)), position, 0), 1);
    const Value end = where(run == reduce(Op::Max, run, {1}), position, extent(rows.size(1), order.dtype()));
    return take_in_rows(order, reduce(Op::Min, end, {1}));
  };
  return record_choice("mode", one_along(x, dim, keep_dim), x, wrap_dim(dim, x.dim()), choose);
}

// ---- Searches

// A number promotes as numbers do, and is held in the promoted dtype.
Tensor beside(const Tensor& other, const c10::Scalar& number) {
  return empty({}, at::native::result_type(other, number)).fill_(number);
}

Tensor search(const Tensor& ascending, const Tensor& x, bool narrow, bool right, const std::optional<std::string>& side,
              const std::optional<Tensor>& sorter) {
  expect(!side || side == "right" || (side == "left" && !right));
  const int64_t rank = ascending.dim();
  expect(rank == 1 ||
         (rank > 1 && x.dim() == rank && x.sizes().slice(0, rank - 1) == ascending.sizes().slice(0, rank - 1)));
  const ScalarType type = at::native::result_type({ascending, x});
  expect(type != at::kBool && (!narrow || ascending.size(-1) < INT32_MAX));
  if (present(sorter)) {
    expect(sorter->scalar_type() == at::kLong && sorter->sizes() == ascending.sizes());
    check_positions("searchsorted", *sorter, ascending.size(-1), Error::Kind::Runtime);
  }
  Tensor result = empty(x.sizes(), narrow ? at::kInt : at::kLong);
  const auto expansion = [](Value ascending, Value x, std::optional<Value> sorter, DType type, bool right) {
    const int64_t last = ascending.rank() - 1;
    Value rows = widen(cast(as_rows(ascending, last), type));
    if (sorter) rows = take_in_rows(rows, as_rows(*sorter, last));
    const Value values = last == 0 ? reshape(x, {1, x.numel()}) : as_rows(x, last);
    return reshape(count_below(rows, widen(cast(values, type)), right), x.shape());
  };
  record("searchsorted", Kind::Exact, result, expansion, ascending, x, sorter, dtype_of(type),
         right || side == "right");
  declare_range(result, 0, ascending.size(-1));
  return result;
}

Tensor search_number(const Tensor& ascending, const c10::Scalar& number, bool narrow, bool right,
                     const std::optional<std::string>& side, const std::optional<Tensor>& sorter) {
  return search(ascending, beside(ascending, number), narrow, right, side, sorter);
}

Tensor bucketize(const Tensor& x, const Tensor& boundaries, bool narrow, bool right) {
  expect(boundaries.dim() == 1);
  return search(boundaries, x, narrow, right, {}, {});
}

Tensor bucketize_number(const c10::Scalar& number, const Tensor& boundaries, bool narrow, bool right) {
  return bucketize(beside(boundaries, number), boundaries, narrow, right);
}

// Each element meets each of a few candidates. More are sorted first.
Tensor is_in(const Tensor& x, const Tensor& candidates, bool /*assume_unique*/, bool invert) {
  constexpr int64_t kMostCompared = 64;
  const ScalarType type = at::native::result_type({x, candidates});
  expect(x.scalar_type() != at::kBool && candidates.scalar_type() != at::kBool);
  const Tensor result = empty(x.sizes(), at::kBool);
  const auto expansion = [](Value x, Value candidates, DType dtype, bool invert) {
    const Value sought = reshape(cast(x, dtype), {1, x.numel()});
    const Value listed = reshape(cast(candidates, dtype), {1, candidates.numel()});
    Value found;
    if (listed.numel() <= kMostCompared) {
      found = reduce(Op::Add, transpose(sought, 0, 1) == listed, {1});
    } else {
      const Value sorted = take_in_rows(listed, sorted_order(keys_of(listed)));
      found = take_in_rows(sorted, count_below(keys_of(sorted).value, keys_of(sought).value, false)) == sought;
    }
    return reshape(invert ? ~found : found, x.shape());
  };
  record("isin", Kind::Exact, {result}, expansion, x, candidates, dtype_of(type), invert);
  return result;
}

Tensor is_number(const Tensor& x, const c10::Scalar& candidate, bool assume_unique, bool invert) {
  expect(!candidate.isBoolean());
  return is_in(x, beside(x, candidate), assume_unique, invert);
}

Tensor number_is_in(const c10::Scalar& number, const Tensor& candidates, bool assume_unique, bool invert) {
  expect(!number.isBoolean());
  return is_in(beside(candidates, number), candidates, assume_unique, invert);
}

const Definitions kOps{
    {"sort.stable", sort},
    {"topk", top_k},
    {"kthvalue", kth_value},
    {"median.dim", median_along<false>},
    {"nanmedian.dim", median_along<true>},
    {"median", median_of_all<false>},
    {"nanmedian", median_of_all<true>},
    {"mode", mode},
    {"searchsorted.Tensor", search},
    {"searchsorted.Scalar", search_number},
    {"bucketize.Tensor", bucketize},
    {"bucketize.Scalar", bucketize_number},
    {"isin.Tensor_Tensor", is_in},
    {"isin.Tensor_Scalar", is_number},
    {"isin.Scalar_Tensor", number_is_in},
};

}  // namespace
}  // namespace sinter::aten
