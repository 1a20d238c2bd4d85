// Ops over runs of consecutive elements: embedding bags, segment_reduce and repeat_interleave.
#include <ATen/ops/_embedding_bag_sparse_backward.h>

#include <string>

#include "torch/define.h"
#include "torch/ops/check_elements.h"
#include "torch/ops/formulas.h"
#include "torch/ops/ordering.h"
#include "torch/ops/selection.h"

namespace sinter::aten {
namespace {

using OptionalTensor = std::optional<Tensor>;
using OptionalValue = std::optional<Value>;

// For each row of `ends`, the run that each of `length` elements is in. Past the last end, that is the number of runs.
Value runs_of(Value ends, int64_t length) {
  return count_below(ends, iota({ends.size(0), length}, 1, ends.dtype()), true);
}

Tensor repeat_positions(const Tensor& repeats, std::optional<int64_t> length) {
  expect(repeats.dim() == 1 && is_index(repeats) && length.value_or(0) >= 0);
  if (repeats.numel() == 0) return empty({0}, repeats.scalar_type());
  check_indices("repeat_interleave", repeats, 0, INT64_MAX, Error::Kind::Runtime);
  const Tensor ends = repeats.cumsum(0);
  Tensor result = empty({length ? *length : ends[-1].item().toLong()}, repeats.scalar_type());
  check_elements(
      "repeat_interleave", [] { return "output_size is not the sum of the repeats."; },
      [](Value total, int64_t length) { return total != extent(length, DType::I64); }, ends[-1], result.numel());
  const auto expansion = [](Value ends, int64_t length) { return flatten(runs_of(unsqueeze(ends, 0), length)); };
  record("repeat_interleave", Kind::Exact, result, expansion, ends, result.numel());
  return result;
}

// ---- Embedding bags. What is in no bag, such as padding, goes to one more that is dropped.

enum class Bag : uint8_t { Sum, Mean, Max };

Value counted_bags(Value bags, Value indices, Number padding, int64_t count) {
  return where(cast(indices, DType::I64) == padding.as(DType::I64), extent(count, bags.dtype()), bags);
}

Value into_bags(Value bags, int64_t count, Value rows, Op op, Value start) {
  const Value base = broadcast(start, {count + 1, rows.size(1)});
  return slice(scatter(base, Selection(base, 0, bags).where, rows, op), 0, 0, count);
}

std::vector<Value> expand_bags(Value table, Value indices, Value offsets, OptionalValue weights, Bag mode,
                               int64_t count, Number padding) {
  const int64_t length = indices.numel();
  const Value own = flatten(runs_of(unsqueeze(slice(offsets, 0, 1, offsets.numel() - 1), 0), length));
  const Value bags = counted_bags(own, indices, padding, count);
  const Value sizes = into_bags(bags, count, filled({length, 1}, 1, own.dtype()), Op::Add, own.literal(0));
  Value rows = widen(Selection(table, 0, indices).read(table));
  if (weights) rows = rows * unsqueeze(widen(*weights), 1);
  if (mode != Bag::Max) {
    const Value totals = into_bags(bags, count, rows, Op::Add, rows.literal(0));
    return {mode == Bag::Sum ? totals : totals / cast(maximum(sizes, 1), rows.dtype()), own, flatten(sizes),
            flatten(sizes)};
  }
  const Value greatest = into_bags(bags, count, rows, Op::Max, rows.literal(-kInfinity));
  const Value none = extent(length, own.dtype());
  const Value wins = (rows == Selection(greatest, 0, bags).read(greatest)) | is_nan(rows);
  const Value first = into_bags(bags, count, where(wins, iota(rows.shape(), 0, own.dtype()), none), Op::Min, none);
  const Value winners = gather(indices, first.shape(), {at_index(first)});
  return {where(sizes > 0, greatest, 0), own, flatten(sizes), where(sizes > 0, winners, 0)};
}

// The bags, each index's bag, their sizes, and for Max the rows that won.
auto embedding_bag(const Tensor& table, const Tensor& indices, const Tensor& offsets, bool /*by_frequency*/,
                   int64_t mode, bool /*sparse*/, const OptionalTensor& weights, bool has_last_offset,
                   int64_t padding) {
  expect(table.dim() == 2 && table.is_floating_point() && mode >= 0 && mode <= 2);
  expect(indices.dim() == 1 && offsets.dim() == 1 && is_index(indices) && is_index(offsets) && offsets.numel() > 0);
  expect(!present(weights) || (mode == 0 && weights->sizes() == indices.sizes() && weights->dtype() == table.dtype()));
  const int64_t count = offsets.numel() - (has_last_offset ? 1 : 0);
  const ScalarType type = at::promoteTypes(indices.scalar_type(), offsets.scalar_type());
  const Tensor result = empty({count, table.size(1)}, table.scalar_type());
  const std::array results{result, empty(indices.sizes(), type), empty({count}, type),
                           empty(Bag(mode) == Bag::Max ? result.sizes() : IntArrayRef(count), type)};
  const auto is_malformed = [](Value offsets, int64_t length) {
    const Value is_first = positions(offsets.numel()) == 0;
    return (is_first & (offsets != 0)) | (offsets < slice(offsets, 0, -1, offsets.numel())) |
           (offsets > extent(length, offsets.dtype()));
  };
  check_elements(
      "embedding_bag", [] { return "the offsets must ascend from 0 to at most the number of indices."; }, is_malformed,
      offsets, indices.numel());
  check_positions("embedding_bag", indices, table.size(0), Error::Kind::Runtime);
  const auto expansion = [](const auto&... operands) { return expand_bags(operands...); };
  record("embedding_bag", Kind::Sum, results, expansion, table, indices, offsets, weights, Bag(mode), count,
         c10::Scalar(padding));
  return std::tuple_cat(results);
}

Tensor dense_bag_backward(const Tensor& grad, const Tensor& indices, const Tensor& bags, const Tensor& sizes,
                          const Tensor& winners, int64_t rows, bool by_frequency, int64_t mode,
                          const OptionalTensor& weights, int64_t padding) {
  expect(grad.dim() == 2 && grad.is_floating_point() && bags.sizes() == indices.sizes() && indices.dim() == 1);
  expect(sizes.sizes() == IntArrayRef(grad.size(0)) && (Bag(mode) != Bag::Max || winners.sizes() == grad.sizes()));
  Tensor result = empty({rows, grad.size(1)}, grad.scalar_type());
  const auto expansion = [](Value grad, Value indices, Value own, Value sizes, Value winners, OptionalValue weights,
                            int64_t rows, bool by_frequency, Bag mode, Number padding) {
    grad = widen(grad);
    sizes = unsqueeze(sizes, 1);
    const Value zeros = filled({rows, grad.size(1)}, 0, grad.dtype());
    if (mode == Bag::Max) return scatter(zeros, replacing(zeros, 0, winners), where(sizes > 0, grad, 0), Op::Add);
    if (mode == Bag::Mean) grad = grad / cast(maximum(sizes, 1), grad.dtype());
    const Value bags = counted_bags(own, indices, padding, grad.size(0));
    Value shares = Selection(grad, 0, bags).read(grad);
    if (weights) shares = shares * unsqueeze(widen(*weights), 1);
    if (by_frequency) shares = shares / frequencies_of(unsqueeze(indices, 1), rows, grad.dtype());
    shares = where(unsqueeze(bags, 1) < extent(grad.size(0), bags.dtype()), shares, 0);
    return scatter(zeros, Selection(zeros, 0, indices).where, shares, Op::Add);
  };
  record("embedding_bag_backward", Kind::Sum, result, expansion, grad, indices, bags, sizes, winners, weights, rows,
         by_frequency, Bag(mode), c10::Scalar(padding));
  return result;
}

Tensor bag_backward(const Tensor& grad, const Tensor& indices, const Tensor& offsets, const Tensor& bags,
                    const Tensor& sizes, const Tensor& winners, int64_t rows, bool by_frequency, int64_t mode,
                    bool sparse, const OptionalTensor& weights, int64_t padding) {
  if (!sparse) {
    return dense_bag_backward(grad, indices, bags, sizes, winners, rows, by_frequency, mode, weights, padding);
  }
  return at::_embedding_bag_sparse_backward(grad, indices, offsets, bags, sizes, rows, by_frequency, mode, weights,
                                            padding);
}

Tensor bag_weights_backward(const Tensor& grad, const Tensor& table, const Tensor& indices, const Tensor& /*offsets*/,
                            const Tensor& bags, int64_t mode, int64_t padding) {
  expect(mode == 0 && grad.dim() == 2 && table.dim() == 2 && grad.size(1) == table.size(1));
  expect(indices.dim() == 1 && bags.sizes() == indices.sizes() && grad.dtype() == table.dtype());
  Tensor result = empty(indices.sizes(), grad.scalar_type());
  const auto expansion = [](Value grad, Value table, Value indices, Value own, Number padding) {
    const Value bags = counted_bags(own, indices, padding, grad.size(0));
    const Value terms = widen(Selection(grad, 0, bags).read(grad)) * widen(Selection(table, 0, indices).read(table));
    return where(bags < extent(grad.size(0), bags.dtype()), flatten(sum(terms, {1})), 0);
  };
  record("embedding_bag_backward", Kind::Sum, result, expansion, grad, table, indices, bags, c10::Scalar(padding));
  return result;
}

// ---- segment_reduce

// Runs along one axis of a tensor, which is seen as [before, axis, after].
class Segments {
 public:
  Segments(Value x, Value bounds, bool are_lengths) {
    const int64_t axis = bounds.rank() - 1;
    Value offsets = cast(as_rows(bounds, axis), DType::I64);
    if (are_lengths) offsets = pad(scan(Op::Add, offsets, 1), {0, 1}, {0, 0});
    const int64_t count = offsets.size(1) - 1;
    const Value ends = slice(offsets, 1, 1, count);
    shape_ = {offsets.size(0), count, product(pick(x.shape(), range(axis + 1, x.rank())))};
    elements = reshape(widen(x), {shape_[0], x.size(axis), shape_[2]});
    lengths = unsqueeze(cast(ends - slice(offsets, 1, 0, count), elements.dtype()), 2);
    const Value runs = runs_of(ends, x.size(axis));
    const Value is_early = iota(runs.shape(), 1, DType::I64) < slice(offsets, 1, 0, 1);
    runs_ = unsqueeze(where(is_early, extent(count, runs.dtype()), runs), 2);
  }

