// Along one dimension, with inputs d, weights g and results y:
//
//   m = (d0 - d2, d1 + d2, d1 - d2, d1 - d3) * (g0, (g0 + g1 + g2) / 2, (g1 - g0 - g2) / 2, g2)
//   y = (m0 + m1 + m2, m1 - m2 - m3)
#include "torch/ops/winograd.h"

#include <algorithm>

namespace sinter::aten::winograd {
namespace {

// With fewer channels, the transforms cost what the products save.
constexpr int64_t kLeastChannels = 48;
// The elements in the transforms of as many images as are taken at a time, so that they stay in the last-level cache.
constexpr int64_t kMostElements = int64_t{3} << 20;

Dims tiles_of(const Dims& size) { return {ceil_div(size[0], 2), ceil_div(size[1], 2)}; }
int64_t elements_of_image(const Window& window, int64_t channels) {
  return 16 * channels *
         product(tiles_of(
             {std::max(window.image[0], window.positions[0]), std::max(window.image[1], window.positions[1])}));
}

// The coordinate along the dimension that lies `back` places from the end.
Value coordinate(int64_t size, int64_t back) { return iota(join({size}, Dims(back - 1, 1)), 0, DType::I32); }
Value sign(Value is_negative, DType dtype) { return where(is_negative, constant(-1, dtype), 1); }
// What product p + a counts for in result p.
Value result_factor(Value p, Value a, DType dtype) { return sign((p == 1) & (a > 0), dtype); }

// [batch, tiles..., 4, 4, channel] as [16, tile, channel].
Value by_product(Value x) {
  const int64_t channels = x.size(5);
  return transpose(reshape(arrange(x, range(0, 6)), {x.numel() / 16 / channels, 16, channels}), 0, 1);
}

Value transform_image(Value x, const Dims& padding, const Dims& tiles) {
  const Value patches = Window{{4, 4}, {2, 2}, padding, {1, 1}, {x.size(1), x.size(2)}, tiles}.unfold(x);
  const Value i = coordinate(4, 3);
  const Value j = coordinate(4, 2);
  const auto term = [&](bool is_second_y, bool is_second_x) {
    const auto place = [](Value i, bool is_second) { return at_index(is_second ? maximum(i, 2) : minimum(i, 1)); };
    return gather(patches, patches.shape(),
                  {along(0), along(1), along(2), place(i, is_second_y), place(j, is_second_x), along(5)});
  };
  const auto row = [&](bool is_second) {
    return fma(sign(j != 1, x.dtype()), term(is_second, true), term(is_second, false));
  };
  return by_product(fma(sign(i != 1, x.dtype()), row(true), row(false)));
}

// The transpose of `assemble`.
Value transform_gradient(Value gradient) {
  const Dims size{gradient.size(1), gradient.size(2)};
  const Value tiles = Window{{2, 2}, {2, 2}, {0, 0}, {1, 1}, size, tiles_of(size)}.unfold(gradient);
  const auto factor = [&](int64_t back) {
    const Value p = coordinate(2, back);
    const Value a = coordinate(4, back + 2) - p;
    return where((a >= 0) & (a < 3), result_factor(p, a, gradient.dtype()), 0);
  };
  const Value terms = unsqueeze(unsqueeze(tiles, 3), 3) * (factor(3) * factor(2));
  return by_product(
      reshape(reduce_taps(Op::Add, terms, {5, 6}), join(pick(terms.shape(), range(0, 5)), {tiles.size(5)})));
}

// [16, 9]: what each tap counts for in each product.
Value weight_factors(bool flipped, DType dtype) {
  const auto factor = [&](int64_t back) {
    const Value i = coordinate(4, back + 2);
    const Value a = flipped ? 2 - coordinate(3, back) : coordinate(3, back);
    const Value half = sign((i == 2) & (a != 1), dtype) * 0.5;
    return where((i == 0) | (i == 3), cast(i * 2 == a * 3, dtype), half);
  };
  return reshape(arrange(factor(2) * factor(1), range(0, 4)), {16, 9});
}

// [16, output channel, input channel]
Value transform_weight(Value weight, bool flipped) {
  const Value by_tap = transpose(reshape(weight, {weight.size(0) * weight.size(1), 9}), 0, 1);
  return reshape(contract(weight_factors(flipped, weight.dtype()), by_tap), {16, weight.size(0), weight.size(1)});
}

// [16, tile, channel] to an image of this size.
Value assemble(Value products, int64_t batch, const Dims& size) {
  const Dims tiles = tiles_of(size);
  const int64_t channels = products.size(2);
  const Value terms = gather(
      reshape(products, {4, 4, batch, tiles[0], tiles[1], channels}), {3, 3, batch, tiles[0], 2, tiles[1], 2, channels},
      {{0, {{0, 1}, {4, 1}}, {}}, {0, {{1, 1}, {6, 1}}, {}}, along(2), along(3), along(5), along(7)});
  const DType dtype = products.dtype();
  const Value factors = result_factor(coordinate(2, 4), coordinate(3, 8), dtype) *
                        result_factor(coordinate(2, 2), coordinate(3, 7), dtype);
  Value total = reduce_taps(Op::Add, terms * factors, {0, 1});
  // As in Window::fold.
  if (4 * product(tiles) != product(size)) total = arrange(total, range(0, total.rank()));
  return slice(slice(reshape(total, {batch, 2 * tiles[0], 2 * tiles[1], channels}), 1, 0, size[0]), 2, 0, size[1]);
}

// Calls visit(start, count) for each run of images that is taken at a time.
template <class Visit>
void for_each_part(const Window& window, int64_t batch, int64_t channels, Visit visit) {
  const int64_t most = std::max<int64_t>(1, kMostElements / elements_of_image(window, channels));
  const int64_t each = ceil_div(batch, ceil_div(batch, most));
  for (int64_t start = 0; start < batch; start += each) visit(start, std::min(each, batch - start));
}

// `matrices` are [16, channel of x, channel of the result].
Value convolve(const Window& window, Value x, Value matrices, const Dims& padding, const Dims& size) {
  const Dims shape = join(join({x.size(0)}, size), {matrices.size(2)});
  Value result = unwritten(shape, x.dtype());
  for_each_part(window, x.size(0), x.size(3) + matrices.size(2), [&](int64_t start, int64_t count) {
    const Value tiles = transform_image(slice(x, 0, start, count), padding, tiles_of(size));
    const Value part = assemble(contract(tiles, matrices, 1), count, size);
    result = count == x.size(0) ? part : scatter(result, {along(0, 1, start), along(1), along(2), along(3)}, part);
  });
  return result;
}

}  // namespace

bool suits(const Window& window, int64_t batch, int64_t outputs, int64_t inputs) {
  // Beside a matrix unit, the transforms would take longer than the products.
  if (!multiplies_in_place() || window.taps != Dims{3, 3} || product(join(window.stride, window.dilation)) != 1)
    return false;
  // Transforming the weights pays only if enough tiles share them.
  return std::min(inputs, outputs) >= kLeastChannels &&
         batch * product(window.positions) >= std::max(inputs, outputs) &&
         elements_of_image(window, inputs + outputs) <= 4 * kMostElements;
}

Value forward(const Window& window, Value x, Value weight) {
  return convolve(window, x, transpose(transform_weight(weight, false), 1, 2), window.padding, window.positions);
}

Value input_gradient(const Window& window, Value gradient, Value weight) {
  const Dims padding{2 - window.padding[0], 2 - window.padding[1]};
  return convolve(window, gradient, transform_weight(weight, true), padding, window.image);
}

Value weight_gradient(const Window& window, Value x, Value gradient) {
  const int64_t outputs = gradient.size(3);
  const int64_t inputs = x.size(3);
  std::optional<Value> total;
  for_each_part(window, x.size(0), inputs + outputs, [&](int64_t start, int64_t count) {
    const Value tiles = transform_image(slice(x, 0, start, count), window.padding, tiles_of(window.positions));
    const Value part = contract(transpose(transform_gradient(slice(gradient, 0, start, count)), 1, 2), tiles, 1);
    total = arrange(total ? *total + part : part, {0, 1, 2});
  });
  const Value by_pair = transpose(reshape(total.value(), {16, outputs * inputs}), 0, 1);
  return reshape(contract(by_pair, weight_factors(false, x.dtype())), {outputs, inputs, 3, 3});
}

}  // namespace sinter::aten::winograd
