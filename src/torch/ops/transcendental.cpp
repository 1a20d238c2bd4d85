// Exponentials, logarithms and trigonometry.
#include <numbers>

#include "torch/ops/elementwise.h"
#include "torch/ops/formulas.h"

namespace sinter::aten {
namespace {

using MaybeValue = std::optional<Value>;
using std::numbers::pi;

Value log_add_exp2(Value a, Value b) {
  return maximum(a, b) + log_one_plus(exp(distance(a, b) * -std::numbers::ln2)) * std::numbers::log2e;
}

// x * logarithm, which is 0 at x = 0 unless y is NaN.
Value times_log(Value x, Value y, Value logarithm) { return where((x == 0) & ~is_nan(y), 0, x * logarithm); }

Value entropy(Value x) { return where(x < 0, -kInfinity, where(x == 0, 0, -x * log(x))); }

Value logit(Value x, MaybeValue eps) {
  if (eps) x = where(x < *eps, *eps, where(x > 1 - *eps, 1 - *eps, x));
  return log(x / (1 - x));
}

Value logit_backward(Value grad, Value x, MaybeValue eps) {
  const Value slope = grad / (x * (1 - x));
  return eps ? where((x >= *eps) & (x <= 1 - *eps), slope, 0) : where((x >= 0) & (x <= 1), slope, kNaN);
}

// A negative eps means none.
void prepare_logit(Call& call) {
  const std::optional<c10::Scalar>& eps = call.terms.back().number;
  if (eps && eps->toDouble() < 0) call.terms.pop_back();
}

Value sinc(Value x) { return where(x == 0, 1, map(Op::Sin, x * pi) / (x * pi)); }

const Rows kRows{
    {"exp", kToFloat, unary<Op::Exp>},
    {"exp2", kToFloat, unary<Op::Exp2>},
    {"expm1", kToFloat, exp_minus_one},
    {"log", kToFloat, unary<Op::Log>},
    {"log2", kToFloat, unary<Op::Log2>},
    {"log10", kToFloat, unary<Op::Log10>},
    {"log1p", kToFloat, log_one_plus},
    {"logaddexp", kFloats, log_add_exp},
    {"logaddexp2", kFloats, log_add_exp2},
    {"xlogy", kToFloat, [](Value x, Value y) { return times_log(x, y, log(y)); }},
    {"special_xlog1py", kToFloat, [](Value x, Value y) { return times_log(x, y, log_one_plus(y)); }},
    {"special_entr", kToFloat, entropy},
    {"logit", kToFloat | kRoundedSettings, logit, prepare_logit},
    {"logit_backward", kFloats, logit_backward, prepare_logit},

    {"sin", kToFloat, unary<Op::Sin>},
    {"cos", kToFloat, unary<Op::Cos>},
    {"tan", kToFloat, unary<Op::Tan>},
    {"asin", kToFloat, unary<Op::Asin>},
    {"acos", kToFloat, unary<Op::Acos>},
    {"atan", kToFloat, unary<Op::Atan>},
    {"atan2", kToFloat, binary<Op::Atan2>},
    {"sinc", kToFloat, sinc},
    {"sinh", kToFloat, unary<Op::Sinh>},
    {"cosh", kToFloat, unary<Op::Cosh>},
    {"tanh", kToFloat, unary<Op::Tanh>},
    {"asinh", kToFloat, unary<Op::Asinh>},
    {"acosh", kToFloat, unary<Op::Acosh>},
    {"atanh", kToFloat, unary<Op::Atanh>},
};

}  // namespace
}  // namespace sinter::aten
