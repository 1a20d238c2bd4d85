// Pooling over windows that are not evenly spaced, which is adaptive and fractional pooling, and unpooling.
#include <algorithm>

#include "torch/define.h"
#include "torch/ops/formulas.h"
#include "torch/ops/ordering.h"
#include "torch/ops/pooling.h"
#include "torch/ops/shapes.h"

namespace sinter::aten {
namespace {

using Pair = std::tuple<Tensor, Tensor>;

// Adaptive pooling along one dimension. Output i averages the inputs from floor(i * in / out) up to
// ceil((i + 1) * in / out), and the same formula with the sizes swapped gives the outputs that cover an input.
struct Bins {
  Bins(int64_t from, int64_t to) : longest(ceil_div(from, to) + 1) {
    const Value i = iota({to}, 0, DType::I32);
    begin = i * extent(from, DType::I32) / extent(to, DType::I32);
    end = ((i + 1) * extent(from, DType::I32) + extent(to - 1, DType::I32)) / extent(to, DType::I32);
  }

  // x's last dimension summed over each bin.
  Value sum_over(Value x) const {
    const int64_t last = x.rank() - 1;
    const Value index = begin + iota({longest, 1}, 0, DType::I32);
    Coordinates from = identity(last);
    from.push_back(at_index(index));
    const Value taken = gather(x, join(pick(x.shape(), range(0, last)), index.shape()), from);
    return select(sum(where(index < end, taken, 0), {last}), last, 0);
  }

