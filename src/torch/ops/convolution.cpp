// Convolution in one to three dimensions, and its two gradients. Each is a matrix product with windowed loads, except
// that a depthwise one is a plain sum over taps. A transposed convolution is the same three in other roles.
#include <ATen/ops/convolution_native.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <array>
#include <tuple>

#include "torch/define.h"
#include "torch/ops/window.h"
#include "torch/ops/winograd.h"
#include "torch/record.h"

namespace sinter::aten {
namespace {

// Up to this many, runs of channels are too short to be worth copying out for each tap.
constexpr int64_t kFewChannels = 16;
constexpr int64_t kMostTapsTogether = 9;

// Images are [batch, space..., group, channel], and weights are [group, output channel, input channel, taps...].
class Convolution {
 public:
  Convolution(const Dims& window, int64_t batch, const Dims& weight, int64_t groups, DType dtype)
      : dtype_(dtype),
        window_(Window::unpacked(window)),
        rank_(window_.rank()),
        weight_shape_(join({groups, weight[0] / groups}, pick(weight, range(1, 2 + rank_)))),
        is_depthwise_(groups > 1 && weight[1] == 1),
        has_taps_(product(window_.taps) > 1),
        is_weight_heavy_(has_taps_ && batch * product(window_.positions) <= weight_shape_[1]),
        is_winograd_(groups == 1 && winograd::suits(window_, batch, weight[0], weight[1])) {}

  Value image(Value x) const {
    const Value last = to_channels_last(widen(x));
    return reshape(last,
                   join(pick(last.shape(), range(0, 1 + rank_)), {weight_shape_[0], x.size(1) / weight_shape_[0]}));
  }
  Value tensor(Value image) const {
    const Dims shape = image.shape();
    return from_channels_last(
        reshape(image, join(pick(shape, range(0, 1 + rank_)), {shape[1 + rank_] * shape[2 + rank_]})));
  }
  Value weight(Value w) const { return reshape(widen(w), weight_shape_); }

  Value forward(Value x, Value w) const {
    if (is_winograd_) return unsqueeze(winograd::forward(window_, select(x, 3, 0), select(w, 0, 0)), 3);
    if (is_depthwise_) return window_.reduce_taps(Op::Add, window_.unfold(x) * depthwise(w));
    const Value matrix = is_weight_heavy_ ? permute(w, join(join({0}, range(2, 3 + rank_)), {1}))
                                          : reordered(w, join(join({0}, taps_of_weight()), {2, 1}));
    return group_last(contract(is_weight_heavy_ ? patches(x) : left_patches(window_, x), matrix, 1, 1 + rank_));
  }

  Value input_gradient(Value gradient, Value w) const {
    if (is_winograd_) return unsqueeze(winograd::input_gradient(window_, select(gradient, 3, 0), select(w, 0, 0)), 3);
    if (is_depthwise_) {
      const Value patches = window_.at_each_tap(gradient) * depthwise(w);
      return window_.fold(sum(patches, {patches.rank() - 1}));
    }
    if (product(window_.stride) == 1 && !is_weight_heavy_) {
      Window flipped = window_;
      std::swap(flipped.image, flipped.positions);
      for (int64_t i = 0; i < rank_; ++i) {
        flipped.padding[i] = -window_.padding[i];
        flipped.dilation[i] = -window_.dilation[i];
      }
      const Value matrix = reordered(w, join(join({0}, taps_of_weight()), {1, 2}));
      return group_last(contract(left_patches(flipped, gradient), matrix, 1, 1 + rank_));
    }
    const Value matrix = is_weight_heavy_ ? w : reordered(w, join(join({0, 1}, taps_of_weight()), {2}));
    Value patches = contract(group_first(gradient), matrix, 1, 1);
    if (is_weight_heavy_) {
      const Dims order = join(join(range(0, 2 + rank_), range(3 + rank_, patches.rank())), {2 + rank_});
      patches = arrange(permute(arrange(patches, range(0, patches.rank())), order), range(0, patches.rank()));
    }
    return window_.fold(group_last(patches));
  }

