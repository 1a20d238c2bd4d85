// The fused optimizers and the gradient scaler's ops. Each parameter's step is one instruction.
#include <torch/library.h>

#include <algorithm>
#include <cmath>

#include "torch/define.h"
#include "torch/ops/foreach.h"
#include "torch/ops/formulas.h"
#include "torch/ops/operands.h"
#include "torch/record.h"

namespace sinter::aten {
namespace {

using Tensors = std::vector<Tensor>;
using MaybeTensor = std::optional<Tensor>;
using Values = std::vector<Value>;
using MaybeValue = std::optional<Value>;

bool is_single(const Tensor& x, ScalarType type) { return on_device(x) && x.numel() == 1 && x.scalar_type() == type; }
Value single(Value x, DType type) { return cast(reshape(x, {}), type); }

// ---- What the optimizers share

// The arguments that all of them take.
struct Shared {
  Shared(const c10::IValue& rate, double weight_decay, bool maximize, MaybeTensor grad_scale, MaybeTensor found_inf)
      : weight_decay(weight_decay),
        maximize(maximize),
        grad_scale(std::move(grad_scale)),
        found_inf(std::move(found_inf)) {
    if (!rate.isTensor()) {
      host_rate = rate.toDouble();
    } else if (on_device(rate.toTensor())) {
      device_rate = rate.toTensor();
      expect(device_rate->numel() == 1 && device_rate->is_floating_point());
    } else {
      host_rate = rate.toTensor().item().toDouble();
    }
    if (present(this->grad_scale)) expect(is_single(*this->grad_scale, ScalarType::Float));
    if (present(this->found_inf)) expect(is_single(*this->found_inf, ScalarType::Float));
  }

  double host_rate = 0;
  MaybeTensor device_rate;
  double weight_decay;
  bool maximize;
  MaybeTensor grad_scale;
  MaybeTensor found_inf;
};

// One parameter's step, as a rule sees it and changes it.
struct Step {
  Value parameter;
  Value gradient;  // unscaled, and pointing uphill
  Values states;
  Value rate;
  MaybeValue weight_decay;  // empty for zero