  Value total(Value terms, Op op, Value start) const {
    const Value base = broadcast(start, {shape_[0], shape_[1] + 1, shape_[2]});
    return slice(scatter(base, {along(0), at_index(runs_), along(2)}, terms, op), 1, 0, shape_[1]);
  }
  // Each element gets the value of its run.
  Value spread(Value of_runs) const {
    return gather(broadcast(of_runs, shape_), elements.shape(), {along(0), at_index(runs_), along(2)});
  }
  Value shaped(Value of_runs) const { return reshape(widen(of_runs), shape_); }
  Value is_in_a_run() const { return runs_ < extent(shape_[1], runs_.dtype()); }

  Value elements;
  Value lengths;

 private:
  Dims shape_;
  Value runs_;
};

// The arguments that the op and its gradient share.
struct Segmenting {
  Segmenting(const Tensor& x, const std::string& how, const OptionalTensor& lengths, const OptionalTensor& offsets,
             int64_t axis, const std::optional<c10::Scalar>& initial)
      : are_lengths(!present(offsets)),
        bounds((are_lengths ? lengths : offsets).value_or(Tensor())),
        averages(how == "mean") {
    axis = wrap_dim(axis, x.dim());
    expect(x.is_floating_point() && x.dim() > 0 && bounds.defined() && is_index(bounds) && bounds.dim() == axis + 1);
    expect(bounds.sizes().slice(0, axis) == x.sizes().slice(0, axis) && (are_lengths || bounds.size(axis) > 0));
    op = how == "prod" ? Op::Mul : how.ends_with("max") ? Op::Max : how.ends_with("min") ? Op::Min : Op::Add;
    expect(how == "sum" || how == "prod" || averages || how == "max" || how == "min" || how == "amax" || how == "amin");
    start = initial.value_or(op == Op::Max ? -kInfinity : op == Op::Min ? kInfinity : op == Op::Mul ? 1 : 0);
    shape = dims_of(x.sizes());
    shape[axis] = bounds.size(axis) - (are_lengths ? 0 : 1);
  }