  int64_t longest;
  Value begin, end;
};

Tensor average_adaptively(const Tensor& x, const Tensor& result, int64_t rank, bool is_backward) {
  for (int64_t dim = -rank; dim < 0; ++dim)
    expect(x.size(dim) > 0 && result.size(dim) > 0 && (x.size(dim) + 1) * (result.size(dim) + 1) < INT32_MAX);
  const auto expansion = [](Value x, const Dims& space, bool is_backward) {
    x = widen(x);
    for (int64_t i = 0; i < std::ssize(space); ++i) {
      const int64_t last = x.rank() - 1;
      const int64_t dim = x.rank() - std::ssize(space) + i;
      const Bins bins(x.size(dim), space[i]);
      const Bins averaged = is_backward ? Bins(space[i], x.size(dim)) : bins;
      const Value count = cast(averaged.end - averaged.begin, x.dtype());
      x = transpose(x, dim, last);
      x = transpose(is_backward ? bins.sum_over(x / count) : bins.sum_over(x) / count, dim, last);
    }
    return x;
  };
  record("adaptive_avg_pool", Kind::Sum, {result}, expansion, x, space_of(result, rank), is_backward);
  return result;
}

template <int kRank>
Tensor adaptive_avg_pool(const Tensor& x, const Sizes& space) {
  expect(space_of(x, kRank).size() == space.size() && std::ranges::min(space) > 0);
  return average_adaptively(x, empty_as(x, kRank, ref(pooled_sizes(x, dims_of(space))), x.scalar_type()), kRank, false);
}

template <int kRank>
Tensor adaptive_avg_pool_backward(const Tensor& gradient, const Tensor& x) {
  expect(gradient.dim() == x.dim());
  return average_adaptively(gradient, gradient_for(x, gradient, space_of(gradient, kRank)), kRank, true);
}

// ---- Maxima. Here a tensor is [plane, space...].

// The last `rank` dimensions as one, and the others as another.
Value as_planes(Value x, int64_t rank) {
  const int64_t first = x.rank() - rank;
  return reshape(x, {product(pick(x.shape(), range(0, first))), product(pick(x.shape(), range(first, x.rank())))});
}

// Where the windows begin and end along one dimension, as [plane or 1, window].
struct Span {
  Value begin, end;
  int64_t longest;
};

std::vector<Value> greatest_in(Value x, const std::vector<Span>& spans, const Dims& result) {
  const auto rank = std::ssize(spans);
  const Value planes = as_planes(x, rank);
  // These are [taps..., plane, windows...].
  Value place = constant(0, DType::I32);
  Value inside = constant(1, DType::Bool);
  for (int64_t i = 0; i < rank; ++i) {
    Dims shape(1 + 2 * rank, 1);
    shape[rank] = spans[i].begin.size(0);
    shape[1 + rank + i] = spans[i].begin.size(1);
    const Value at = reshape(spans[i].begin, shape) + placed(positions(spans[i].longest), i, 1 + 2 * rank);
    inside = inside & (at < reshape(spans[i].end, shape));
    place = place * extent(x.size(x.rank() - rank + i), DType::I32) + at;
  }
  Dims shape = place.shape();
  shape[rank] = planes.size(0);
  const auto candidates = [&] { return widen(gather(planes, shape, {along(rank), at_index(place)})); };
  const Value greatest = reduce(Op::Max, where(inside, candidates(), -kInfinity), range(0, rank));
  const Value winner = reduce(Op::Min, claim(candidates(), greatest, place, inside), range(0, rank));
  return {reshape(greatest, result), reshape(place_of_claim(winner), result)};
}

std::array<Tensor, 2> empty_maxima(const Tensor& x, int64_t rank, const Sizes& space, bool keeps_format) {
  const Dims image = space_of(x, rank);
  expect(std::ssize(space) == rank && std::ranges::min(space) > 0 && product(image) > 0 && product(image) < INT32_MAX);
  for (int64_t i = 0; i < rank; ++i) expect((image[i] + 1) * (space[i] + 1) < INT32_MAX);
  const Dims sizes = pooled_sizes(x, dims_of(space));
  const auto make = [&](ScalarType type) {
    return keeps_format ? empty_as(x, rank, ref(sizes), type) : empty(ref(sizes), type);
  };
  return {make(x.scalar_type()), make(at::kLong)};
}

template <int kRank>
Pair adaptive_max_pool(const Tensor& x, const Sizes& space) {
  const std::array results = empty_maxima(x, kRank, space, true);
  const auto expansion = [](Value x, const Dims& shape) {
    std::vector<Span> spans;
    for (int64_t dim = x.rank() - kRank; dim < x.rank(); ++dim) {
      const Bins bins(x.size(dim), shape[dim]);
      spans.push_back({unsqueeze(bins.begin, 0), unsqueeze(bins.end, 0), bins.longest});
    }
    return greatest_in(x, spans, shape);
  };
  record("adaptive_max_pool", Kind::Exact, results, expansion, x, results[0].sizes());
  return std::tuple_cat(results);
}

template <int kRank>
Pair fractional_max_pool(const Tensor& x, const Sizes& taps, const Sizes& space, const Tensor& samples) {
  const std::array results = empty_maxima(x, kRank, space, false);
  const int64_t batch = x.dim() == kRank + 2 ? x.size(0) : 1;
  expect(taps.size() == kRank && samples.dtype() == x.dtype() && samples.dim() == 3);
  expect(samples.size(0) >= batch && samples.size(1) == x.size(-kRank - 1) && samples.size(2) == kRank);
  for (int i = 0; i < kRank; ++i) expect(taps[i] > 0 && space[i] + taps[i] - (kRank == 2 ? 1 : 0) <= x.size(i - kRank));
  const auto expansion = [](Value x, Value samples, const Dims& taps, const Dims& shape) {
    std::vector<Span> spans;
    for (int64_t i = 0; i < kRank; ++i) {
      const int64_t dim = x.rank() - kRank + i;
      const int64_t room = x.size(dim) - taps[i];
      // In two dimensions the width's sample comes first.
      const Value sample = slice(as_rows(samples, 2), 1, kRank == 2 ? 1 - i : i, 1);
      const Value stride = extent(room, x.dtype()) / extent(shape[dim] - 1, x.dtype());
      const Value window = positions(shape[dim]);
      const Value spread =
          cast((cast(window, x.dtype()) + sample) * stride, DType::I32) - cast(sample * stride, DType::I32);
      const Value begin = where(window == extent(shape[dim] - 1, DType::I32), extent(room, DType::I32), spread);
      spans.push_back({begin, begin + extent(taps[i], DType::I32), taps[i]});
    }
    return greatest_in(x, spans, shape);
  };
  record("fractional_max_pool", Kind::Exact, results, expansion, x, samples.narrow(0, 0, batch), taps,
         results[0].sizes());
  return std::tuple_cat(results);
}

// Sends each element of x to its index in its plane of `result`, among zeros.
Tensor send_back(const char* name, const Tensor& result, const Tensor& x, const Tensor& indices, int64_t rank, Op op) {
  expect(indices.sizes() == x.sizes() && indices.scalar_type() == at::kLong);
  check_indices(name, indices, 0, product(space_of(result, rank)), Error::Kind::Runtime);
  const auto expansion = [](Value x, Value indices, const Dims& shape, int64_t rank, Op op) {
    const Value zeros = as_planes(filled(shape, 0, widened(x.dtype())), rank);
    const Value places = cast(as_planes(indices, rank), counting_type(zeros.size(1)));
    return reshape(scatter(zeros, {along(0), at_index(places)}, widen(as_planes(x, rank)), op), shape);
  };
  record(name, Kind::Sum, result, expansion, x, indices, result.sizes(), rank, op);
  return result;
}

template <int kRank>
Tensor maxima_backward(const Tensor& gradient, const Tensor& x, const Tensor& indices) {
  const Tensor result = gradient_for(x, gradient, space_of(gradient, kRank));
  return send_back("max_pool_backward", result, gradient, indices, kRank, Op::Add);
}

template <int kRank>
Tensor fractional_backward(const Tensor& gradient, const Tensor& x, const Sizes& /*taps*/, const Sizes& space,
                           const Tensor& indices) {
  expect(space_of(gradient, kRank) == dims_of(space));
  return maxima_backward<kRank>(gradient, x, indices);
}

template <int kRank>
Tensor unpool(const Tensor& x, const Tensor& indices, const Sizes& space) {
  expect(product(space_of(x, kRank)) > 0 && space.size() == kRank && std::ranges::min(space) > 0);
  const Tensor result = empty_as(x, kRank, ref(pooled_sizes(x, dims_of(space))), x.scalar_type());
  return send_back("max_unpool", result, x, indices, kRank, Op::Copy);
}

Tensor unpool_volume(const Tensor& x, const Tensor& indices, const Sizes& space, const Sizes& stride,
                     const Sizes& padding) {
  expect(stride.size() == 3 && padding.size() == 3 && std::ranges::min(stride) > 0);
  return unpool<3>(x, indices, space);
}

const Definitions kOps{
    {"_adaptive_avg_pool2d", adaptive_avg_pool<2>},
    {"_adaptive_avg_pool3d", adaptive_avg_pool<3>},
    {"_adaptive_avg_pool2d_backward", adaptive_avg_pool_backward<2>},
    {"_adaptive_avg_pool3d_backward", adaptive_avg_pool_backward<3>},
    {"adaptive_max_pool2d", adaptive_max_pool<2>},
    {"adaptive_max_pool3d", adaptive_max_pool<3>},
    {"adaptive_max_pool2d_backward", maxima_backward<2>},
    {"adaptive_max_pool3d_backward", maxima_backward<3>},
    {"fractional_max_pool2d", fractional_max_pool<2>},
    {"fractional_max_pool3d", fractional_max_pool<3>},
    {"fractional_max_pool2d_backward", fractional_backward<2>},
    {"fractional_max_pool3d_backward", fractional_backward<3>},
    {"max_unpool2d", unpool<2>},
    {"max_unpool3d", unpool_volume},
};

}  // namespace
}  // namespace sinter::aten