  Value operator()(Number number) const { return number.as(parameter.dtype()); }
  // The gradient with the L2 penalty's added.
  Value penalized() const { return weight_decay ? fma(parameter, *weight_decay, gradient) : gradient; }
};

// `lists` are the parameters, their gradients and each kind of state.
void expect_matching(c10::ArrayRef<const Tensors*> lists) {
  const Tensors& parameters = *lists[0];
  for (const Tensors* list : lists) {
    expect(list->size() == parameters.size());
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Tensor& x = (*list)[i];
      expect(on_device(x) && is_float(dtype_of(x.scalar_type())) && x.scalar_type() == parameters[i].scalar_type());
      expect(x.sizes() == parameters[i].sizes());
      at::assert_no_internal_overlap(x);
    }
  }
}

void expect_counts(const Tensors& counts, const Tensors& parameters) {
  expect(counts.size() == parameters.size());
  for (const Tensor& count : counts) expect(on_device(count) && count.numel() == 1 && count.is_floating_point());
}

// Records `rule(step, arguments...)` for the parameter at `index`. Nothing changes if the scaler found an infinity.
template <class Rule, class... Arguments>
void record_step(const char* name, c10::ArrayRef<const Tensors*> lists, size_t index, const Shared& shared,
                 Rule /*rule*/, const Arguments&... arguments) {
  Tensors tensors;
  tensors.reserve(lists.size());
  for (const Tensors* list : lists) tensors.push_back((*list)[index]);
  c10::SmallVector<Tensor, 5> outputs(tensors.begin(), tensors.end());
  if (!present(shared.grad_scale)) outputs.erase(outputs.begin() + 1);

  const auto expansion = [](Values old, Number host_rate, MaybeValue device_rate, bool decays, Number weight_decay,
                            bool maximize, MaybeValue grad_scale, MaybeValue found_inf, auto... rest) {
    for (Value& x : old) x = widen(x);
    const DType type = old[0].dtype();
    const Value unscaled = grad_scale ? old[1] / single(*grad_scale, type) : old[1];
    Step step{.parameter = old[0],
              .gradient = maximize ? -unscaled : unscaled,
              .states = Values(old.begin() + 2, old.end()),
              .rate = device_rate ? single(*device_rate, type) : host_rate.as(type),
              .weight_decay = decays ? MaybeValue(weight_decay.as(type)) : std::nullopt};
    Rule{}(step, rest...);
    Values results{step.parameter, unscaled};
    results.insert(results.end(), step.states.begin(), step.states.end());
    for (size_t i = 0; found_inf && i < results.size(); ++i) {
      results[i] = where(single(*found_inf, DType::F32) == 1, old[i], results[i]);
    }
    if (!grad_scale) results.erase(results.begin() + 1);
    return results;
  };
  record(name, Kind::Exact, outputs, expansion, tensors, shared.host_rate, shared.device_rate, shared.weight_decay != 0,
         shared.weight_decay, shared.maximize, shared.grad_scale, shared.found_inf, arguments...);
}

// ---- The optimizers

// The betas come as 1 - beta and log(beta), since float32 keeps few digits of a beta's distance from 1.
void step_adam(Step& step, bool decoupled, Number gain1, Number beta2, Number gain2, Number eps, Value correction1,
               Value correction2) {
  const Value gradient = decoupled ? step.gradient : step.penalized();
  if (decoupled && step.weight_decay) step.parameter = step.parameter * (1 - step.rate * *step.weight_decay);
  Values& states = step.states;
  states[0] = interpolate(states[0], gradient, step(gain1));
  states[1] = fma(step(gain2) * gradient, gradient, states[1] * step(beta2));
  if (states.size() > 2) states[2] = maximum(states[2], states[1]);
  const Value spread = fma(sqrt(states.back()), 1 / sqrt(correction2), step(eps));
  step.parameter = step.parameter - step.rate / correction1 * states[0] / spread;
}

constexpr auto kAdamRule = [](Step& step, bool decoupled, Value count, Number gain1, Number log_beta1, Number beta2,
                              Number gain2, Number log_beta2, Number eps) {
  const auto correction = [&](Number log_beta) {
    return -exp_minus_one(single(count, step.parameter.dtype()) * step(log_beta));
  };
  step_adam(step, decoupled, gain1, beta2, gain2, eps, correction(log_beta1), correction(log_beta2));
};

// The step of Adam's default form, which counts on the CPU. Returns false, with nothing changed, if it cannot take it.
bool default_adam(const Tensors& parameters, const Tensors& gradients, const Tensors& means, const Tensors& squares,
                  const Tensors& largest_squares, const Tensors& counts, double rate, double beta1, double beta2,
                  double weight_decay, double eps, bool maximize, bool decoupled) {
  c10::SmallVector<const Tensors*, 5> lists{&parameters, &gradients, &means, &squares};
  if (!largest_squares.empty()) lists.push_back(&largest_squares);
  // With 16-bit parameters, that form rounds after each of its ops.
  const auto is_wide = [](const Tensor& x) { return x.itemsize() >= sizeof(float); };
  const auto is_count = [](const Tensor& x) { return x.is_cpu() && x.dim() == 0 && x.scalar_type() == at::kFloat; };
  try {
    expect_matching(lists);
    expect(counts.size() == parameters.size() && std::ranges::all_of(counts, is_count));
    expect(std::ranges::all_of(parameters, is_wide));
  } catch (const Declined&) {
    return false;
  }
  const auto rule = [](Step& step, bool decoupled, Number gain1, Number beta2, Number gain2, Number eps,
                       Number correction1, Number correction2) {
    step_adam(step, decoupled, gain1, beta2, gain2, eps, step(correction1), step(correction2));
  };
  const Shared shared(rate, weight_decay, maximize, {}, {});
  for (size_t i = 0; i < parameters.size(); ++i) {
    for (const Tensors* list : lists) {
      if (list != &gradients) count_write((*list)[i]);
    }
    const double count = ++*counts[i].mutable_data_ptr<float>();
    record_step("adam", lists, i, shared, rule, decoupled, 1 - beta1, beta2, 1 - beta2, eps, 1 - std::pow(beta1, count),
                1 - std::pow(beta2, count));
  }
  return true;
}

TORCH_LIBRARY_FRAGMENT(sinter, library) { library.def("default_adam", default_adam); }

template <bool kDecoupled>
void adam(const Tensors& parameters, const Tensors& gradients, const Tensors& means, const Tensors& squares,
          const Tensors& largest_squares, const Tensors& counts, const c10::IValue& rate, double beta1, double beta2,
          double weight_decay, double eps, bool amsgrad, bool maximize, const MaybeTensor& grad_scale,
          const MaybeTensor& found_inf) {
  const Shared shared(rate, weight_decay, maximize, grad_scale, found_inf);
  c10::SmallVector<const Tensors*, 5> lists{&parameters, &gradients, &means, &squares};
  if (amsgrad) lists.push_back(&largest_squares);
  expect((amsgrad || largest_squares.empty()) && beta1 >= 0 && beta2 >= 0);
  expect_matching(lists);
  expect_counts(counts, parameters);
  const double log_beta1 = std::log(beta1);
  const double log_beta2 = std::log(beta2);
  for (size_t i = 0; i < parameters.size(); ++i) {
    record_step(kDecoupled ? "_fused_adamw" : "_fused_adam", lists, i, shared, kAdamRule, kDecoupled, counts[i],
                1 - beta1, log_beta1, beta2, 1 - beta2, log_beta2, eps);
  }
}

constexpr auto kSgdRule = [](Step& step, Number momentum, Number gain, bool nesterov, bool first) {
  Value direction = step.penalized();
  if (!step.states.empty()) {
    Value& velocity = step.states[0];
    velocity = first ? direction : fma(velocity, step(momentum), direction * step(gain));
    direction = nesterov ? fma(velocity, step(momentum), direction) : velocity;
  }
  step.parameter = fma(direction, -step.rate, step.parameter);
};

void sgd(const Tensors& parameters, const Tensors& gradients, const Tensors& velocities, double weight_decay,
         double momentum, const c10::IValue& rate, double dampening, bool nesterov, bool maximize, bool first,
         const MaybeTensor& grad_scale, const MaybeTensor& found_inf) {
  const Shared shared(rate, weight_decay, maximize, grad_scale, found_inf);
  c10::SmallVector<const Tensors*, 3> lists{&parameters, &gradients};
  if (momentum != 0) lists.push_back(&velocities);
  expect(momentum != 0 || velocities.empty());
  expect_matching(lists);
  for (size_t i = 0; i < parameters.size(); ++i) {
    record_step("_fused_sgd", lists, i, shared, kSgdRule, momentum, 1 - dampening, nesterov, first);
  }
}

constexpr auto kAdagradRule = [](Step& step, Value count, Number rate_decay, Number eps) {
  const Value gradient = step.penalized();
  const Value rate = step.rate / fma(single(count, gradient.dtype()) - 1, step(rate_decay), 1);
  step.states[0] = fma(gradient, gradient, step.states[0]);
  step.parameter = step.parameter - rate * gradient / (sqrt(step.states[0]) + step(eps));
};

void adagrad(const Tensors& parameters, const Tensors& gradients, const Tensors& sums, const Tensors& counts,
             const c10::IValue& rate, double rate_decay, double weight_decay, double eps, bool maximize,
             const MaybeTensor& grad_scale, const MaybeTensor& found_inf) {
  const Shared shared(rate, weight_decay, maximize, grad_scale, found_inf);
  const std::array lists{&parameters, &gradients, &sums};
  expect_matching(lists);
  expect_counts(counts, parameters);
  for (size_t i = 0; i < parameters.size(); ++i) {
    record_step("_fused_adagrad", lists, i, shared, kAdagradRule, counts[i], rate_decay, eps);
  }
}

// ---- The gradient scaler

void check_and_unscale(const Tensors& gradients, const Tensor& found_inf, const Tensor& inverse_scale) {
  if (gradients.empty()) return;
  expect(is_single(found_inf, ScalarType::Float) && is_single(inverse_scale, ScalarType::Float));
  expect_matching({&gradients});
  // One instruction for all the checks: a flag passed from each to the next would make them wait for each other.
  const auto check = [](const Values& gradients, Value found) {
    Values flags;
    for (const Value x : gradients) {
      const Value bad = cast(~(abs(widen(x)) < kInfinity), DType::F32);
      flags.push_back(reshape(sum(bad, range(0, x.rank())), {1}));
    }
    return where(reshape(sum(concat(flags, 0), {0}), {}) > 0, 1, found);
  };
  record("_amp_non_finite_check", Kind::Sum, {found_inf}, check, gradients, found_inf);
  const auto unscale = [](Value x, Value factor) { return widen(x) * single(factor, widened(x.dtype())); };
  for (const Tensor& x : gradients) record("_amp_unscale", Kind::Exact, {x}, unscale, x, inverse_scale);
}

Tensor update_scale(const Tensor& scale, const Tensor& streak, const Tensor& found_inf, double growth, double backoff,
                    int64_t interval) {
  expect(is_single(scale, ScalarType::Float) && is_single(streak, ScalarType::Int));
  expect(is_single(found_inf, ScalarType::Float) && fits(interval, ScalarType::Int));
  const auto formula = [](Value scale, Value streak, Value found_inf, Number growth, Number backoff, Number interval) {
    const Value failed = single(found_inf, DType::F32) != 0;
    const Value due = single(streak, DType::I32) + 1 == interval.as(DType::I32);
    const Value grown = scale * growth.as(DType::F32);
    const Value kept = where(due & (abs(grown) < kInfinity), grown, scale);
    return Values{where(failed, scale * backoff.as(DType::F32), kept), where(failed | due, 0, streak + 1)};
  };
  record("_amp_update_scale", Kind::Exact, {scale, streak}, formula, scale, streak, found_inf, growth, backoff,
         c10::Scalar(interval));
  return scale;
}

const Definitions kOps{
    {"_fused_adam_", adam<false>},
    {"_fused_adam_.tensor_lr", adam<false>},
    {"_fused_adamw_", adam<true>},
    {"_fused_adamw_.tensor_lr", adam<true>},
    {"_fused_sgd_", sgd},
    {"_fused_sgd_.tensor_lr", sgd},
    {"_fused_adagrad_", adagrad},
    {"_fused_adagrad_.tensor_lr", adagrad},
    {"_amp_foreach_non_finite_check_and_unscale_", check_and_unscale},
    {"_amp_update_scale_", update_scale},
};

}  // namespace
}  // namespace sinter::aten