  bool are_lengths;
  Tensor bounds;
  bool averages;
  Op op;
  c10::Scalar start;
  Dims shape;  // of the result
};

Tensor segment_reduce(const Tensor& x, const std::string& how, const OptionalTensor& lengths,
                      const OptionalTensor& indices, const OptionalTensor& offsets, int64_t axis, bool unchecked,
                      const std::optional<c10::Scalar>& initial) {
  const Segmenting s(x, how, lengths, offsets, axis, initial);
  expect(!present(indices));
  if (s.are_lengths && !unchecked) {
    const auto is_malformed = [](Value lengths, int64_t total) {
      return (lengths < 0) | (sum(lengths, {lengths.rank() - 1}) != extent(total, lengths.dtype()));
    };
    check_elements(
        "segment_reduce", [] { return "the lengths must not be negative, and must add up to the size of the axis."; },
        is_malformed, s.bounds, x.size(axis));
  }
  Tensor result = empty(ref(s.shape), x.scalar_type());
  const auto expansion = [](Value x, Value bounds, bool are_lengths, Op op, bool averages, Number start, bool has_start,
                            const Dims& shape) {
    const Segments runs(x, bounds, are_lengths);
    const Value total = runs.total(runs.elements, op, start.as(runs.elements.dtype()));
    return reshape(averages ? total / (has_start ? maximum(runs.lengths, 1) : runs.lengths) : total, shape);
  };
  record("segment_reduce", Kind::Sum, result, expansion, x, s.bounds, s.are_lengths, s.op, s.averages, s.start,
         initial.has_value(), s.shape);
  return result;
}

Value segment_gradient(const Segments& runs, Value grad, Value result, Op op, Value start) {
  const Value x = runs.elements;
  const Value zero = x.literal(0);
  if (op == Op::Add) return runs.spread(grad);
  if (op == Op::Mul) {
    const Value is_odd = (x == 0) | is_nan(x);
    const auto count = [&](Value which) {
      return runs.spread(runs.total(cast(which, x.dtype()), Op::Add, zero)) - cast(which, x.dtype());
    };
    const Value rest = runs.spread(runs.total(where(is_odd, 1, x), Op::Mul, start));
    const Value others = where(count(is_nan(x)) > 0, kNaN, where(count(x == 0) > 0, rest * 0, rest));
    return runs.spread(grad) * where(is_odd, others, runs.spread(result) / x);
  }
  // As in PyTorch, ties share a gradient only if it is positive.
  const Value wins = (x == runs.spread(result)) | is_nan(x);
  const Value ties = runs.total(cast(wins, x.dtype()), Op::Add, zero);
  return where(wins, runs.spread(where(grad > 0, grad / ties, grad)), 0);
}

Tensor segment_reduce_backward(const Tensor& grad, const Tensor& output, const Tensor& x, const std::string& how,
                               const OptionalTensor& lengths, const OptionalTensor& offsets, int64_t axis,
                               const std::optional<c10::Scalar>& initial) {
  const Segmenting s(x, how, lengths, offsets, axis, initial);
  expect(grad.sizes() == ref(s.shape) && output.sizes() == grad.sizes() && grad.dtype() == x.dtype());
  Tensor result = empty(x.sizes(), x.scalar_type());
  const auto expansion = [](Value grad, Value output, Value x, Value bounds, bool are_lengths, Op op, bool averages,
                            Number start) {
    const Segments runs(x, bounds, are_lengths);
    grad = averages ? runs.shaped(grad) / runs.lengths : runs.shaped(grad);
    const Value shares = segment_gradient(runs, grad, runs.shaped(output), op, start.as(grad.dtype()));
    return reshape(where(runs.is_in_a_run(), shares, 0), x.shape());
  };
  record("segment_reduce_backward", Kind::Sum, result, expansion, grad, output, x, s.bounds, s.are_lengths, s.op,
         s.averages, s.start);
  return result;
}

const Definitions kOps{
    {"repeat_interleave.Tensor", repeat_positions},
    {"_embedding_bag", embedding_bag},
    {"_embedding_bag_forward_only", embedding_bag},
    {"_embedding_bag_backward", bag_backward},
    {"_embedding_bag_dense_backward", dense_bag_backward},
    {"_embedding_bag_per_sample_weights_backward", bag_weights_backward},
    {"segment_reduce", segment_reduce},
    {"_segment_reduce_backward", segment_reduce_backward},
};

}  // namespace
}  // namespace sinter::aten