  Value weight_gradient(Value x, Value gradient) const {
    if (is_winograd_) return unsqueeze(winograd::weight_gradient(window_, select(x, 3, 0), select(gradient, 3, 0)), 0);
    if (is_depthwise_) {
      const Value by_tap = reshape(tap_gradients(x, gradient), join(window_.taps, pick(weight_shape_, {0, 1, 2})));
      return permute(by_tap, join(range(rank_, 3 + rank_), range(0, rank_)));
    }
    if (has_taps_ && !is_weight_heavy_ && multiplies_in_place() && weight_shape_[2] <= kFewChannels) {
      const Dims pixels = range(1, 2 + rank_);
      const Value by_tap = permute(left_patches(window_, x), join(join({0}, range(2 + rank_, 3 + 2 * rank_)), pixels));
      const Value total = contract(by_tap, group_first(gradient), 1, 1 + rank_);
      return permute(arrange(total, range(0, total.rank())), join({0, 2 + rank_, 1 + rank_}, range(1, 1 + rank_)));
    }
    const Value by_channel = permute(gradient, join({1 + rank_, 2 + rank_}, range(0, 1 + rank_)));
    const Value total = contract(by_channel, patches(x), 1, 1 + rank_);
    if (is_weight_heavy_) return total;
    // Stored as the product makes it, since the weight's own layout would have the patches read across channels.
    return permute(has_taps_ ? arrange(total, range(0, total.rank())) : total,
                   join({0, 1, 2 + rank_}, range(2, 2 + rank_)));
  }

 private:
  Dims taps_of_weight() const { return range(3, 3 + rank_); }
  static Value group_first(Value x) {
    return permute(x, join(join({x.rank() - 2}, range(0, x.rank() - 2)), {x.rank() - 1}));
  }
  static Value group_last(Value x) { return permute(x, join(range(1, x.rank() - 1), {0, x.rank() - 1})); }

  // [group, batch, positions..., taps..., channel], to be a product's left operand.
  static Value left_patches(const Window& window, Value x) {
    return group_first(multiplies_in_place() ? window.unfold_padded(x) : window.unfold(x));
  }

  // Of a depthwise convolution. Neighbouring taps are summed in one pass.
  Value tap_gradients(Value x, Value gradient) const {
    const int64_t taps = product(window_.taps);
    const int64_t together = taps <= kMostTapsTogether ? taps : window_.taps.back();
    const Dims pixels = range(0, 1 + rank_);
    if (together > kMostTapsTogether) return sum(window_.unfold(x) * window_.at_each_tap(gradient), pixels);
    const Value patches = reshape(
        window_.unfold(x), join(pick(gradient.shape(), pixels), {taps / together, together, weight_shape_[0], 1}));
    std::vector<Value> terms(together, unsqueeze(gradient, 1 + rank_));
    for (int64_t i = 0; i < together; ++i) terms[i] = terms[i] * select(patches, 2 + rank_, i);
    terms = sums(terms, pixels);
    for (Value& total : terms) total = unsqueeze(total, 2 + rank_);
    return concat(terms, 2 + rank_);
  }

  // An operand, stored row-major in the dtype that it came in.
  Value arranged(Value x) const { return widen(arrange(cast(x, dtype_), range(0, x.rank()))); }
  Value reordered(Value w, const Dims& order) const {
    return has_taps_ ? arranged(permute(w, order)) : permute(w, order);
  }
  // [taps..., group, output channel]
  Value depthwise(Value w) const { return select(reordered(w, join(taps_of_weight(), {0, 1, 2})), 2 + rank_, 0); }

  // The taps and channels of images and weights come in different orders, and the smaller side is rearranged. So this
  // is [group, batch, positions..., taps..., channel], or has the channel before the taps if the weights are larger.
  Value patches(Value x) const {
    const Value unfolded = group_first(window_.unfold(x));
    if (!is_weight_heavy_) return unfolded;
    const int64_t last = unfolded.rank() - 1;
    return arranged(permute(unfolded, join(join(range(0, 2 + rank_), {last}), range(2 + rank_, last))));
  }

