// The layers that normalize each sample by itself: layer, RMS and weight norm.
#include "torch/ops/normalization.h"

#include <array>
#include <limits>

#include "torch/define.h"
#include "torch/ops/operands.h"
#include "torch/ops/reduction.h"

namespace sinter::aten {
namespace {

using OptionalValue = std::optional<Value>;

Value scaled(Value x, OptionalValue weight) { return weight ? x * cast(*weight, x.dtype()) : x; }

// The result, the mean and the reciprocal of the standard deviation.
std::vector<Value> normalize(Value x, const Dims& dims, OptionalValue weight, OptionalValue bias, Number epsilon) {
  x = widen(x);
  const Moments moments(x, dims);
  const Value inverse_deviation = 1 / sqrt(moments.squares / count_of(x, dims) + epsilon.as(x.dtype()));
  const Value y = scaled(moments.centered * inverse_deviation, weight);
  const Value mean = x.numel() == 0 ? filled(moments.mean.shape(), 0, x.dtype()) : moments.mean;
  return {bias ? y + cast(*bias, x.dtype()) : y, mean, inverse_deviation};
}

// The gradients of x, the weight and the bias. The parameters are the same all along `shared_dims`.
std::vector<Value> normalize_backward(Value grad, Value x, const Dims& dims, const Dims& shared_dims, Value mean,
                                      Value inverse_deviation, OptionalValue weight) {
  grad = widen(grad);
  inverse_deviation = widen(inverse_deviation);
  const Value normalized = (widen(x) - widen(mean)) * inverse_deviation;
  const Value weighted = scaled(grad, weight);
  const Value count = count_of(grad, dims);
  const std::vector<Value> totals = sums({weighted, weighted * normalized}, dims);
  const std::vector<Value> parameters = sums({grad * normalized, grad}, shared_dims);
  return {(weighted - totals[0] / count - normalized * (totals[1] / count)) * inverse_deviation, parameters[0],
          parameters[1]};
}

bool alike(const Tensor& a, const Tensor& b) { return a.sizes() == b.sizes() && a.scalar_type() == b.scalar_type(); }

// The reduction over the last dimensions of x, which must have these sizes.
Reduction trailing(const Tensor& x, IntArrayRef sizes) {
  const int64_t first = x.dim() - std::ssize(sizes);
  expect(!sizes.empty() && first >= 0 && x.sizes().slice(first) == sizes);
  return {x, range(first, x.dim()), true};
}

Triple layer_norm(const Tensor& x, const std::vector<int64_t>& sizes, const OptionalTensor& weight,
                  const OptionalTensor& bias, double epsilon) {
  const Reduction reduction = trailing(x, sizes);
  const ScalarType type = parameter_type(x, sizes, {&weight, &bias});
  const std::array results{empty(x.sizes(), x.scalar_type()), reduction.make_result(type), reduction.make_result(type)};
  const auto expansion = [](const auto&... operands) { return normalize(operands...); };
  record("layer_norm", Kind::Sum, results, expansion, x, reduction.dims, weight, bias, epsilon);
  return std::tuple_cat(results);
}

Triple layer_norm_backward(const Tensor& grad, const Tensor& x, const std::vector<int64_t>& sizes, const Tensor& mean,
                           const Tensor& inverse_deviation, const OptionalTensor& weight, const OptionalTensor& bias,
                           std::array<bool, 3> wanted) {
  const Reduction reduction = trailing(x, sizes);
  const ScalarType type = parameter_type(x, sizes, {&weight, &bias});
  expect(alike(grad, x) && alike(mean, inverse_deviation));
  expect(mean.sizes() == ref(reduction.shape) && mean.scalar_type() == type);
  const std::array results{empty_if(wanted[0], x.sizes(), x.scalar_type()), empty_if(wanted[1], sizes, type),
                           empty_if(wanted[2], sizes, type)};
  const auto expansion = [](Value grad, Value x, int64_t first, Value mean, Value inverse_deviation,
                            OptionalValue weight) {
    const Dims dims = range(first, x.rank());
    const auto grads = normalize_backward(grad, x, dims, range(0, first), mean, inverse_deviation, weight);
    return std::vector{grads[0], reshape(grads[1], pick(x.shape(), dims)), reshape(grads[2], pick(x.shape(), dims))};
  };
  record("layer_norm_backward", Kind::Sum, results, expansion, grad, x, reduction.dims[0], mean, inverse_deviation,
         weight);
  return std::tuple_cat(results);
}

std::tuple<Tensor, Tensor> rms_norm(const Tensor& x, const std::vector<int64_t>& sizes, const OptionalTensor& weight,
                                    std::optional<double> epsilon) {
  const Reduction reduction = trailing(x, sizes);
  parameter_type(x, sizes, {&weight});
  const double least = wide_type(x.scalar_type()) == at::kDouble ? std::numeric_limits<double>::epsilon()
                                                                 : std::numeric_limits<float>::epsilon();
  const std::array results{empty(x.sizes(), x.scalar_type(), x.suggest_memory_format()),
                           reduction.make_result(wide_type(x.scalar_type()))};
  const auto expansion = [](Value input, const Dims& dims, OptionalValue weight, Number epsilon) {
    const Value x = widen(input);
    const Value inverse_root = 1 / sqrt(mean_of(x * x, dims) + epsilon.as(x.dtype()));
    return std::vector{scaled(x * inverse_root, weight), inverse_root};
  };
  record("rms_norm", Kind::Sum, results, expansion, x, reduction.dims, weight, epsilon.value_or(least));
  return std::tuple_cat(results);
}

std::tuple<Tensor, Tensor> rms_norm_backward(const Tensor& grad, const Tensor& x, const std::vector<int64_t>& sizes,
                                             const Tensor& inverse_root, const OptionalTensor& weight,
                                             std::array<bool, 2> wanted) {
  const Reduction reduction = trailing(x, sizes);
  const ScalarType type = parameter_type(x, sizes, {&weight});
  expect(alike(grad, x) && inverse_root.sizes() == ref(reduction.shape));
  expect(inverse_root.scalar_type() == wide_type(x.scalar_type()));
  const std::array results{empty_if(wanted[0], x.sizes(), x.scalar_type()), empty_if(wanted[1], sizes, type)};
  const auto expansion = [](Value grad, Value x, const Dims& dims, Value inverse_root, OptionalValue weight) {
    const Value normalized = widen(x) * inverse_root;
    const Value weighted = scaled(widen(grad), weight);
    return std::vector{(weighted - normalized * mean_of(weighted * normalized, dims)) * inverse_root,
                       reshape(sum(widen(grad) * normalized, range(0, dims[0])), pick(x.shape(), dims))};
  };
  record("rms_norm_backward", Kind::Sum, results, expansion, grad, x, reduction.dims, inverse_root, weight);
  return std::tuple_cat(results);
}

// The reduction over all dimensions but the first or the last, which has one length for each position.
Reduction directions_of(const Tensor& v, const Tensor& lengths, int64_t dim) {
  expect(v.is_floating_point() && v.dim() > 0 && (dim == 0 || dim == v.dim() - 1));
  Reduction reduction(v, other_dims({dim}, v.dim()), true);
  expect(lengths.sizes() == ref(reduction.shape) && lengths.scalar_type() == v.scalar_type());
  return reduction;
}

std::tuple<Tensor, Tensor> weight_norm(const Tensor& v, const Tensor& lengths, int64_t dim) {
  const Reduction reduction = directions_of(v, lengths, dim);
  const std::array results{empty(v.sizes(), v.scalar_type()), reduction.make_result(wide_type(v.scalar_type()))};
  const auto expansion = [](Value v, Value lengths, const Dims& dims) {
    const Value norms = sqrt(sum(widen(v) * widen(v), dims));
    return std::vector{widen(v) * (widen(lengths) / norms), norms};
  };
  record("weight_norm", Kind::Sum, results, expansion, v, lengths, reduction.dims);
  return std::tuple_cat(results);
}

std::tuple<Tensor, Tensor> weight_norm_backward(const Tensor& grad, const Tensor& v, const Tensor& lengths,
                                                const Tensor& norms, int64_t dim) {
  const Reduction reduction = directions_of(v, lengths, dim);
  expect(alike(grad, v) && norms.sizes() == lengths.sizes() && norms.scalar_type() == wide_type(v.scalar_type()));
  const std::array results{empty(v.sizes(), v.scalar_type()), reduction.make_result(v.scalar_type())};
  const auto expansion = [](Value grad, Value v, Value lengths, Value norms, const Dims& dims) {
    const Value lengthwise = sum(widen(grad) * widen(v), dims) / norms;
    return std::vector{(widen(grad) - widen(v) * (lengthwise / norms)) * (widen(lengths) / norms), lengthwise};
  };
  record("weight_norm_backward", Kind::Sum, results, expansion, grad, v, lengths, norms, reduction.dims);
  return std::tuple_cat(results);
}

const Definitions kOps{
    {"native_layer_norm", layer_norm},       {"native_layer_norm_backward", layer_norm_backward},
    {"_fused_rms_norm", rms_norm},           {"_fused_rms_norm_backward", rms_norm_backward},
    {"_weight_norm_interface", weight_norm}, {"_weight_norm_interface_backward", weight_norm_backward},
};

}  // namespace
}  // namespace sinter::aten
