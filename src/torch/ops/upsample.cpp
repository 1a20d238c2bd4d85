// Resizing of signals, images and volumes to the nearest element.
#include <array>

#include "torch/define.h"
#include "torch/ops/shapes.h"

namespace sinter::aten {
namespace {

using Scales = std::array<std::optional<double>, 3>;

// Which point of an output element picks its input element. PyTorch calls the center "nearest-exact".
enum class Anchor : uint8_t { Corner, Center };

// How far the input moves for each output element, along each resized dimension.
struct Steps {
  Steps(IntArrayRef input, IntArrayRef resized, const Scales& scales, size_t count)
      : shape(join(dims_of(input.slice(0, std::min<size_t>(input.size(), 2))), dims_of(resized))) {
    expect(resized.size() == count && input.size() == count + 2 && input[1] > 0);
    for (size_t i = 0; i < count; ++i) {
      const int64_t size = input[i + 2];
      expect(size > 0 && resized[i] > 0);
      // In float32, as PyTorch does it: the rounding decides between neighbours.
      const float ratio = static_cast<float>(size) / static_cast<float>(resized[i]);
      const float step = scales[i].value_or(0) > 0 ? static_cast<float>(1 / scales[i].value()) : ratio;
      const int64_t factor = resized[i] / size;
      whole &= factor * size == resized[i] && step == ratio && double{step} * static_cast<double>(factor) >= 1;
      steps[i] = step;
    }
  }

  Dims shape;  // of the output
  std::array<double, 3> steps{};
  bool whole = true;  // whether each input element simply becomes a block of the output
};

// The output's shape with each resized dimension split into blocks and their elements.
Dims in_blocks(const Dims& input, const Dims& output) {
  Dims blocks{input[0], input[1]};
  for (size_t dim = 2; dim < input.size(); ++dim) blocks = join(blocks, {input[dim], output[dim] / input[dim]});
  return blocks;
}

Coordinates origins(const Dims& input, const Dims& output, Anchor anchor, const std::array<Number, 3>& steps) {
  Coordinates from = identity(std::ssize(input));
  for (int64_t dim = 2; dim < std::ssize(input); ++dim) {
    const Value corner = cast(positions(output[dim]), DType::F32);
    const Value point = (anchor == Anchor::Center ? corner + 0.5 : corner) * steps[dim - 2].as(DType::F32);
    const DType type = counting_type(input[dim]);
    from[dim] = at_index(placed(minimum(cast(point, type), extent(input[dim] - 1, type)), dim, std::ssize(input)));
  }
  return from;
}

// `Scale` is an optional double for each resized dimension.
template <Anchor kAnchor, class... Scale>
Tensor nearest(const Tensor& x, const std::vector<int64_t>& resized, Scale... scales) {
  expect(x.is_floating_point() || x.scalar_type() == at::kByte);
  const Steps steps(x.sizes(), resized, {scales...}, sizeof...(scales));
  Tensor result = empty(ref(steps.shape), x.scalar_type(), x.suggest_memory_format());
  const auto expansion = [](Value x, const Dims& shape, bool whole, auto... steps) {
    if (!whole) return gather(x, shape, origins(x.shape(), shape, kAnchor, {steps...}));
    return reshape(broadcast(reshape(x, in_blocks(x.shape(), x.shape())), in_blocks(x.shape(), shape)), shape);
  };
  record("upsample_nearest", Kind::Exact, result, expansion, x, steps.shape, steps.whole, steps.steps[0],
         steps.steps[1], steps.steps[2]);
  return result;
}

template <Anchor kAnchor, class... Scale>
Tensor nearest_backward(const Tensor& grad, const std::vector<int64_t>& resized, const std::vector<int64_t>& sizes,
                        Scale... scales) {
  const Steps steps(sizes, resized, {scales...}, sizeof...(scales));
  expect(grad.is_floating_point() && grad.sizes() == ref(steps.shape));
  Tensor result = empty(sizes, grad.scalar_type(), grad.suggest_memory_format());
  const auto expansion = [](Value grad, const Dims& shape, bool whole, auto... steps) {
    grad = widen(grad);
    if (!whole) {
      return scatter(filled(shape, 0, grad.dtype()), origins(shape, grad.shape(), kAnchor, {steps...}), grad, Op::Add);
    }
    const Value blocks = reshape(grad, in_blocks(shape, grad.shape()));
    Dims within;
    for (int64_t dim = 3; dim < blocks.rank(); dim += 2) within.push_back(dim);
    return reshape(sum(blocks, within), shape);
  };
  record("upsample_nearest_backward", Kind::Sum, result, expansion, grad, sizes, steps.whole, steps.steps[0],
         steps.steps[1], steps.steps[2]);
  return result;
}

using Scale = std::optional<double>;

const Definitions kOps{
    {"upsample_nearest1d", nearest<Anchor::Corner, Scale>},
    {"upsample_nearest2d", nearest<Anchor::Corner, Scale, Scale>},
    {"upsample_nearest3d", nearest<Anchor::Corner, Scale, Scale, Scale>},
    {"upsample_nearest1d_backward", nearest_backward<Anchor::Corner, Scale>},
    {"upsample_nearest2d_backward", nearest_backward<Anchor::Corner, Scale, Scale>},
    {"upsample_nearest3d_backward", nearest_backward<Anchor::Corner, Scale, Scale, Scale>},
    {"_upsample_nearest_exact1d", nearest<Anchor::Center, Scale>},
    {"_upsample_nearest_exact2d", nearest<Anchor::Center, Scale, Scale>},
    {"_upsample_nearest_exact3d", nearest<Anchor::Center, Scale, Scale, Scale>},
    {"_upsample_nearest_exact1d_backward", nearest_backward<Anchor::Center, Scale>},
    {"_upsample_nearest_exact2d_backward", nearest_backward<Anchor::Center, Scale, Scale>},
    {"_upsample_nearest_exact3d_backward", nearest_backward<Anchor::Center, Scale, Scale, Scale>},
};

}  // namespace
}  // namespace sinter::aten