  DType dtype_;
  Window window_;
  int64_t rank_;
  Dims weight_shape_;
  bool is_depthwise_;
  bool has_taps_;
  bool is_weight_heavy_;
  bool is_winograd_;
};

using Sizes = std::vector<int64_t>;

struct Geometry {
  Window window;
  Dims output;
};

Geometry geometry_of(const Tensor& x, const Tensor& w, const Sizes& stride, const Sizes& padding, const Sizes& dilation,
                     bool transposed, const Sizes& output_padding, int64_t groups) {
  const int64_t rank = x.dim() - 2;
  expect(rank >= 1 && rank <= 3 && w.dim() == x.dim() && x.is_floating_point() && w.scalar_type() == x.scalar_type());
  expect(groups > 0 && w.numel() > 0 && w.size(0) % groups == 0 &&
         x.size(1) == (transposed ? w.size(0) : w.size(1) * groups));
  Window window{dims_of(w.sizes().slice(2)), for_each_dim(stride, rank), for_each_dim(padding, rank),
                for_each_dim(dilation, rank)};
  const Dims space = dims_of(x.sizes().slice(2));
  if (!transposed) {
    window.slide_over(space);
    return {window, join({x.size(0), w.size(0)}, window.positions)};
  }
  const Dims extra = for_each_dim(output_padding, rank);
  Dims image;
  for (int64_t i = 0; i < rank; ++i) {
    expect(space[i] > 0 && extra[i] >= 0 && extra[i] < std::max(window.stride[i], window.dilation[i]));
    image.push_back((space[i] - 1) * window.stride[i] - 2 * window.padding[i] + window.reach(i) + extra[i]);
  }
  window.slide_over(image);
  window.positions = space;
  return {window, join({x.size(0), w.size(1) * groups}, image)};
}

c10::MemoryFormat format_of(const Tensor& x, const Tensor& w) {
  const c10::MemoryFormat format = x.suggest_memory_format();
  return format == c10::MemoryFormat::Contiguous ? w.suggest_memory_format() : format;
}

Tensor convolution(const Tensor& x, const Tensor& w, const std::optional<Tensor>& bias, const Sizes& stride,
                   const Sizes& padding, const Sizes& dilation, bool transposed, const Sizes& output_padding,
                   int64_t groups) {
  const auto [window, sizes] = geometry_of(x, w, stride, padding, dilation, transposed, output_padding, groups);
  expect(!present(bias) || (bias->sizes() == IntArrayRef(sizes[1]) && bias->scalar_type() == x.scalar_type()));
  const Tensor result = empty(ref(sizes), x.scalar_type(), format_of(x, w));
  const auto expansion = [](Value x, Value w, std::optional<Value> bias, const Dims& window, bool transposed,
                            int64_t groups) {
    const Convolution c(window, x.size(0), w.shape(), groups, w.dtype());
    const Value y = transposed ? c.input_gradient(c.image(x), c.weight(w)) : c.forward(c.image(x), c.weight(w));
    return c.tensor(bias ? y + reshape(widen(*bias), {groups, bias->numel() / groups}) : y);
  };
  record_convolution("convolution", {result}, expansion, x, w, bias, window.packed(), transposed, groups);
  return result;
}

std::tuple<Tensor, Tensor, Tensor> convolution_backward(const Tensor& gradient, const Tensor& x, const Tensor& w,
                                                        const std::optional<Sizes>& /*bias_sizes*/, const Sizes& stride,
                                                        const Sizes& padding, const Sizes& dilation, bool transposed,
                                                        const Sizes& output_padding, int64_t groups,
                                                        std::array<bool, 3> wanted) {
  const auto [window, sizes] = geometry_of(x, w, stride, padding, dilation, transposed, output_padding, groups);
  expect(gradient.sizes() == ref(sizes) && gradient.scalar_type() == x.scalar_type());
  const Tensor dx = wanted[0] ? empty(x.sizes(), x.scalar_type(), format_of(x, w)) : Tensor();
  const Tensor dw = wanted[1] ? empty(w.sizes(), x.scalar_type(), w.suggest_memory_format()) : Tensor();
  const Tensor db = wanted[2] ? empty({sizes[1]}, x.scalar_type()) : Tensor();
  const auto expansion = [](Value gradient, Value x, Value w, const Dims& window, bool transposed, int64_t groups) {
    const Convolution c(window, x.size(0), w.shape(), groups, w.dtype());
    const Value dy = c.image(gradient);
    const Value db = reshape(sum(dy, range(0, dy.rank() - 2)), {gradient.size(1)});
    const Value dx = transposed ? c.forward(dy, c.weight(w)) : c.input_gradient(dy, c.weight(w));
    const Value dw = transposed ? c.weight_gradient(dy, c.image(x)) : c.weight_gradient(c.image(x), dy);
    return std::vector{c.tensor(dx), reshape(dw, w.shape()), db};
  };
  record_convolution("convolution_backward", {dx, dw, db}, expansion, gradient, x, w, window.packed(), transposed,
                     groups);
  return {dx, dw, db};
}

// The JIT tracer does not record aten::convolution. It records the call to aten::_convolution in PyTorch's kernel.
Tensor dispatch_convolution(const Tensor& x, const Tensor& w, const std::optional<Tensor>& bias, const Sizes& stride,
                            const Sizes& padding, const Sizes& dilation, bool transposed, const Sizes& output_padding,
                            int64_t groups) {
  return c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer)
             ? at::native::convolution(x, w, bias, stride, padding, dilation, transposed, output_padding, groups)
             : convolution(x, w, bias, stride, padding, dilation, transposed, output_padding, groups);
}

const Definitions kOps{
    {"convolution", dispatch_convolution},
    {"_convolution", convolution},
    {"convolution_backward", convolution_backward},
};

}  // namespace
}  // namespace sinter::aten
