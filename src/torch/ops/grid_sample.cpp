// Sampling images and volumes at the points of a grid.
#include <array>

#include "torch/define.h"
#include "torch/ops/formulas.h"
#include "torch/ops/shapes.h"

namespace sinter::aten {
namespace {

// In PyTorch's order.
enum class Filter : uint8_t { Linear, Nearest, Cubic };
enum class Outside : uint8_t { Zeros, Border, Reflection };

struct Sampler {
  Filter filter;
  Outside outside;
  bool aligns_corners;

  int64_t taps() const { return filter == Filter::Nearest ? 1 : filter == Filter::Linear ? 2 : 4; }
};

// A function of a grid's coordinate, and its derivative.
struct Sloped {
  Value value, slope;
};

Sloped brought_inside(Sloped x, Value size, const Sampler& sampler) {
  if (sampler.outside == Outside::Zeros) return x;
  if (sampler.outside == Outside::Reflection) {
    const Value span = sampler.aligns_corners ? size - 1 : size;
    const double low = sampler.aligns_corners ? 0 : -0.5;
    const Value distance = abs(x.value - low);
    const Value phase = where(span == 0, 0, distance - floor(distance / (2 * span)) * (2 * span));
    const Value turns = phase > span;
    x = {where(turns, 2 * span - phase, phase) + low, where(turns == (x.value < low), x.slope, -x.slope)};
  }
  return {where(x.value > 0, minimum(x.value, size - 1), 0), where((x.value > 0) & (x.value < size - 1), x.slope, 0)};
}

// The weight of a tap at this signed distance before the point.
Sloped weight_at(Value distance, Value is_before, Filter filter) {
  if (filter == Filter::Nearest) return {distance.literal(1), distance.literal(0)};
  const Value x = abs(distance);
  const Value side = where(is_before, x.literal(1), -1);
  if (filter == Filter::Linear) return {1 - x, -side};
  return {where(x < 1, polynomial(x, std::array{1.25, -2.25, 0., 1.}), polynomial(x, std::array{-0.75, 3.75, -6., 3.})),
          side * where(x < 1, polynomial(x, std::array{3.75, -4.5, 0.}), polynomial(x, std::array{-2.25, 7.5, -6.}))};
}

// The taps around each point, as [tap, batch, 1, point].
struct Taps {
  Taps(const Dims& image, Value grid, const Sampler& sampler) {
    const int64_t rank = std::ssize(image) - 2;
    const Dims points{image[0], 1, product(pick(grid.shape(), range(1, 1 + rank))), rank};
    grid = reshape(widen(grid), points);
    const Dims taps(rank, sampler.taps());
    const DType type = counting_type(product(pick(image, range(2, 2 + rank))));
    Value tap = iota({product(taps), 1, 1, 1}, 0, DType::I32);
    Value stride = constant(1, type);
    place = constant(0, type);
    weight = grid.literal(1);
    inside = constant(1, DType::Bool);
    // The grid names the last dimension first.
    for (int64_t i = 0; i < rank; ++i, tap = tap >> sampler.taps() / 2) {
      const int64_t length = image[1 + rank - i];
      const Value size = extent(length, grid.dtype());
      const Value half = (sampler.aligns_corners ? size - 1 : size) * 0.5;
      Sloped x{(select(grid, 3, i) + 1) * half - (sampler.aligns_corners ? 0 : 0.5), half};
      const bool is_cubic = sampler.filter == Filter::Cubic;
      if (!is_cubic) x = brought_inside(x, size, sampler);
      const Value offset = cast(tap & (sampler.taps() - 1), grid.dtype()) - (is_cubic ? 1 : 0);
      const Value whole = map(sampler.filter == Filter::Nearest ? Op::Round : Op::Floor, x.value);
      const Sloped own = weight_at(x.value - whole - offset, offset <= 0, sampler.filter);
      Value at = whole + offset;
      if (is_cubic) at = brought_inside({at, half}, size, sampler).value;
      inside = inside & (at >= 0) & (at < size);
      place = place + cast(where(inside, at, 0), type) * stride;
      stride = stride * extent(length, type);
      for (Value& slope : slopes) slope = slope * own.value;
      slopes.push_back(weight * own.slope * x.slope);
      weight = weight * own.value;
    }
    shape = {product(taps), image[0], image[1], points[2]};
  }

