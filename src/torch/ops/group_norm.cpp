// Group norm. All work on whole images uses one number for each sample and channel, and only those numbers are combined
// by group. So a channels-last image is read in long runs, however few channels a group has.
#include <array>

#include "torch/define.h"
#include "torch/ops/normalization.h"
#include "torch/ops/reduction.h"

namespace sinter::aten {
namespace {

using OptionalValue = std::optional<Value>;

// The numbers of each channel are [batch, group, channel of the group].
class Groups {
 public:
  Groups(Value x, int64_t groups)
      : space_(range(2, x.rank())),
        shape_{x.size(0), groups, x.size(1) / groups},
        count_(extent(shape_[2] * product(pick(x.shape(), space_)), x.dtype())) {}

  std::vector<Value> channel_sums(std::vector<Value> xs) const {
    xs = sums(xs, space_);
    for (Value& total : xs) total = reshape(total, shape_);
    return xs;
  }
  Value mean(Value channel_sums) const { return sum(channel_sums, {2}) / count_; }
  Value parameter(OptionalValue x, int otherwise) const {
    return x ? reshape(cast(*x, count_.dtype()), {shape_[1], shape_[2]}) : count_.literal(otherwise);
  }
  // Ready to combine with an image.
  Value spread(Value numbers) const {
    const Value stored = arrange(broadcast(numbers, shape_), {0, 1, 2});
    return reshape(stored, join({shape_[0], shape_[1] * shape_[2]}, Dims(space_.size(), 1)));
  }

 private:
  Dims space_, shape_;
  Value count_;
};

std::vector<Value> normalize(Value input, int64_t count, OptionalValue weight, OptionalValue bias, Number epsilon) {
  const Value x = widen(input);
  const Groups groups(x, count);
  // The corrected two-pass algorithm: see correct_mean.
  const Value estimate =
      x.numel() == 0 ? filled({x.size(0), count, 1}, 0, x.dtype()) : groups.mean(groups.channel_sums({x})[0]);
  const auto centered = [&, center = groups.spread(estimate)] { return x - center; };
  const Value deviations = centered();
  const std::vector<Value> totals = groups.channel_sums({deviations, deviations * deviations});
  const Value residual = groups.mean(totals[0]);
  const Value variance = maximum(groups.mean(totals[1]) - residual * residual, 0);
  const Value inverse_deviation = 1 / sqrt(variance + epsilon.as(x.dtype()));
  const Value scale = inverse_deviation * groups.parameter(weight, 1);
  return {fma(centered(), groups.spread(scale), groups.spread(groups.parameter(bias, 0) - residual * scale)),
          select(correct_mean(estimate, residual), 2, 0), select(inverse_deviation, 2, 0)};
}

std::vector<Value> differentiate(Value grad, Value x, Value mean, Value inverse_deviation, OptionalValue weight) {
  grad = widen(grad);
  x = widen(x);
  const Groups groups(x, mean.size(1));
  inverse_deviation = unsqueeze(widen(inverse_deviation), 2);
  const auto centered = [&, center = groups.spread(unsqueeze(widen(mean), 2))] { return x - center; };
  const std::vector<Value> totals = groups.channel_sums({grad * centered(), grad});
  const Value grad_weight = totals[0] * inverse_deviation;
  const Value scale = inverse_deviation * groups.parameter(weight, 1);
  const Value slope = -groups.mean(grad_weight * scale) * inverse_deviation;
  const Value offset = -groups.mean(totals[1] * scale);
  return {fma(grad, groups.spread(scale), fma(centered(), groups.spread(slope), groups.spread(offset))),
          flatten(sum(grad_weight, {0})), flatten(sum(totals[1], {0}))};
}

void expect_groups(const Tensor& x, int64_t batch, int64_t channels, int64_t area, int64_t groups) {
  expect(x.dim() >= 2 && x.size(0) == batch && x.size(1) == channels && x.numel() == batch * channels * area);
  expect(groups > 0 && channels % groups == 0);
}

Triple group_norm(const Tensor& x, const OptionalTensor& weight, const OptionalTensor& bias, int64_t batch,
                  int64_t channels, int64_t area, int64_t groups, double epsilon) {
  expect_groups(x, batch, channels, area, groups);
  const ScalarType type = parameter_type(x, channels, {&weight, &bias});
  const std::array results{empty(x.sizes(), x.scalar_type(), x.suggest_memory_format()), empty({batch, groups}, type),
                           empty({batch, groups}, type)};
  const auto expansion = [](const auto&... operands) { return normalize(operands...); };
  record("group_norm", Kind::Sum, results, expansion, x, groups, weight, bias, epsilon);
  return std::tuple_cat(results);
}

Triple group_norm_backward(const Tensor& grad, const Tensor& x, const Tensor& mean, const Tensor& inverse_deviation,
                           const OptionalTensor& weight, int64_t batch, int64_t channels, int64_t area, int64_t groups,
                           std::array<bool, 3> wanted) {
  expect_groups(x, batch, channels, area, groups);
  const ScalarType type = parameter_type(x, channels, {&weight});
  expect(grad.sizes() == x.sizes() && grad.scalar_type() == x.scalar_type());
  for (const Tensor* saved : {&mean, &inverse_deviation}) {
    expect(saved->sizes() == IntArrayRef{batch, groups} && saved->scalar_type() == type);
  }
  const std::array results{empty_if(wanted[0], x.sizes(), x.scalar_type(), x.suggest_memory_format()),
                           empty_if(wanted[1], channels, type), empty_if(wanted[2], channels, type)};
  const auto expansion = [](const auto&... operands) { return differentiate(operands...); };
  record("group_norm_backward", Kind::Sum, results, expansion, grad, x, mean, inverse_deviation, weight);
  return std::tuple_cat(results);
}

const Definitions kOps{{"native_group_norm", group_norm}, {"native_group_norm_backward", group_norm_backward}};

}  // namespace
}  // namespace sinter::aten
