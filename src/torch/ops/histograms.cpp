// Counting elements into bins. A range that follows from the data costs a read.
#include <ATen/ops/linspace.h>

#include <cmath>

#include "torch/define.h"
#include "torch/ops/ordering.h"
#include "torch/ops/shapes.h"

namespace sinter::aten {
namespace {

using OptionalTensor = std::optional<Tensor>;
using Range = std::optional<std::vector<double>>;

// The weight, or else the number, of the elements in each of `count` bins. Bin `count` takes those that are left out.
Value tally(Value bins, int64_t count, std::optional<Value> weights) {
  const Value each = weights ? widen(flatten(*weights)) : filled({bins.numel()}, 1, counting_type(bins.numel()));
  return slice(scatter(filled({count + 1}, 0, each.dtype()), {at_index(flatten(bins))}, each, Op::Add), 0, 0, count);
}

std::pair<c10::Scalar, c10::Scalar> read_extremes(const Tensor& x) {
  const auto [least, greatest] = x.aminmax();
  return {least.item(), greatest.item()};
}

Tensor bincount(const Tensor& x, const OptionalTensor& weights, int64_t least_length) {
  expect(x.dim() == 1 && at::isIntegralType(x.scalar_type(), false) && least_length >= 0);
  expect(!present(weights) || (weights->sizes() == x.sizes() && !weights->is_complex()));
  if (x.numel() == 0) return empty({least_length}, at::kLong).zero_();
  const auto [least, greatest] = read_extremes(x);
  expect(least.toLong() >= 0 && greatest.toLong() < INT64_MAX - 1);
  const ScalarType type = !present(weights)                      ? at::kLong
                          : weights->scalar_type() == at::kFloat ? at::kFloat
                                                                 : at::kDouble;
  Tensor result = empty({std::max(greatest.toLong() + 1, least_length)}, type);
  const auto expansion = [](Value x, int64_t count, std::optional<Value> weights, DType type) {
    return tally(cast(x, counting_type(count)), count, weights ? std::optional(cast(*weights, type)) : weights);
  };
  record("bincount", Kind::Sum, result, expansion, x, result.numel(), weights, dtype_of(type));
  return result;
}

// A range of no width grows by `margin` on each side.
std::pair<double, double> widened_range(double low, double high, double margin) {
  expect(std::isfinite(low) && std::isfinite(high) && low <= high);
  return low == high ? std::pair(low - margin, high + margin) : std::pair(low, high);
}

// Only CUDA accepts integers. It truncates the bounds, computes bin indices in int64, and counts in the input's dtype.
Tensor compute_integer_histc(const Tensor& x, int64_t count, int64_t low, int64_t high) {
  if (low == high && x.numel() > 0) {
    const auto [least, greatest] = read_extremes(x);
    low = least.toLong();
    high = greatest.toLong();
  }
  if (low == high) {
    low -= low > INT64_MIN ? 1 : 0;
    high += high < INT64_MAX ? 1 : 0;
  }
  TORCH_CHECK(low < high, "torch.histc: max must be larger than min");
  Tensor result = empty({count}, x.scalar_type());
  const auto expansion = [](Value input, int64_t count, Number first, Number last) {
    const Value x = cast(input, DType::I64);
    const Value low = first.as(DType::I64);
    const Value high = last.as(DType::I64);
    const Value bins = extent(count, DType::I32);
    const Value bin = minimum(cast((x - low) * extent(count, DType::I64) / (high - low), DType::I32), bins - 1);
    return tally(where((x >= low) & (x <= high), bin, bins), count, {});
  };
  record("histc", Kind::Sum, result, expansion, x, count, c10::Scalar(low), c10::Scalar(high));
  return result;
}

Tensor histc(const Tensor& x, int64_t count, c10::Scalar low, c10::Scalar high) {
  expect(count > 0 && count < INT32_MAX && !low.isComplex() && !high.isComplex());
  if (at::isIntegralType(x.scalar_type(), false)) return compute_integer_histc(x, count, low.toLong(), high.toLong());
  expect(x.is_floating_point());
  if (low.toDouble() == high.toDouble() && x.numel() > 0) std::tie(low, high) = read_extremes(x);
  const auto [first, last] = widened_range(low.toDouble(), high.toDouble(), 1);
  Tensor result = empty({count}, x.scalar_type());
  const auto expansion = [](Value x, int64_t count, Number first, Number last) {
    const Value low = first.as(x.dtype());
    const Value high = last.as(x.dtype());
    const Value bins = extent(count, DType::I32);
    const Value bin = minimum(cast((x - low) * extent(count, x.dtype()) / (high - low), DType::I32), bins - 1);
    return tally(where((x >= low) & (x <= high), bin, bins), count, {});
  };
  record("histc", Kind::Sum, result, expansion, x, count, first, last);
  return result;
}

// The points lie along the last dimension of x. Only the last bin holds its right edge.
Tensor histogram_of_points(const Tensor& x, const std::vector<Tensor>& edges, const OptionalTensor& weights,
                           bool density) {
  expect(x.is_floating_point() && x.dim() >= 2 && x.size(-1) == std::ssize(edges) && !edges.empty());
  expect(!present(weights) || (weights->dtype() == x.dtype() && weights->sizes() == x.sizes().slice(0, x.dim() - 1)));
  Dims shape;
  for (const Tensor& own : edges) {
    expect(own.dim() == 1 && own.numel() > 1 && own.dtype() == x.dtype());
    shape.push_back(own.numel() - 1);
  }
  Tensor result = empty(ref(shape), x.scalar_type());
  const auto expansion = [](Value x, const std::vector<Value>& edges, std::optional<Value> weights, bool density,
                            const Dims& shape) {
    const DType type = counting_type(product(shape));
    const Value points = widen(as_rows(x, x.rank() - 1));
    Value bin = constant(0, type);
    Value inside = constant(1, DType::Bool);
    Value volume = points.literal(1);
    for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
      const Value own = widen(edges[dim]);
      const Value coordinate = unsqueeze(select(points, 1, dim), 0);
      const Value inner_edges = unsqueeze(slice(own, 0, 1, shape[dim] - 1), 0);
      bin = bin * extent(shape[dim], type) + cast(count_below(inner_edges, coordinate, true), type);
      inside = inside & (coordinate >= select(own, 0, 0)) & (coordinate <= select(own, 0, shape[dim]));
      volume = volume * placed(slice(own, 0, 1, shape[dim]) - slice(own, 0, 0, shape[dim]), dim, std::ssize(shape));
    }
    const Value flat = tally(where(inside, bin, extent(product(shape), type)), product(shape), weights);
    const Value totals = reshape(cast(flat, points.dtype()), shape);
    return density ? totals / sum(totals, range(0, totals.rank())) / volume : totals;
  };
  record("histogram", Kind::Sum, result, expansion, x, edges, weights, density, shape);
  return result;
}

std::vector<Tensor> even_edges(const Tensor& x, const std::vector<int64_t>& counts, const Range& range) {
  expect(x.is_floating_point() && x.dim() >= 2 && x.size(-1) == std::ssize(counts));
  expect(!range || range->size() == 2 * counts.size());
  std::vector<Tensor> edges;
  for (size_t dim = 0; dim < counts.size(); ++dim) {
    expect(counts[dim] > 0);
    std::pair<c10::Scalar, c10::Scalar> ends{0, 1};
    if (range) ends = {(*range)[2 * dim], (*range)[2 * dim + 1]};
    if (!range && x.numel() > 0) ends = read_extremes(x.select(-1, static_cast<int64_t>(dim)));
    const auto [low, high] = widened_range(ends.first.toDouble(), ends.second.toDouble(), 0.5);
    edges.push_back(at::linspace(low, high, counts[dim] + 1, x.options()));
  }
  return edges;
}

Tensor even_histogram_of_points(const Tensor& x, const std::vector<int64_t>& counts, const Range& range,
                                const OptionalTensor& weights, bool density) {
  return histogram_of_points(x, even_edges(x, counts, range), weights, density);
}

std::tuple<Tensor, Tensor> histogram(const Tensor& x, const Tensor& edges, const OptionalTensor& weights,
                                     bool density) {
  expect(!present(weights) || weights->numel() == x.numel());
  const Tensor flat_weights = present(weights) ? weights->flatten() : Tensor();
  return {histogram_of_points(x.reshape({x.numel(), 1}), {edges}, flat_weights, density), edges.clone()};
}

std::tuple<Tensor, Tensor> even_histogram(const Tensor& x, int64_t count, const Range& range,
                                          const OptionalTensor& weights, bool density) {
  return histogram(x, even_edges(x.reshape({x.numel(), 1}), {count}, range)[0], weights, density);
}

const Definitions kOps{
    {"bincount", bincount},
    {"histc", histc},
    {"histogram.bins_tensor", histogram},
    {"histogram.bin_ct", even_histogram},
    {"_histogramdd_bin_edges", even_edges},
    {"_histogramdd_from_bin_cts", even_histogram_of_points},
    {"_histogramdd_from_bin_tensors", histogram_of_points},
};

}  // namespace
}  // namespace sinter::aten