  Dims flat(Value x) const { return {shape[1], shape[2], product(pick(x.shape(), range(2, x.rank())))}; }
  Value read(Value x) const {
    return where(inside, widen(gather(reshape(x, flat(x)), shape, {along(1), along(2), at_index(place)})), 0);
  }

  Dims shape;  // with the channels
  Value place, inside, weight;
  std::vector<Value> slopes;  // of the weight, by each of the grid's coordinates
};

template <int kRank>
Dims sampled_sizes(const Tensor& x, const Tensor& grid, int64_t filter, int64_t outside) {
  expect(x.dim() == kRank + 2 && grid.dim() == x.dim() && grid.size(0) == x.size(0) && grid.size(-1) == kRank);
  expect(x.is_floating_point() && grid.dtype() == x.dtype() && product(dims_of(x.sizes().slice(2))) > 0);
  expect(filter >= 0 && filter <= 2 && outside >= 0 && outside <= 2);
  return join(dims_of(x.sizes().slice(0, 2)), dims_of(grid.sizes().slice(1, kRank)));
}

template <int kRank>
Tensor grid_sample(const Tensor& x, const Tensor& grid, int64_t filter, int64_t outside, bool aligns_corners) {
  Tensor result = empty(ref(sampled_sizes<kRank>(x, grid, filter, outside)), x.scalar_type());
  const auto expansion = [](Value x, Value grid, const Dims& shape, auto... sampler) {
    const Taps taps(x.shape(), grid, {sampler...});
    return reshape(reduce_taps(Op::Add, taps.read(x) * taps.weight, {0}), shape);
  };
  record("grid_sample", Kind::Sum, result, expansion, x, grid, result.sizes(), Filter(filter), Outside(outside),
         aligns_corners);
  return result;
}

template <int kRank>
std::tuple<Tensor, Tensor> grid_sample_backward(const Tensor& grad, const Tensor& x, const Tensor& grid, int64_t filter,
                                                int64_t outside, bool aligns_corners, std::array<bool, 2> wanted) {
  expect(grad.sizes() == ref(sampled_sizes<kRank>(x, grid, filter, outside)) && grad.dtype() == x.dtype());
  const std::array results{empty_if(wanted[0], x.sizes(), x.scalar_type()), empty(grid.sizes(), x.scalar_type())};
  const auto expansion = [](Value grad, Value x, Value grid, auto... sampler) {
    const Taps taps(x.shape(), grid, {sampler...});
    grad = reshape(widen(grad), taps.flat(grad));
    // A point's taps go in turn, each with its channels side by side.
    const auto by_point = [&](Value y) { return permute(broadcast(y, taps.shape), {1, 3, 0, 2}); };
    const Value shares = by_point(where(taps.inside, arrange(grad, {0, 2, 1}) * taps.weight, 0));
    const Value zeros = arrange(filled(taps.flat(x), 0, grad.dtype()), {0, 2, 1});
    const Value of_x = scatter(zeros, {along(0), along(3), at_index(by_point(taps.place))}, shares, Op::Add);
    const Value of_weight = sum(taps.read(x) * grad, {2});
    std::vector<Value> of_grid = taps.slopes;
    for (Value& slope : of_grid) slope = unsqueeze(reduce_taps(Op::Add, of_weight * slope, {0}), 4);
    return std::vector{reshape(of_x, x.shape()), reshape(concat(of_grid, 4), grid.shape())};
  };
  record("grid_sample_backward", Kind::Sum, results, expansion, grad, x, grid, Filter(filter), Outside(outside),
         aligns_corners);
  return std::tuple_cat(results);
}

const Definitions kOps{
    {"grid_sampler_2d", grid_sample<2>},
    {"grid_sampler_3d", grid_sample<3>},
    {"grid_sampler_2d_backward", grid_sample_backward<2>},
    {"grid_sampler_3d_backward", grid_sample_backward<3>},
};

}  // namespace
}  // namespace sinter::aten
