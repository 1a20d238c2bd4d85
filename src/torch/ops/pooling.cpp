// Max and average pooling in two and three dimensions, and im2col and col2im, which are windows and nothing more.
#include <tuple>

#include "torch/define.h"
#include "torch/ops/formulas.h"
#include "torch/ops/pooling.h"
#include "torch/ops/window.h"
#include "torch/record.h"

namespace sinter::aten {
namespace {

// The batch dimension is optional.
Value image_of(Value x, const Window& window) {
  return to_channels_last(x.rank() == window.rank() + 1 ? unsqueeze(x, 0) : x);
}
Value tensor_of(Value image, int64_t rank) {
  const Value x = from_channels_last(image);
  return x.rank() == rank ? x : select(x, 0, 0);
}

Value ones_over(const Dims& image, DType dtype) { return broadcast(constant(1, dtype), join(join({1}, image), {1})); }

// Each tap's place in its image, counted row by row.
Value places_of(const Window& window) {
  return window.unfold(reshape(iota({product(window.image)}, 0, DType::I32), join(join({1}, window.image), {1})));
}

Window pooling_window(const Tensor& x, int64_t rank, const Sizes& taps, const Sizes& stride, const Sizes& padding,
                      const Sizes& dilation, bool ceil_mode) {
  Window window{for_each_dim(taps, rank), for_each_dim(stride.empty() ? taps : stride, rank),
                for_each_dim(padding, rank), for_each_dim(dilation, rank)};
  window.slide_over(space_of(x, rank), ceil_mode);
  for (int64_t i = 0; i < rank; ++i) expect(window.padding[i] <= window.taps[i] / 2);
  expect(product(window.image) < INT32_MAX);
  return window;
}

template <int kRank>
std::tuple<Tensor, Tensor> max_pool(const Tensor& x, const Sizes& taps, const Sizes& stride, const Sizes& padding,
                                    const Sizes& dilation, bool ceil_mode) {
  const Window window = pooling_window(x, kRank, taps, stride, padding, dilation, ceil_mode);
  // A dilated window can miss a small image altogether, and then has no index.
  for (int i = 0; i < kRank; ++i) expect(window.padding[i] == 0 || window.image[i] >= window.dilation[i]);
  const Dims sizes = pooled_sizes(x, window.positions);
  const Tensor values = empty_as(x, kRank, ref(sizes), x.scalar_type());
  const Tensor indices = empty_as(x, kRank, ref(sizes), at::kLong);
  const auto expansion = [](Value x, const Dims& packed) {
    const Window window = Window::unpacked(packed);
    const Value inside = window.unfold(ones_over(window.image, DType::Bool));
    const auto patches = [&] { return window.unfold(widen(image_of(x, window))); };
    const Value greatest = window.reduce_taps(Op::Max, where(inside, patches(), -kInfinity));
    const Value winner =
        window.reduce_taps(Op::Min, claim(patches(), window.at_each_tap(greatest), places_of(window), inside));
    return std::vector{tensor_of(greatest, x.rank()), tensor_of(place_of_claim(winner), x.rank())};
  };
  record("max_pool", Kind::Exact, {values, indices}, expansion, x, window.packed());
  return {values, indices};
}

template <int kRank>
Tensor max_pool_backward(const Tensor& gradient, const Tensor& x, const Sizes& taps, const Sizes& stride,
                         const Sizes& padding, const Sizes& dilation, bool ceil_mode, const Tensor& indices) {
  const Window window = pooling_window(x, kRank, taps, stride, padding, dilation, ceil_mode);
  expect(indices.sizes() == gradient.sizes() && indices.scalar_type() == at::kLong);
  const Tensor result = gradient_for(x, gradient, window.positions);
  const auto expansion = [](Value gradient, Value indices, const Dims& packed) {
    const Window window = Window::unpacked(packed);
    const Value won = window.at_each_tap(image_of(cast(indices, DType::I32), window)) == places_of(window);
    return tensor_of(
        window.fold(where(won, window.at_each_tap(widen(with_adjacent_channels(image_of(gradient, window)))), 0)),
        gradient.rank());
  };
  record("max_pool_backward", Kind::Sum, {result}, expansion, gradient, indices, window.packed());
  return result;
}

// What the sum at each position is divided by. `divisor` is 0 if the caller gave none.
Value divisor_of(Window window, bool counts_padding, int64_t divisor, DType dtype) {
  if (divisor != 0) return extent(divisor, dtype);
  bool is_uniform = true;
  for (int64_t i = 0; i < window.rank(); ++i) {
    if (counts_padding) window.image[i] += 2 * std::exchange(window.padding[i], 0);
    const int64_t end = (window.positions[i] - 1) * window.stride[i] + window.taps[i];
    is_uniform = is_uniform && window.padding[i] == 0 && end <= window.image[i];
  }
  return is_uniform ? extent(product(window.taps), dtype)
                    : window.reduce_taps(Op::Add, window.unfold(ones_over(window.image, dtype)));
}

Window averaging_window(const Tensor& x, int64_t rank, const Sizes& taps, const Sizes& stride, const Sizes& padding,
                        bool ceil_mode, std::optional<int64_t> divisor) {
  const Window window = pooling_window(x, rank, taps, stride, padding, {1}, ceil_mode);
  expect(divisor != 0);
  for (int64_t i = 0; i < rank; ++i) expect(rank == 2 || window.image[i] >= window.taps[i]);
  return window;
}

template <int kRank>
Tensor avg_pool(const Tensor& x, const Sizes& taps, const Sizes& stride, const Sizes& padding, bool ceil_mode,
                bool counts_padding, std::optional<int64_t> divisor) {
  const Window window = averaging_window(x, kRank, taps, stride, padding, ceil_mode, divisor);
  const Tensor result = empty_as(x, kRank, ref(pooled_sizes(x, window.positions)), x.scalar_type());
  const auto expansion = [](Value x, const Dims& packed, bool counts_padding, int64_t divisor) {
    const Window window = Window::unpacked(packed);
    const Value total = window.reduce_taps(Op::Add, window.unfold(widen(image_of(x, window))));
    return tensor_of(total / divisor_of(window, counts_padding, divisor, total.dtype()), x.rank());
  };
  record("avg_pool", Kind::Sum, {result}, expansion, x, window.packed(), counts_padding, divisor.value_or(0));
  return result;
}

template <int kRank>
Tensor avg_pool_backward(const Tensor& gradient, const Tensor& x, const Sizes& taps, const Sizes& stride,
                         const Sizes& padding, bool ceil_mode, bool counts_padding, std::optional<int64_t> divisor) {
  const Window window = averaging_window(x, kRank, taps, stride, padding, ceil_mode, divisor);
  const Tensor result = gradient_for(x, gradient, window.positions);
  const auto expansion = [](Value gradient, const Dims& packed, bool counts_padding, int64_t divisor) {
    const Window window = Window::unpacked(packed);
    const Value dy = widen(image_of(gradient, window));
    const Value share = window.at_each_tap(dy / divisor_of(window, counts_padding, divisor, dy.dtype()));
    const Dims patches = join(join(join({dy.size(0)}, window.positions), window.taps), {dy.size(dy.rank() - 1)});
    return tensor_of(window.fold(broadcast(share, patches)), gradient.rank());
  };
  record("avg_pool_backward", Kind::Sum, {result}, expansion, gradient, window.packed(), counts_padding,
         divisor.value_or(0));
  return result;
}

Window column_window(const Dims& image, const Sizes& taps, const Sizes& dilation, const Sizes& padding,
                     const Sizes& stride) {
  expect(image.size() == 2 && taps.size() == 2 && dilation.size() == 2 && padding.size() == 2 && stride.size() == 2);
  Window window{dims_of(taps), dims_of(stride), dims_of(padding), dims_of(dilation)};
  window.slide_over(image);
  return window;
}

Tensor im2col(const Tensor& x, const Sizes& taps, const Sizes& dilation, const Sizes& padding, const Sizes& stride) {
  const Window window = column_window(space_of(x, 2), taps, dilation, padding, stride);
  const Dims sizes =
      join(dims_of(x.sizes().slice(0, x.dim() - 3)), {x.size(-3) * product(window.taps), product(window.positions)});
  const Tensor result = empty(ref(sizes), x.scalar_type());
  const auto expansion = [](Value x, const Dims& packed, const Dims& sizes) {
    const Window window = Window::unpacked(packed);
    return reshape(permute(window.unfold(image_of(x, window)), {0, 5, 3, 4, 1, 2}), sizes);
  };
  record("im2col", Kind::Exact, {result}, expansion, x, window.packed(), sizes);
  return result;
}

Tensor col2im(const Tensor& x, const Sizes& image, const Sizes& taps, const Sizes& dilation, const Sizes& padding,
              const Sizes& stride) {
  const Window window = column_window(dims_of(image), taps, dilation, padding, stride);
  expect(space_of(x, 1)[0] == product(window.positions) && x.size(-2) % product(window.taps) == 0);
  const Dims sizes =
      join(join(dims_of(x.sizes().slice(0, x.dim() - 2)), {x.size(-2) / product(window.taps)}), window.image);
  const Tensor result = empty(ref(sizes), x.scalar_type());
  const auto expansion = [](Value x, const Dims& packed) {
    const Window window = Window::unpacked(packed);
    const Dims outer{x.rank() == 3 ? x.size(0) : 1, x.size(x.rank() - 2) / product(window.taps)};
    const Value patches = reshape(widen(x), join(join(outer, window.taps), window.positions));
    return tensor_of(window.fold(permute(patches, {0, 4, 5, 2, 3, 1})), x.rank() + 1);
  };
  record("col2im", Kind::Sum, {result}, expansion, x, window.packed());
  return result;
}

const Definitions kOps{
    {"max_pool2d_with_indices", max_pool<2>},
    {"max_pool3d_with_indices", max_pool<3>},
    {"max_pool2d_with_indices_backward", max_pool_backward<2>},
    {"max_pool3d_with_indices_backward", max_pool_backward<3>},
    {"avg_pool2d", avg_pool<2>},
    {"avg_pool3d", avg_pool<3>},
    {"avg_pool2d_backward", avg_pool_backward<2>},
    {"avg_pool3d_backward", avg_pool_backward<3>},
    {"im2col", im2col},
    {"col2im", col2im},
};

}  // namespace
}  // namespace sinter::aten
