// Fake quantization: rounding to an integer grid and back, for training a model that is to be quantized.
#include "torch/define.h"
#include "torch/ops/shapes.h"

namespace sinter::aten {
namespace {

// `scale` and `zero` have one element, or one for each position along `dim`. The mask says where x is in range.
std::tuple<Tensor, Tensor> fake_quantize(const Tensor& x, const Tensor& scale, const Tensor& zero, int64_t dim,
                                         int64_t low, int64_t high) {
  dim = wrap_dim(dim, x.dim());
  expect(x.is_floating_point() && scale.scalar_type() == at::kFloat && zero.scalar_type() == at::kInt && low <= high);
  expect(scale.dim() <= 1 && scale.sizes() == zero.sizes() &&
         (scale.dim() == 0 || scale.numel() == size_along(x, dim)));
  check_indices("fake_quantize", zero, low, high + 1, Error::Kind::Runtime);
  const std::array results{empty_ordered_like(x, x.scalar_type()), empty_ordered_like(x, at::kBool)};
  const auto expansion = [](Value x, Value scale, Value zero, int64_t dim, Number low, Number high) {
    x = widen(x);
    const auto per_channel = [&](Value numbers) { return cast(placed(numbers, dim, x.rank()), x.dtype()); };
    const Value level = map(Op::Round, x * per_channel(1 / scale)) + per_channel(zero);
    const Value kept = where(level > low.as(x.dtype()), minimum(level, high.as(x.dtype())), low.as(x.dtype()));
    return std::vector{(kept - per_channel(zero)) * per_channel(scale), kept == level};
  };
  record("fake_quantize", Kind::Exact, results, expansion, x, scale, zero, dim, c10::Scalar(low), c10::Scalar(high));
  return std::tuple_cat(results);
}

std::tuple<Tensor, Tensor> fake_quantize_whole(const Tensor& x, double scale, int64_t zero, int64_t low, int64_t high) {
  expect(low <= zero && zero <= high);
  return fake_quantize(x, empty({}, at::kFloat).fill_(scale), empty({}, at::kInt).fill_(zero), 0, low, high);
}

const Definitions kOps{
    {"fake_quantize_per_tensor_affine_cachemask", fake_quantize_whole},
    {"fake_quantize_per_channel_affine_cachemask", fake_quantize},
};

}  // namespace
}  // namespace sinter::aten
