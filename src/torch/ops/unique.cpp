// The distinct elements or slices of a tensor. Their number decides the result's shape, so it costs a read.
#include <bit>

#include "torch/define.h"
#include "torch/ops/ordering.h"
#include "torch/ops/selection.h"

namespace sinter::aten {
namespace {

using Triple = std::tuple<Tensor, Tensor, Tensor>;

// Numbers the runs of equal columns of a matrix, from 0. With `each_row`, every row has runs of its own.
Value number_runs(Value x, bool each_row) {
  const int64_t length = x.size(1);
  x = widen(x);
  Value differs = x != slice(x, 1, -1, length);
  if (!each_row) differs = reduce(Op::Add, differs, {0});
  const Value position = positions(length);
  return scan(Op::Add, cast(differs & (position > 0), position.dtype()), 1);
}

// The order of a matrix's columns as words. Each round merges pairs of rows, by the ranks of their elements.
Value lexical_order(Value letters) {
  while (letters.size(0) > 1) {
    const Value order = sorted_order(keys_of(letters));
    const Value ranks = cast(put_in_rows(number_runs(take_in_rows(letters, order), true), order), DType::I64);
    const int64_t pairs = ceil_div(letters.size(0), 2);
    letters = slice(ranks, 0, 0, pairs, 2) * extent(letters.size(1), DType::I64) + slice(ranks, 0, 1, pairs, 2);
  }
  return sorted_order(keys_of(letters));
}

// Integers that lie close together, as labels do, are sorted by their low bits alone. Finding how many costs a read.
std::pair<c10::Scalar, int64_t> least_and_bits(const Tensor& x) {
  constexpr int64_t kLeastWorthARead = 1024;
  if (x.dim() > 1 || x.numel() < kLeastWorthARead || !is_index(x)) return {0, 0};
  const int64_t least = x.min().item().toLong();
  const auto bits = std::bit_width(static_cast<uint64_t>(x.max().item().toLong()) - static_cast<uint64_t>(least));
  return {least, bits < 32 ? round_up(std::max<int64_t>(bits, 1), 4) : 0};
}

Value order_of_slices(Value slices, Number least, int64_t bits) {
  if (bits == 0) return lexical_order(slices);
  const Value above = cast(slices - least.as(slices.dtype()), DType::I32);
  return sorted_order({(above << (32 - bits)) ^ INT32_MIN, static_cast<int>(bits)});
}

// The distinct slices along `dim`, each slice's place among them, and how often each occurs.
Triple distinct_slices(const Tensor& x, int64_t dim, bool sorts) {
  dim = wrap_dim(dim, x.dim());
  expect(x.dim() > 0);
  const int64_t length = x.size(dim);
  expect(x.numel() > 0 || std::ranges::count(x.sizes(), 0) == (length == 0 ? 1 : 0));
  const Tensor order = empty({1, length}, at::kLong);
  const Tensor runs = empty({1, length}, at::kLong);
  const auto group = [](Value x, int64_t dim, bool sorts, Number least, int64_t bits) {
    const Value slices = as_rows(x, dim);
    const Value order = sorts ? order_of_slices(slices, least, bits) : unsqueeze(positions(slices.size(1)), 0);
    const Value arranged = sorts ? take_in_rows(slices, broadcast(order, slices.shape())) : slices;
    return std::vector{order, number_runs(arranged, false)};
  };
  const auto [least, bits] = sorts ? least_and_bits(x) : std::pair<c10::Scalar, int64_t>(0, 0);
  record("unique", Kind::Exact, {order, runs}, group, x, dim, sorts, least, bits);

  Dims shape = dims_of(x.sizes());
  shape[dim] = length == 0 ? 0 : runs.select(1, -1).item().toLong() + 1;
  const std::array results{empty(ref(shape), x.scalar_type()), empty({length}, at::kLong),
                           empty({shape[dim]}, at::kLong)};
  const auto collect = [](Value x, int64_t dim, Value order, Value runs, int64_t count) {
    const Value bounds = count_below(runs, iota({1, count + 1}, 1, DType::I64), false);
    const Value starts = slice(bounds, 1, 0, count);
    return std::vector{Selection(x, dim, flatten(take_in_rows(order, starts))).read(x),
                       flatten(put_in_rows(runs, order)), flatten(slice(bounds, 1, 1, count) - starts)};
  };
  record("unique", Kind::Exact, results, collect, x, dim, order, runs, shape[dim]);
  return std::tuple_cat(results);
}

Triple distinct_elements(const Tensor& x, bool sorts, bool with_places, bool with_counts) {
  const auto [values, places, counts] = distinct_slices(x.flatten(), 0, sorts);
  const Tensor none = empty({0}, at::kLong);
  return {values, with_places ? places.view(x.sizes()) : none, with_counts ? counts : none.clone()};
}

Triple unique(const Tensor& x, bool /*sorted*/, bool with_places, bool with_counts) {
  return distinct_elements(x, true, with_places, with_counts);
}

std::tuple<Tensor, Tensor> unique_without_counts(const Tensor& x, bool /*sorted*/, bool with_places) {
  const auto [values, places, counts] = distinct_elements(x, true, with_places, false);
  return {values, places};
}

template <bool kSorts>
Triple unique_along(const Tensor& x, int64_t dim) {
  return distinct_slices(x, dim, kSorts);
}

Triple unique_consecutive(const Tensor& x, bool with_places, bool with_counts, std::optional<int64_t> dim) {
  const bool is_flat = !dim || (dim == 0 && x.dim() == 1);
  return is_flat ? distinct_elements(x, false, with_places, with_counts) : distinct_slices(x, *dim, false);
}

const Definitions kOps{
    {"_unique", unique_without_counts},         {"_unique2", unique},
    {"unique_dim", unique_along<true>},         {"unique_dim_consecutive", unique_along<false>},
    {"unique_consecutive", unique_consecutive},
};

}  // namespace
}  // namespace sinter::aten
