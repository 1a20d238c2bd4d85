// Activation functions and their gradients.
#include <ATen/WrapDimUtils.h>

#include <numbers>

#include "torch/define.h"
#include "torch/ops/elementwise.h"
#include "torch/ops/formulas.h"
#include "torch/ops/operands.h"
#include "torch/record.h"

namespace sinter::aten {
namespace {

constexpr int kActivation = kFloats | kExactOut;

// ---- GELU

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
constexpr double kPeakDensity = std::numbers::inv_sqrtpi * kRootHalf;
// The tanh form is x * sigmoid(x * (kLinear + kCubic * x^2)), as (1 + tanh(u)) / 2 = sigmoid(2 u).
constexpr double kLinear = 4 * kPeakDensity;
constexpr double kCubic = kLinear * 0.044715;

Value normal_cdf(Value x) { return fma(erf(x * kRootHalf), 0.5, 0.5); }

// The same from the bell curve exp(-x^2 / 2), which a gradient needs anyway. It is good to 1e-7: formula 7.1.26 of the
// Handbook of Mathematical Functions.
Value normal_cdf(Value x, Value bell) {
  if (x.dtype() == DType::F64) return normal_cdf(x);
  constexpr std::array kHalfSeries{0.5307027145, -0.7265760135, 0.7107068705, -0.142248368, 0.127414796};
  const Value t = 1 / fma(abs(x), 0.3275911 * kRootHalf, 1);
  const Value tail = polynomial(t, kHalfSeries) * t * bell;
  return where(x < 0, tail, 1 - tail);
}

Value gelu(Value x, bool tanh_form) {
  return tanh_form ? x / (1 + exp(x * fma(x * x, -kCubic, -kLinear))) : x * normal_cdf(x);
}

Value gelu_backward(Value grad, Value x, bool tanh_form) {
  if (tanh_form) {
    const Value gate = 1 / (1 + exp(x * fma(x * x, -kCubic, -kLinear)));
    return grad * fma(x * gate * (1 - gate), fma(x * x, 3 * kCubic, kLinear), gate);
  }
  const Value bell = exp(x * x * -0.5);
  return grad * fma(x * kPeakDensity, bell, normal_cdf(x, bell));
}

void prepare_gelu(Call& call) {
  expect(call.word == "none" || call.word == "tanh");
  call.choose(call.word == "tanh");
}

// ---- Other smooth ones

Value silu_backward(Value grad, Value x) {
  const Value gate = sigmoid(x);
  return grad * gate * fma(x, 1 - gate, 1);
}

// tanh(log(1 + e^x)) as a quotient of exponentials. It is 1 long before they overflow.
Value mish_gate(Value x) {
  const Value e = exp(minimum(x, 20));
  const Value grown = e * (e + 2);
  return grown / (grown + 2);
}

Value mish_backward(Value grad, Value x) {
  const Value gate = mish_gate(x);
  return grad * (gate + x * sigmoid(x) * (1 - gate * gate));
}

Value softplus(Value x, Value beta, Value threshold) {
  return where(x * beta > threshold, x, log_one_plus(exp(x * beta)) / beta);
}

Value softplus_backward(Value grad, Value x, Value beta, Value threshold) {
  return where(x * beta > threshold, grad, grad * sigmoid(x * beta));
}

Value elu(Value x, Value alpha, Value scale, Value input_scale) {
  return where(x < 0, exp_minus_one(x * input_scale) * (alpha * scale), x * scale);
}

Value elu_backward(Value grad, Value alpha, Value scale, Value input_scale, bool is_result, Value x) {
  const Value curve = is_result ? x + alpha * scale : alpha * scale * exp(x * input_scale);
  return grad * where(x > 0, scale, input_scale * curve);
}

// A result tells its input's sign only if the slope, the term at kSlope, is not negative.
template <size_t kSlope>
void expect_invertible(Call& call) {
  const c10::Scalar& slope = *call.terms[kSlope].number;
  expect(call.choices[0] == 0 || (!slope.isComplex() && slope.toDouble() >= 0));
}

std::tuple<Tensor, Tensor> log_sigmoid_forward(const Tensor& x) {
  expect(x.is_floating_point());
  const Tensor result = empty(x.sizes(), x.scalar_type());
  const Tensor buffer = empty(x.sizes(), x.scalar_type());
  const auto formula = [](Value x) {
    const Value decay = exp(-abs(widen(x)));
    return std::vector{minimum(widen(x), 0) - log_one_plus(decay), decay};
  };
  record("log_sigmoid", Kind::Exact, {result, buffer}, formula, x);
  return {result, buffer};
}

Value log_sigmoid_backward(Value grad, Value x, Value decay) { return grad * where(x < 0, 1, decay) / (1 + decay); }

// ---- Piecewise ones

Value leaky_relu(Value x, Value slope) { return where(x > 0, x, x * slope); }
Value leaky_relu_backward(Value grad, Value x, Value slope) { return where(x > 0, grad, grad * slope); }

std::tuple<Tensor, Tensor> prelu_backward(const Tensor& grad, const Tensor& x, const Tensor& weight) {
  const ScalarType type = x.scalar_type();
  expect(x.is_floating_point() && grad.scalar_type() == type && weight.scalar_type() == type);
  Dims sizes;
  for (const Tensor* operand : {&x, &weight, &grad}) broadcast_into(sizes, operand->sizes());
  const Tensor x_grad = empty_result(sizes, type, {&x, &weight, &grad});
  const Tensor weight_grad = empty_result(sizes, type, {&x, &weight, &grad});
  const auto formula = [](Value grad, Value x, Value weight) {
    return std::vector{leaky_relu_backward(grad, x, weight), where(x > 0, 0, x * grad)};
  };
  record("prelu_backward", Kind::Exact, {x_grad, weight_grad}, formula, grad, x, weight);
  return {x_grad, weight_grad};
}

Value relu6_of_shifted(Value x) { return minimum(maximum(x + 3, 0), 6); }
Value hardswish_backward(Value grad, Value x) { return where(x <= -3, 0, where(x >= 3, grad, grad * (x / 3 + 0.5))); }

Value hardtanh_backward(Value grad, Value x, Value low, Value high) { return where((x > low) & (x < high), grad, 0); }

Value softshrink(Value x, Value width) { return where(abs(x) <= width, 0, x - copy_sign(width, x)); }
Value shrink_backward(Value grad, Value x, Value width) { return where(abs(x) > width, grad, 0); }

void prepare_softshrink(Call& call) {
  const c10::Scalar& width = *call.terms[1].number;
  expect(!width.isComplex() && width.toDouble() >= 0 && width.toDouble() <= largest(call.type));
}

// ---- Gated linear units

// The first half of x along `dim`, as a view. It has the result's shape.
Tensor first_half(const Tensor& x, int64_t dim) {
  expect(x.is_floating_point() && x.size(dim) % 2 == 0);
  return x.narrow(dim, 0, x.size(dim) / 2);
}

Value half_of(Value x, int64_t dim, int64_t which) {
  return widen(slice(x, dim, which * x.size(dim) / 2, x.size(dim) / 2));
}

Tensor glu(const Tensor& x, int64_t dim) {
  expect(x.dim() > 0);
  dim = at::maybe_wrap_dim(dim, x.dim());
  const Tensor half = first_half(x, dim);
  Tensor result = empty_result(dims_of(half.sizes()), x.scalar_type(), {&half});
  const auto formula = [](Value x, int64_t dim) { return half_of(x, dim, 0) * sigmoid(half_of(x, dim, 1)); };
  record("glu", Kind::Exact, {result}, formula, x, dim);
  return result;
}

Tensor glu_backward(const Tensor& grad, const Tensor& x, int64_t dim) {
  expect(x.dim() > 0 && grad.scalar_type() == x.scalar_type());
  dim = at::maybe_wrap_dim(dim, x.dim());
  expect(grad.sizes() == first_half(x, dim).sizes());
  Tensor result = empty(x.sizes(), x.scalar_type());
  const auto formula = [](Value grad, Value x, int64_t dim) {
    const Value gate = sigmoid(half_of(x, dim, 1));
    const Value gated = widen(grad) * gate;
    return concat({gated, gated * (1 - gate) * half_of(x, dim, 0)}, dim);
  };
  record("glu_backward", Kind::Exact, {result}, formula, grad, x, dim);
  return result;
}

const Rows kRows{
    {"gelu", kActivation, gelu, prepare_gelu},
    {"gelu_backward", kFloats | kSameTypes, gelu_backward, prepare_gelu},
    {"sigmoid", kToFloat, [](Value x) { return sigmoid(x); }},
    {"sigmoid_backward", kFloats, [](Value grad, Value y) { return grad * (1 - y) * y; }},
    {"tanh_backward", kFloats, [](Value grad, Value y) { return grad * fma(-y, y, 1); }},
    {"silu", kActivation, [](Value x) { return x / (1 + exp(-x)); }},
    {"silu_backward", kFloats, silu_backward},
    {"mish", kActivation, [](Value x) { return x * mish_gate(x); }},
    {"mish_backward", kFloats | kSameTypes, mish_backward},
    {"softplus", kActivation, softplus},
    {"softplus_backward", kFloats, softplus_backward},
    {"elu", kActivation, elu},
    {"elu_backward", kFloats, elu_backward, expect_invertible<1>},
    {"log_sigmoid_backward", kActivation | kSameTypes, log_sigmoid_backward},

    {"relu", kNumbers | kExactOut, [](Value x) { return where(x < 0, 0, x); }},
    {"threshold", kNumbers, [](Value x, Value threshold, Value fill) { return where(x <= threshold, fill, x); },
     [](Call& call) { expect(fits(*call.terms[2].number, call.type)); }},
    {"threshold_backward", kNumbers | kSecondLeads,
     [](Value grad, Value x, Value threshold) { return where(x <= threshold, 0, grad); }},
    {"leaky_relu", kActivation, leaky_relu},
    {"leaky_relu_backward", kFloats | kSecondLeads, leaky_relu_backward, expect_invertible<2>},
    {"_prelu_kernel", kFloats, leaky_relu, [](Call& call) { expect(call.terms[1].type == call.type); }},
    {"hardtanh", kNumbers | kExactOut | kRoundedSettings,
     [](Value x, Value low, Value high) { return minimum(maximum(x, low), high); }},
    {"hardtanh_backward", kFloats, hardtanh_backward},
    {"hardsigmoid", kActivation, [](Value x) { return relu6_of_shifted(x) / 6; }},
    {"hardsigmoid_backward", kFloats, [](Value grad, Value x) { return where(abs(x) < 3, grad * (1.0 / 6), 0); }},
    {"hardswish", kActivation, [](Value x) { return x * relu6_of_shifted(x) / 6; }},
    {"hardswish_backward", kFloats, hardswish_backward},
    {"hardshrink", kActivation | kRoundedSettings, [](Value x, Value width) { return where(abs(x) <= width, 0, x); }},
    {"hardshrink_backward", kFloats | kRoundedSettings, shrink_backward},
    {"softshrink", kActivation | kRoundedSettings, softshrink, prepare_softshrink},
    {"softshrink_backward", kFloats | kRoundedSettings, shrink_backward},
};

const Definitions kOps{
    {"log_sigmoid_forward", log_sigmoid_forward},
    {"_prelu_kernel_backward", prelu_backward},
    {"glu", glu},
    {"glu_backward", glu_backward},
};

}  // namespace
}  // namespace sinter::aten
