// Dropout and random distributions. An element's bits depend only on the draw and on its place in row-major order.
#include "torch/ops/random.h"

#include <ATen/ops/leaky_relu.h>

#include <bit>
#include <numbers>

#include "torch/define.h"
#include "torch/ops/check_elements.h"
#include "torch/ops/draw.h"
#include "torch/ops/elementwise.h"
#include "torch/ops/formulas.h"
#include "torch/ops/operands.h"
#include "torch/record.h"

namespace sinter::aten {
namespace {

bool is_probability(double p) { return p >= 0 && p <= 1; }

// ---- Dropout and coins

Value scale_kept(Value x, Value mask, Value scale) { return x * where(mask, scale, 0); }

std::tuple<Tensor, Tensor> dropout(const Tensor& x, double p, std::optional<bool> train) {
  expect(x.is_floating_point() && is_probability(p));
  if (x.numel() == 0) return {x, empty(x.sizes(), x.scalar_type())};
  const Dims sizes = dims_of(x.sizes());
  const Tensor result = empty_result(sizes, x.scalar_type(), {&x});
  const Tensor mask = empty_result(sizes, ScalarType::Bool, {&x});
  if (!train.value_or(true)) {
    record("dropout", Kind::Exact, {result, mask}, [](Value x) { return std::vector{x, constant(1, DType::Bool)}; }, x);
    return {result, mask};
  }
  const auto formula = [](Value x, Number stream, Number threshold, Number scale) {
    const Value mask = keeps(mask_bits(x.shape(), stream), threshold);
    return std::vector{scale_kept(widen(x), mask, scale.as(widened(x.dtype()))), mask};
  };
  record("dropout", Kind::Exact, {result, mask}, formula, x, draw_stream({}), keep_threshold(p),
         p == 1 ? 0 : 1 / (1 - p));
  return {result, mask};
}

Tensor bernoulli(const Tensor& self, double p, const Generator& generator) {
  expect(is_probability(p));
  const auto formula = [](const Draw& draw, Number threshold) {
    return keeps(random_bits(draw.shape, draw.stream), threshold);
  };
  return sample("bernoulli", self, generator, formula, keep_threshold(1 - p));
}

Tensor bernoulli_each(const Tensor& self, const Tensor& p, const Generator& generator) {
  expect(p.is_floating_point() && at::is_expandable_to(p.sizes(), self.sizes()));
  if (is_host_number(p)) return bernoulli(self, read_number(p).toDouble(), generator);
  check_elements(
      "bernoulli", [] { return "a probability is outside [0, 1]."; }, [](Value p) { return ~((p >= 0) & (p <= 1)); },
      p);
  const auto formula = [](const Draw& draw, Value p) {
    return Draw{draw.shape, draw.stream, p.dtype()}.unit() < widen(p);
  };
  return sample("bernoulli", self, generator, formula, p);
}

Tensor bernoulli_out(const Tensor& p, const Generator& generator, const Tensor& out) {
  expect(p.is_floating_point());
  return bernoulli_each(out.resize_(p.sizes()), p, generator);
}

// Each negative element gets a slope of its own, which `noise` keeps for the gradient.
Tensor random_relu(const Tensor& x, const Tensor& noise, const c10::Scalar& low, const c10::Scalar& high, bool training,
                   const Generator& generator) {
  expect(x.is_floating_point() && noise.sizes() == x.sizes() && noise.dtype() == x.dtype());
  expect(scalar_of(low).f64 <= scalar_of(high).f64);
  if (!training) return at::leaky_relu(x, (low.toDouble() + high.toDouble()) / 2);
  const auto formula = [](const Draw& draw, Value x, Number low, Number high) {
    return where(x <= 0, fma(draw.unit(), draw(high) - draw(low), draw(low)), 1);
  };
  return x.mul(sample("rrelu", noise, generator, formula, x, low, high));
}

Tensor random_relu_in_place(const Tensor& x, const Tensor& noise, const c10::Scalar& low, const c10::Scalar& high,
                            bool training, const Generator& generator) {
  return x.copy_(random_relu(x, noise, low, high, training, generator));
}

// ---- Continuous distributions

Tensor uniform(const Tensor& self, double low, double high, const Generator& generator) {
  const double limit = largest(self.scalar_type());
  expect(self.is_floating_point() && -limit <= low && low <= high && high <= limit && high - low <= limit);
  const auto formula = [](const Draw& draw, Number low, Number high) {
    // Rounding may reach the upper bound, which is not in the range.
    const Value x = cast(fma(draw.unit(), draw(high) - draw(low), draw(low)), draw.type);
    return where(x >= high.as(draw.type), low.as(draw.type), x);
  };
  return sample("uniform", self, generator, formula, low, high);
}

Tensor normal(const Tensor& self, double mean, double deviation, const Generator& generator) {
  expect(self.is_floating_point() && deviation >= 0);
  const auto formula = [](const Draw& draw, Number mean, Number deviation) {
    return fma(draw.normal(), draw(deviation), draw(mean));
  };
  return sample("normal", self, generator, formula, mean, deviation);
}

void check_deviations(const Tensor& deviation) {
  check_elements(
      "normal", [] { return "all elements of std must be >= 0."; }, [](Value x) { return ~(x >= 0); }, deviation);
}

Tensor normal_with_means(const Tensor& mean, double deviation, const Generator& generator) {
  expect(mean.is_floating_point() && deviation >= 0);
  const auto formula = [](const Draw& draw, Value mean, Number deviation) {
    return fma(draw.normal(), draw(deviation), widen(mean));
  };
  return sample("normal", empty(mean.sizes(), mean.scalar_type()), generator, formula, mean, deviation);
}

Tensor normal_with_deviations(double mean, const Tensor& deviation, const Generator& generator) {
  expect(deviation.is_floating_point());
  check_deviations(deviation);
  const auto formula = [](const Draw& draw, Number mean, Value deviation) {
    return fma(draw.normal(), widen(deviation), draw(mean));
  };
  return sample("normal", empty(deviation.sizes(), deviation.scalar_type()), generator, formula, mean, deviation);
}

Tensor normal_with_both(const Tensor& mean, const Tensor& deviation, const Generator& generator) {
  if (is_host_number(deviation)) return normal_with_means(mean, read_number(deviation).toDouble(), generator);
  expect(mean.is_floating_point());
  Dims sizes = dims_of(mean.sizes());
  broadcast_into(sizes, deviation.sizes());
  check_deviations(deviation);
  const auto formula = [](const Draw& draw, Value mean, Value deviation) {
    return fma(draw.normal(), cast(deviation, draw.real()), widen(mean));
  };
  return sample("normal", empty(ref(sizes), mean.scalar_type()), generator, formula, mean, deviation);
}

Tensor log_normal(const Tensor& self, double mean, double deviation, const Generator& generator) {
  expect(self.is_floating_point() && deviation > 0);
  const auto formula = [](const Draw& draw, Number mean, Number deviation) {
    return exp(fma(draw.normal(), draw(deviation), draw(mean)));
  };
  return sample("log_normal", self, generator, formula, mean, deviation);
}

Tensor exponential(const Tensor& self, double rate, const Generator& generator) {
  expect(self.is_floating_point() && rate > 0);
  const auto formula = [](const Draw& draw, Number rate) { return -log(draw.open_unit()) / draw(rate); };
  return sample("exponential", self, generator, formula, rate);
}

Tensor cauchy(const Tensor& self, double median, double scale, const Generator& generator) {
  expect(self.is_floating_point() && scale > 0);
  const auto formula = [](const Draw& draw, Number median, Number scale) {
    return fma(map(Op::Tan, (draw.open_unit() - 0.5) * std::numbers::pi), draw(scale), draw(median));
  };
  return sample("cauchy", self, generator, formula, median, scale);
}

// ---- Whole numbers

Tensor geometric(const Tensor& self, double p, const Generator& generator) {
  expect(self.scalar_type() != ScalarType::Bool && p > 0 && p < 1);
  const auto formula = [](const Draw& draw, Number log_miss) {
    return map(Op::Ceil, log(draw.open_unit()) / draw(log_miss));
  };
  return sample("geometric", self, generator, formula, std::log1p(-p));
}

Tensor random_from(const Tensor& self, int64_t from, std::optional<int64_t> to, const Generator& generator) {
  const auto [lowest, highest] = whole_numbers_of(self.scalar_type());
  expect(!to || from < *to);
  const int64_t last = to ? *to - 1 : highest;
  expect(lowest <= from && from <= last && last <= highest);
  const uint64_t span = static_cast<uint64_t>(last) - static_cast<uint64_t>(from);
  if (span < INT64_MAX) {
    const auto formula = [](const Draw& draw, Number from, Number count) {
      return from.as(DType::I64) + shift_right_unsigned(draw.bits64(), 1) % count.as(DType::I64);
    };
    return sample("random", self, generator, formula, c10::Scalar(from), c10::Scalar(static_cast<int64_t>(span) + 1));
  }
  // No int64 holds the count, but the spans that matter here, 63 and 64 bits, are masks.
  expect((span & (span + 1)) == 0);
  const auto formula = [](const Draw& draw, Number from, Number mask) {
    return from.as(DType::I64) + (draw.bits64() & mask.as(DType::I64));
  };
  return sample("random", self, generator, formula, c10::Scalar(from), c10::Scalar(std::bit_cast<int64_t>(span)));
}

Tensor random_below(const Tensor& self, int64_t to, const Generator& generator) {
  return random_from(self, 0, to, generator);
}

Tensor random_any(const Tensor& self, const Generator& generator) { return random_from(self, 0, {}, generator); }

const Rows kRows{{"native_dropout_backward", kToFloat, scale_kept}};

const Definitions kOps{
    {"native_dropout", dropout},
    {"bernoulli_.float", bernoulli},
    {"bernoulli_.Tensor", bernoulli_each},
    {"bernoulli.out", bernoulli_out},
    {"rrelu_with_noise", random_relu},
    {"rrelu_with_noise_", random_relu_in_place},
    {"uniform_", uniform},
    {"normal_", normal},
    {"normal.Tensor_float", normal_with_means},
    {"normal.float_Tensor", normal_with_deviations},
    {"normal.Tensor_Tensor", normal_with_both},
    {"log_normal_", log_normal},
    {"exponential_", exponential},
    {"cauchy_", cauchy},
    {"geometric_", geometric},
    {"random_.from", random_from},
    {"random_.to", random_below},
    {"random_", random_any},
};

}  // namespace
}  // namespace sinter::aten
