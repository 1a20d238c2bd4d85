// Batch norm. It never flattens, so any layout suits it, and it folds all that is the same across a channel into a few
// small factors, so that the work for each element is one or two multiply-adds.
#include <array>

#include "torch/define.h"
#include "torch/ops/normalization.h"
#include "torch/ops/reduction.h"

namespace sinter::aten {
namespace {

using OptionalValue = std::optional<Value>;

Dims sample_dims(Value x) { return other_dims({1}, x.rank()); }

// One number for each channel, ready to combine with x.
Value per_channel(Value numbers, Value x) { return placed(cast(numbers, x.dtype()), 1, x.rank()); }

Value inverse_deviation_of(Value variance, Number epsilon) { return 1 / sqrt(variance + epsilon.as(variance.dtype())); }

Value scale_of(Value inverse_deviation, OptionalValue weight) {
  return weight ? inverse_deviation * per_channel(*weight, inverse_deviation) : inverse_deviation;
}

Value normalize(Value x, Value mean, Value inverse_deviation, OptionalValue weight, OptionalValue bias) {
  const Value scale = scale_of(inverse_deviation, weight);
  return fma(x, scale, bias ? per_channel(*bias, x) - mean * scale : -(mean * scale));
}

// The result, the batch's mean and inverse deviation, and the new running statistics if there are any.
std::vector<Value> train(Value input, OptionalValue weight, OptionalValue bias, OptionalValue running_mean,
                         OptionalValue running_variance, Number momentum, Number epsilon) {
  const Value x = widen(input);
  const Moments moments(x, sample_dims(x));
  const Value count = count_of(x, sample_dims(x));
  const Value constant_channel = (moments.squares == 0) & (epsilon.as(x.dtype()) == 0);
  const Value inverse_deviation = where(constant_channel, 0, inverse_deviation_of(moments.squares / count, epsilon));
  std::vector results{normalize(x, moments.mean, inverse_deviation, weight, bias), flatten(moments.mean),
                      flatten(inverse_deviation)};
  const auto track = [&, rate = momentum.as(x.dtype())](OptionalValue running, Value latest) {
    if (running) results.push_back(rate * flatten(latest) + (1 - rate) * cast(*running, x.dtype()));
  };
  track(running_mean, moments.mean);
  track(running_variance, moments.squares / (count - 1));
  return results;
}

Value evaluate(Value input, OptionalValue weight, OptionalValue bias, Value mean, Value variance, Number epsilon) {
  const Value x = widen(input);
  return normalize(x, per_channel(mean, x), inverse_deviation_of(per_channel(variance, x), epsilon), weight, bias);
}

// `spread` is the batch's inverse deviation in training, and otherwise the running variance.
std::vector<Value> differentiate(Value grad, Value x, OptionalValue weight, Value mean, Value spread, bool training,
                                 Number epsilon) {
  grad = widen(grad);
  x = widen(x);
  mean = per_channel(mean, x);
  spread = per_channel(spread, x);
  const Value inverse_deviation = training ? spread : inverse_deviation_of(spread, epsilon);
  const std::vector<Value> totals = sums({grad * (x - mean), grad}, sample_dims(x));
  const Value grad_weight = totals[0] * inverse_deviation;
  const Value scale = scale_of(inverse_deviation, weight);
  if (!training) return {grad * scale, flatten(grad_weight), flatten(totals[1])};
  const Value share = -scale / count_of(x, sample_dims(x));
  const Value slope = grad_weight * inverse_deviation * share;
  const Value offset = totals[1] * share - mean * slope;
  return {fma(grad, scale, fma(x, slope, offset)), flatten(grad_weight), flatten(totals[1])};
}

c10::MemoryFormat format_of(const Tensor& x) {
  return x.is_contiguous() ? c10::MemoryFormat::Contiguous : x.suggest_memory_format();
}

Triple batch_norm(const Tensor& x, const OptionalTensor& weight, const OptionalTensor& bias,
                  const OptionalTensor& running_mean, const OptionalTensor& running_variance, bool training,
                  double momentum, double epsilon) {
  const bool tracked = present(running_mean);
  expect(x.dim() >= 2 && tracked == present(running_variance) && (training ? x.numel() > 0 : tracked));
  const ScalarType type = parameter_type(x, x.size(1), {&weight, &bias, &running_mean, &running_variance});
  const int64_t saved = training ? x.size(1) : 0;
  c10::SmallVector<Tensor, 5> results{empty(x.sizes(), x.scalar_type(), format_of(x)), empty(saved, type),
                                      empty(saved, type)};
  if (training) {
    if (tracked) results.append({running_mean.value(), running_variance.value()});
    const auto expansion = [](const auto&... operands) { return train(operands...); };
    record("batch_norm", Kind::Sum, results, expansion, x, weight, bias, running_mean, running_variance, momentum,
           epsilon);
  } else {
    const auto expansion = [](const auto&... operands) { return evaluate(operands...); };
    record("batch_norm", Kind::Exact, results[0], expansion, x, weight, bias, running_mean.value(),
           running_variance.value(), epsilon);
  }
  return {results[0], results[1], results[2]};
}

Triple untracked_batch_norm(const Tensor& x, const OptionalTensor& weight, const OptionalTensor& bias, bool training,
                            double momentum, double epsilon) {
  return batch_norm(x, weight, bias, {}, {}, training, momentum, epsilon);
}

// These forms also return a workspace, which only cuDNN uses.
template <bool kTraining>
std::tuple<Tensor, Tensor, Tensor, Tensor> batch_norm_with_workspace(const Tensor& x, const OptionalTensor& weight,
                                                                     const OptionalTensor& bias,
                                                                     const OptionalTensor& running_mean,
                                                                     const OptionalTensor& running_variance,
                                                                     double momentum, double epsilon) {
  return std::tuple_cat(batch_norm(x, weight, bias, running_mean, running_variance, kTraining, momentum, epsilon),
                        std::tuple(empty({0}, at::kByte)));
}

Triple batch_norm_backward(const Tensor& grad, const Tensor& x, const OptionalTensor& weight,
                           const OptionalTensor& running_mean, const OptionalTensor& running_variance,
                           const OptionalTensor& saved_mean, const OptionalTensor& saved_inverse_deviation,
                           bool training, double epsilon, std::array<bool, 3> wanted) {
  const OptionalTensor& mean = training ? saved_mean : running_mean;
  const OptionalTensor& spread = training ? saved_inverse_deviation : running_variance;
  expect(x.dim() >= 2 && grad.sizes() == x.sizes() && grad.scalar_type() == x.scalar_type());
  expect(present(mean) && present(spread));
  const ScalarType type = parameter_type(x, x.size(1), {&weight, &mean, &spread});
  const std::array results{empty_if(wanted[0], x.sizes(), x.scalar_type(), format_of(x)),
                           empty_if(wanted[1], x.size(1), type), empty_if(wanted[2], x.size(1), type)};
  const auto expansion = [](const auto&... operands) { return differentiate(operands...); };
  record("batch_norm_backward", Kind::Sum, results, expansion, grad, x, weight, mean.value(), spread.value(), training,
         epsilon);
  return std::tuple_cat(results);
}

const Definitions kOps{
    {"native_batch_norm", batch_norm},
    {"_native_batch_norm_legit", batch_norm},
    {"_native_batch_norm_legit.no_stats", untracked_batch_norm},
    {"_batch_norm_with_update", batch_norm_with_workspace<true>},
    {"_batch_norm_no_update", batch_norm_with_workspace<false>},
    {"native_batch_norm_backward", batch_norm_backward},
    {"batch_norm_backward", batch_norm_backward},
};

}  // namespace
}  // namespace sinter::aten
