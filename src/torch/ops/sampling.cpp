// Distributions that take rejection or sorting. A kernel cannot loop until it succeeds, so each element gets enough
// tries that all fail less than once in ten million.
#include <bit>

#include "torch/define.h"
#include "torch/ops/approximation.h"
#include "torch/ops/check_elements.h"
#include "torch/ops/draw.h"
#include "torch/ops/gamma.h"
#include "torch/ops/operands.h"
#include "torch/ops/ordering.h"
#include "torch/ops/shapes.h"

namespace sinter::aten {
namespace {

struct Try {
  Value value, is_accepted;
};

// One of `count` tries that is accepted. They draw in turns from 1 on. Each is a launch, and all share their kernels.
Value accepted_try(const Draw& draw, int count, Value otherwise, const std::function<Try(const Draw&)>& attempt) {
  for (int turn = 1; turn <= count; ++turn) {
    const auto [value, is_accepted] = attempt(draw.in_turn(turn));
    otherwise = arrange(broadcast(where(is_accepted, value, otherwise), draw.shape), range(0, std::ssize(draw.shape)));
  }
  return otherwise;
}

// Marsaglia and Tsang's method, which accepts 95% of its tries. It gives the logarithm, which does not underflow.
Value log_gamma_sample(const Draw& draw, Value shape) {
  constexpr int kTries = 6;
  const Value d = where(shape < 1, shape + 1, shape) - 1.0 / 3;
  const Value spread = 1 / sqrt(9 * d);
  const Value log_cube = accepted_try(draw, kTries, d.literal(0), [&](const Draw& own) -> Try {
    const Value x = own.normal();
    const Value step = x * spread;
    const Value cube = 3 * log_one_plus(step);
    return {cube, log(own.in_turn(own.turn + kTries).open_unit(0)) <
                      0.5 * x * x + d * (cube - step * (3 + step * (3 + step)))};
  });
  return log(d) + log_cube + where(shape < 1, log(draw.open_unit()) / shape, 0);
}

Value least_normal(Value like) { return like.literal(by_precision(like, 0x1p-126, 0x1p-1022)); }

Tensor gamma(const Tensor& shape, const Generator& generator) {
  expect(shape.is_floating_point());
  const auto formula = [](const Draw& draw, Value shape) {
    const Value x = exp(log_gamma_sample(draw, widen(shape)));
    return maximum(x, least_normal(x));
  };
  return sample("standard_gamma", empty(shape.sizes(), shape.scalar_type()), generator, formula, shape);
}

Tensor dirichlet(const Tensor& shape, const Generator& generator) {
  expect(shape.is_floating_point() && shape.dim() > 0);
  const auto formula = [](const Draw& draw, Value shape) {
    const Dims last{shape.rank() - 1};
    const Value logs = log_gamma_sample(draw, widen(shape));
    const Value weights = exp(logs - reduce(Op::Max, logs, last));
    return minimum(maximum(weights / sum(weights, last), least_normal(logs)),
                   by_precision(logs, 1 - 0x1p-24, 1 - 0x1p-53));
  };
  return sample<Kind::Sum>("dirichlet", empty(shape.sizes(), shape.scalar_type()), generator, formula, shape);
}

// ---- Counts. A mean below this takes inversion, and any other Hörmann's transformed rejection (1993).

constexpr double kLeastRejectedMean = 10;
constexpr int kCountTries = 14;

// `ratio(k)` is the probability of k over that of k - 1.
Value count_by_inversion(Value uniform, Value of_zero, const std::function<Value(int)>& ratio) {
  Value count = uniform.literal(0);
  Value term = of_zero;
  for (int k = 1; k <= 40; ++k) {
    uniform = uniform - term;
    term = term * ratio(k);
    // Rounding must not carry a draw on through the far tail.
    count = count + cast((uniform > 0) & (term > 1e-9), count.dtype());
  }
  return count;
}

// The hat function's shape, centre and height.
struct Hat {
  Value a, b, center, height;
};

Value count_by_rejection(const Draw& draw, const Hat& hat, const std::function<Value(Value)>& log_probability) {
  return accepted_try(draw, kCountTries, floor(hat.center), [&](const Draw& own) -> Try {
    const Value u = own.open_unit(0) - 0.5;
    const Value edge = 0.5 - abs(u);
    const Value k = floor((2 * hat.a / edge + hat.b) * u + hat.center);
    return {k, (k >= 0) & (log(own.open_unit(1) * hat.height / (hat.a / (edge * edge) + hat.b)) <= log_probability(k))};
  });
}

Tensor poisson(const Tensor& rates, const Generator& generator) {
  expect(rates.is_floating_point());
  check_elements("poisson", [] { return "a rate is negative or NaN."; }, [](Value x) { return ~(x >= 0); }, rates);
  const auto formula = [](const Draw& draw, Value rates) {
    const Value rate = widen(rates);
    const Value b = 0.931 + 2.53 * sqrt(rate);
    const Hat hat{0.02483 * b - 0.059, b, rate + 0.43, 1.1239 + 1.1328 / (b - 3.4)};
    return where(rate < kLeastRejectedMean,
                 count_by_inversion(
                     draw.open_unit(), exp(-rate), [&](int k) { return rate * (1.0 / k); }),
                 count_by_rejection(draw, hat, [&](Value k) { return log_poisson(k, rate); }));
  };
  return sample("poisson", empty(rates.sizes(), rates.scalar_type()), generator, formula, rates);
}

Value binomial_sample(const Draw& draw, Value trials, Value chance) {
  const Value n = widen(trials);
  const Value p = maximum(minimum(widen(chance), 1 - widen(chance)), 0);
  const Value mean = n * p;
  const Value spread = sqrt(mean * (1 - p));
  const Value b = 1.15 + 2.53 * spread;
  const Hat hat{0.0248 * b + 0.01 * p - 0.0873, b, mean + 0.5, (2.83 + 5.1 / b) * spread};
  const auto log_weight = [&](Value k) { return log_poisson(k, mean) + log_poisson(n - k, n - mean); };
  const Value peak = log_weight(floor(mean + p));
  const Value odds = p / (1 - p);
  const auto ratio = [&](int k) { return (n - (k - 1)) * odds * (1.0 / k); };
  const Value rare =
      where(mean < kLeastRejectedMean, count_by_inversion(draw.open_unit(), exp(n * log_one_plus(-p)), ratio),
            count_by_rejection(draw, hat, [&](Value k) { return where(k > n, -kInfinity, log_weight(k) - peak); }));
  return where(n <= 0, 0, where(widen(chance) > 0.5, n - rare, rare));
}

Tensor binomial(const Tensor& trials, const Tensor& chance, const Generator& generator) {
  expect(trials.is_floating_point() && chance.dtype() == trials.dtype() &&
         at::is_expandable_to(chance.sizes(), trials.sizes()));
  const auto formula = [](const auto&... operands) { return binomial_sample(operands...); };
  return sample("binomial", empty(trials.sizes(), trials.scalar_type()), generator, formula, trials, chance);
}

// ---- Choices

Tensor multinomial(const Tensor& weights, int64_t count, bool replaces, const Generator& generator) {
  expect(weights.is_floating_point() && (weights.dim() == 1 || weights.dim() == 2) && count > 0);
  expect(weights.size(-1) > 0 && weights.size(-1) <= int64_t{1} << 24 && (replaces || count <= weights.size(-1)));
  const auto is_invalid = [](Value weights) {
    const Value x = widen(weights);
    return ~((x >= 0) & (x < kInfinity) & (reduce(Op::Max, x, {x.rank() - 1}) > 0));
  };
  check_elements(
      "multinomial",
      [] { return "invalid multinomial distribution: a row holds inf, nan or an element < 0, or only zeros."; },
      is_invalid, weights);
  const auto formula = [](const Draw& draw, Value weights, bool replaces) {
    const Value rows = widen(as_rows(weights, weights.rank() - 1));
    const int64_t count = draw.shape.back();
    if (!replaces) {
      // A race in which each class arrives at an exponential time.
      const Value speeds = rows / -log(Draw{rows.shape(), draw.stream, rows.dtype()}.open_unit());
      return reshape(first_in_order(keys_of(speeds, true), count), draw.shape);
    }
    // The second scan keeps rounding from giving a class of no weight any width.
    const Value ends = scan(Op::Max, where(rows > 0, scan(Op::Add, rows, 1), 0), 1);
    const Value unit = Draw{{rows.size(0), count}, draw.stream, rows.dtype()}.open_unit();
    return reshape(count_below(ends / slice(ends, 1, rows.size(1) - 1, 1), unit, false), draw.shape);
  };
  Dims shape = dims_of(weights.sizes());
  shape.back() = count;
  Tensor result = sample<Kind::Sum>("multinomial", empty(ref(shape), at::kLong), generator, formula, weights, replaces);
  declare_range(result, 0, weights.size(-1) - 1);
  return result;
}

Tensor permutation(int64_t length, const Generator& generator, const Tensor& out) {
  expect(length >= 0 && (out.scalar_type() == at::kLong || length <= whole_numbers_of(out.scalar_type()).second + 1));
  const auto formula = [](const Draw& draw) {
    // With this many bits, any two keys are equal in at most one permutation of 2^16.
    const auto bits = std::min<int64_t>(64, round_up(2 * std::bit_width(static_cast<uint64_t>(draw.shape[0])) + 16, 4));
    return flatten(sorted_order({unsqueeze(draw.bits64(), 0), static_cast<int>(bits)}));
  };
  sample("randperm", out.resize_({length}), generator, formula);
  declare_range(out, 0, length - 1);
  return out;
}

const Definitions kOps{
    {"_standard_gamma", gamma}, {"_sample_dirichlet", dirichlet}, {"poisson", poisson},
    {"binomial", binomial},     {"multinomial", multinomial},     {"randperm.generator_out", permutation},
};

}  // namespace
}  // namespace sinter::aten
