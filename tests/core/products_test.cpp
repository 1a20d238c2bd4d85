// Matrix products and attention, in every precision.
#include <atomic>

#include "plan/attention.h"
#include "support.h"

namespace sinter::test {
namespace {

using kernel::Precision;

struct Format {
  DType dtype;
  Precision precision;
  double tolerance;  // for attention
};
const std::vector<Format> kFormats{{DType::F32, Precision::Full, 1e-4},
                                   {DType::F32, Precision::Tf32, 1e-2},
                                   {DType::BF16, Precision::Bf16, 8e-2},
                                   {DType::F16, Precision::F16, 1e-2},
                                   {DType::F64, Precision::Full, 1e-10}};

class Products : public OnMachine {
 protected:
  // Those that this machine has a way of its own for.
  std::vector<Format> formats() const {
    std::vector<Format> found = kFormats;
    std::erase_if(found, [&](const Format& format) {
      if (format.dtype == DType::F64) return !target_->capabilities().float64;
      return format.precision != Precision::Full && target_->capabilities().fragment(format.precision).m == 0;
    });
    return found;
  }
};
SINTER_TEST_ON_MACHINES(Products);

// x, as an operand that lies in memory in this format and this order.
Value stored(Value x, const Format& format, const Dims& order) {
  plan::Graph::current().precision = format.precision;
  return widen(arrange(cast(x, format.dtype), order));
}

std::vector<double> multiplied(const Tensor& a, const Tensor& b) {
  const int64_t k = b.shape[0];
  const int64_t n = b.shape[1];
  std::vector<double> c(a.shape[0] * n);
  for (int64_t i = 0; i < std::ssize(c); ++i) {
    for (int64_t p = 0; p < k; ++p) c[i] += a.values[i / n * k + p] * b.values[p * n + i % n];
  }
  return c;
}

TEST_P(Products, AreExactInEveryLayout) {
  for (const Format& format : formats()) {
    for (const Dims& size : std::vector<Dims>{{5, 3, 7}, {20, 600, 24}, {61, 43, 70}, {136, 232, 120}}) {
      const Tensor a = whole_numbers({size[0], size[1]});
      const Tensor b = whole_numbers({size[1], size[2]});
      const auto results = run({a, b}, [&](const auto& in) {
        return std::vector{contract(stored(in[0], format, {0, 1}), stored(in[1], format, {1, 0})),
                           contract(stored(in[0], format, {1, 0}), stored(in[1], format, {0, 1}))};
      });
      for (const Tensor& result : results) EXPECT_TRUE(close(result, multiplied(a, b))) << name_of(format.dtype);
    }
  }
}

TEST_P(Products, TakeComputedOperandsAndAnEpilogue) {
  const Tensor a = whole_numbers({110, 50});
  const Tensor b = whole_numbers({50, 100});
  std::vector<double> expected = multiplied(a, b);
  for (size_t i = 0; i < expected.size(); ++i) expected[i] = std::max(0.0, expected[i] + b.values[i % 100]);
  for (const Format& format : formats()) {
    const auto results = run({a, b}, [&](const auto& in) {
      // Operands in float32, which a narrower product must round, and which are reached through padding.
      const Value right = pad(stored(in[1], format, {0, 1}), {1, 0}, {2, 0});
      const Value product = contract(cast(pad(in[0], {0, 1}, {0, 2}), right.dtype()), right);
      return std::vector{maximum(product + cast(select(in[1], 0, 0), product.dtype()), 0)};
    });
    EXPECT_TRUE(close(results[0], expected)) << name_of(format.dtype);
  }
}

TEST_P(Products, AndSumsTakeIndicesPast32Bits) {
  constexpr int64_t kStep = int64_t{1} << 26;
  const Tensor a = whole_numbers({200, 20});
  const Tensor b = whole_numbers({20, 100});
  std::vector<double> expected = multiplied(a, b);
  std::vector<double> totals(200, 4950);
  for (size_t i = 0; i < expected.size(); ++i) {
    totals[i / 100] += expected[i] += static_cast<double>(i % 100);
  }
  const auto results = run({a, b}, [&](const auto& in) {
    const Value column = cast(slice(iota({100 * kStep}, 0, DType::I64), 0, 0, 100, kStep) >> 26, DType::F32);
    const Value product = arrange(contract(in[0], in[1]) + column, {0, 1});
    return std::vector{product, sum(product + column, {1})};
  });
  EXPECT_TRUE(close(results[0], expected));
  EXPECT_TRUE(close(results[1], totals));
}

TEST_P(Products, AreTheSameThroughALibrary) {
  int64_t& least = target_->capabilities().least_library_product;
  if (least == INT64_MAX) GTEST_SKIP() << "there is no library";
  least = 1;
  const Tensor a = whole_numbers({40, 24}, 1);
  const Tensor b = whole_numbers({24, 56}, 1);
  std::vector<double> biased = multiplied(a, b);
  for (size_t i = 0; i < biased.size(); ++i) biased[i] += b.values[i % 56];
  for (const Format& format : formats()) {
    const auto results = run({a, b}, [&](const auto& in) {
      const Value plain = contract(stored(in[0], format, {1, 0}), stored(in[1], format, {0, 1}));
      const Value product = contract(stored(in[0], format, {0, 1}), stored(in[1], format, {1, 0}));
      return std::vector{plain, stored(product + stored(select(in[1], 0, 0), format, {0}), format, {0, 1})};
    });
    EXPECT_TRUE(close(results[0], multiplied(a, b))) << name_of(format.dtype);
    EXPECT_TRUE(close(results[1], biased)) << name_of(format.dtype);
  }
}

TEST_P(Products, AreTheSameInShortBatches) {
  if (!target_->capabilities().is_gpu()) GTEST_SKIP() << "only a GPU's work is cut";
  target_->capabilities().cores = 1;
  target_->capabilities().most_effort = 100000;
  const Tensor a = whole_numbers({200, 24});
  const Tensor b = whole_numbers({24, 160});
  const auto results = run({a, b}, [&](const auto& in) {
    return std::vector{contract(in[0], in[1]), contract(arrange(-in[0], {0, 1}), arrange(-in[1], {0, 1}))};
  });
  for (const Tensor& result : results) EXPECT_TRUE(close(result, multiplied(a, b)));
}

TEST(Blas, TakesLargeProductsOnly) {
  using Sgemm = void(int, int, int, int, int, int, float, const float*, int, const float*, int, float, float*, int);
  static Sgemm* real = nullptr;
  static std::atomic<int> calls = 0;
  try {
    real = reinterpret_cast<Sgemm*>(blas().sgemm);
  } catch (const target::Absent& absence) {
    GTEST_SKIP() << absence.what();
  }
  Sgemm* counted = [](auto... arguments) { ++calls, real(arguments...); };
  const auto target = target::cpu::open(target::cpu::instruction_sets().front(), {reinterpret_cast<void*>(counted)});
  for (const int64_t side : {12, 100}) {
    const Tensor a = whole_numbers({side, side});
    const auto results = run(*target, {a}, [](const auto& in) { return std::vector{contract(in[0], in[0])}; });
    EXPECT_TRUE(close(results[0], multiplied(a, a)));
    EXPECT_EQ(calls > 0, side == 100);
  }
}

// The result and the three gradients, from whole matrices of scores.
std::vector<Value> attention_by_formula(const Attention& a, Value gradient) {
  const auto times = [](Value x, Value y) { return contract(x, y, 1); };
  const auto flipped = [](Value x) { return transpose(x, 1, 2); };
  Value scores = times(a.query, flipped(a.key)) * a.scale;
  if (a.causal)
    scores = where(iota(scores.shape(), 2, DType::I32) <= iota(scores.shape(), 1, DType::I32), scores, -1e30);
  Value weights = exp(scores - reduce(Op::Max, scores, {2}));
  weights = weights / sum(weights, {2});
  const Value upstream = times(gradient, flipped(a.value));
  const Value slopes = weights * (upstream - sum(weights * upstream, {2})) * a.scale;
  return {times(weights, a.value), times(slopes, a.key), times(flipped(slopes), a.query),
          times(flipped(weights), gradient)};
}

TEST_P(Products, AttentionFollowsItsFormula) {
  // Queries, keys, their features, and the values' features.
  for (const Dims& size : std::vector<Dims>{{70, 100, 20, 24}, {37, 37, 96, 48}}) {
    const bool causal = size[0] == size[1];
    const std::vector inputs{whole_numbers({2, size[0], size[2]}, 2), whole_numbers({2, size[1], size[2]}, 1),
                             whole_numbers({2, size[1], size[3]}, 2), whole_numbers({2, size[0], size[3]}, 1)};
    const auto results_in = [&](const Format& format, bool is_fused) {
      return test::run(is_fused ? *target_ : *target::cpu::open(), inputs, [&](std::vector<Value> in) {
        for (Value& x : in) x = stored(x, format, {0, 1, 2});
        const Attention attention{in[0], in[1], in[2], in[0].literal(0.125), {}, {}, causal};
        if (!is_fused) return attention_by_formula(attention, in[3]);
        const Attention::Results forward = attention.forward({0, 1, 2});
        const auto [query, key, value] = attention.backward(forward, in[3], {0, 1, 2});
        return std::vector{forward.output, query, key, value};
      });
    };
    const std::vector<Tensor> expected = results_in(kFormats.back(), false);
    for (const Format& format : formats()) {
      const std::vector<Tensor> results = results_in(format, true);
      for (size_t i = 0; i < results.size(); ++i) {
        EXPECT_TRUE(close(results[i], expected[i].values, format.tolerance))
            << name_of(format.dtype) << ", result " << i;
      }
    }
  }
}

#ifdef __x86_64__
// Planning compiles and loads the kernels, which needs no processor that can run them.
TEST(Avx512, KernelsBuildOnAnyProcessor) {
  const auto target = target::cpu::open(target::cpu::avx512());
  plan::Graph graph(target->capabilities());
  int32_t slot = plan::kFirstBufferSlot;
  for (const DType dtype : {DType::BF16, DType::F64}) {
    const Value x = widen(plan::input(slot++, {40, 40}, {80, 2}, dtype));
    const Value y = exp(contract(x, x));
    plan::bind_output(cast(y / reduce(Op::Max, y, {1}), dtype), slot++, {40, 1});
  }
  EXPECT_EQ(plan::Planner(*target).plan(graph, 2).launches.size(), 4);
}
#endif

}  // namespace
}  // namespace sinter::test
