// Softmax and its relatives. All subtract the row's largest element first, so that no exponential overflows.
#include "torch/define.h"
#include "torch/ops/formulas.h"
#include "torch/ops/operands.h"
#include "torch/ops/reduction.h"

namespace sinter::aten {
namespace {

enum class Form : uint8_t {
  Plain,
  Log,
  Safe,  // gives zeros, not NaNs, for a row that a mask has hidden entirely
};

Value take_softmax(Value x, const Dims& dims, Form form) {
  const Value peak = reduce(Op::Max, x, dims);
  const Value shifted = x - peak;
  const Value weights = exp(shifted);
  const Value total = sum(weights, dims);
  if (form == Form::Log) return shifted - log(total);
  const Value shares = weights * (1 / total);
  return form == Form::Safe ? where(peak == -kInfinity, 0, shares) : shares;
}

Tensor record_softmax(const char* name, Form form, const Tensor& x, int64_t dim, ScalarType type) {
  expect(at::isFloatingType(type));
  Tensor result = empty(x.sizes(), type);
  const auto expansion = [](Value x, const Dims& dims, Form form, DType dtype) {
    return take_softmax(widen(cast(x, dtype)), dims, form);
  };
  record(name, Kind::Sum, result, expansion, x, wrap_dims(dim, x.dim()), form, dtype_of(type));
  return result;
}

template <Form kForm>
Tensor softmax(const Tensor& x, int64_t dim, bool half_to_float) {
  expect(!half_to_float);
  return record_softmax(kForm == Form::Log ? "log_softmax" : "softmax", kForm, x, dim, x.scalar_type());
}

Tensor safe_softmax(const Tensor& x, int64_t dim, std::optional<ScalarType> type) {
  return record_softmax("safe_softmax", Form::Safe, x, dim, type.value_or(x.scalar_type()));
}

template <Form kForm>
Tensor softmax_backward(const Tensor& grad, const Tensor& output, int64_t dim, ScalarType input_type) {
  expect(grad.is_floating_point() && grad.sizes() == output.sizes());
  expect(grad.scalar_type() == input_type && output.scalar_type() == input_type);
  Tensor result = empty(grad.sizes(), input_type);
  const auto expansion = [](Value narrow_grad, Value output, const Dims& dims) {
    const Value grad = widen(narrow_grad);
    const Value y = widen(output);
    return kForm == Form::Log ? grad - exp(y) * sum(grad, dims) : y * (grad - sum(grad * y, dims));
  };
  record(kForm == Form::Log ? "log_softmax_backward" : "softmax_backward", Kind::Sum, result, expansion, grad, output,
         wrap_dims(dim, grad.dim()));
  return result;
}

Tensor log_sum_exp(const Tensor& x, const std::vector<int64_t>& dims, bool keep_dims) {
  expect(!dims.empty() || keep_dims || x.dim() == 0);
  const Reduction reduction = reduction_over(x, dims, keep_dims);
  Tensor result = reduction.make_result(float_type(x.scalar_type()));
  const auto expansion = [](Value input, const Dims& dims, DType dtype) {
    const Value x = cast(input, widened(dtype));
    const Value peak = reduce(Op::Max, x, dims);
    const Value shift = where(abs(peak) == kInfinity, 0, peak);
    return log(sum(exp(x - shift), dims)) + shift;
  };
  record_reduction("logsumexp", result, reduction, expansion, x, dtype_of(result.scalar_type()));
  return result;
}

const Definitions kOps{
    {"_softmax", softmax<Form::Plain>},
    {"_log_softmax", softmax<Form::Log>},
    {"_safe_softmax", safe_softmax},
    {"_softmax_backward_data", softmax_backward<Form::Plain>},
    {"_log_softmax_backward_data", softmax_backward<Form::Log>},
    {"logsumexp", log_sum_exp},
};

}  // namespace
}  // namespace sinter::aten
