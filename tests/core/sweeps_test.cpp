// Elementwise kernels, reductions, scans and scatters.
#include <algorithm>
#include <cmath>

#include "support.h"
#include "target/fallback/fallback.h"

namespace sinter::test {
namespace {

using Sweeps = OnMachine;
SINTER_TEST_ON_MACHINES(Sweeps);

const std::vector<Dims> kShapes{{3, 5}, {2, 9001}, {700, 36}, {130, 257}};

TEST_P(Sweeps, BroadcastsAndReadsAtOddOffsets) {
  for (const Dims& shape : kShapes) {
    const int64_t columns = shape[1];
    const Tensor x = whole_numbers(shape);
    const Tensor y = whole_numbers({columns + 1});
    std::vector<double> expected;
    for (int64_t i = 0; i < product(shape); ++i) {
      expected.push_back(x.values[i] * y.values[i % columns + 1] + (i % columns < 2 ? 0 : x.values[i - 2]));
    }
    const auto results = run({x, y}, [&](const auto& in) {
      return std::vector{in[0] * slice(in[1], 0, 1, columns) + pad(in[0], {0, 2}, {0, -2})};
    });
    EXPECT_TRUE(close(results[0], expected));
  }
}

TEST_P(Sweeps, StoresEveryDtype) {
  target_ = target::fallback::add_cpu_fallback(std::move(target_));  // for a GPU without float64
  const Tensor x = whole_numbers({20003}, 100);
  const std::vector dtypes{DType::Bool, DType::U8,  DType::I8,   DType::I16, DType::I32,
                           DType::I64,  DType::F16, DType::BF16, DType::F64};
  const auto results = run({x}, [&](const auto& in) {
    std::vector<Value> stored;
    stored.reserve(dtypes.size());
    for (const DType dtype : dtypes) stored.push_back(arrange(cast(in[0], dtype), {0}));
    return stored;
  });
  for (size_t i = 0; i < dtypes.size(); ++i) {
    std::vector<double> expected = x.values;
    for (double& value : expected) {
      if (dtypes[i] == DType::Bool) value = value != 0;
      if (dtypes[i] == DType::U8 && value < 0) value += 256;
    }
    EXPECT_TRUE(close(results[i], expected)) << name_of(dtypes[i]);
  }
}

// A compiler must not fold a narrowing cast with the widening cast that follows it.
TEST_P(Sweeps, KeepsTheRoundingOfEveryNarrowingRoundTrip) {
  target_ = target::fallback::add_cpu_fallback(std::move(target_));  // for a GPU without float64
  struct RoundTrip {
    DType wide, narrow;
    double input, expected;
  };
  using enum DType;
  std::vector<RoundTrip> round_trips{
      {F64, F32, 1 + 0x1p-30, 1}, {F64, F16, 1 + 0x1p-12, 1}, {F64, BF16, 1 + 0x1p-9, 1}, {F32, F16, 1 + 0x1p-12, 1},
      {F32, BF16, 1 + 0x1p-9, 1}, {F16, BF16, 1 + 0x1p-9, 1}, {BF16, F16, 0x1p-30, 0},    {I64, F64, 0x1p53, 0x1p53},
      {I64, F32, 0x1p24, 0x1p24}, {I32, F32, 0x1p24, 0x1p24}, {I64, F16, 2048, 2048},     {I32, F16, 2048, 2048},
      {I16, F16, 2048, 2048},     {I64, BF16, 256, 256},      {I32, BF16, 256, 256},      {I16, BF16, 256, 256},
      {I64, I32, 0x1p32, 1},      {I64, I16, 0x1p16, 1},      {I32, I16, 0x1p16, 1}};
  for (const DType narrow : {I8, U8, Bool}) {
    for (const DType wide : {I64, I32, I16}) round_trips.push_back({wide, narrow, 256, 1});
  }
  for (const DType wide : {F64, F32, F16, BF16}) {
    for (const DType narrow : {I64, I32, I16, I8, U8, Bool}) round_trips.push_back({wide, narrow, 1.5, 1});
  }
  // Float64 gets kernels of its own, so that the others run on a GPU that lacks it.
  for (const bool has_float64 : {false, true}) {
    std::vector<RoundTrip> selected;
    std::ranges::copy_if(round_trips, std::back_inserter(selected),
                         [&](const RoundTrip& x) { return (x.wide == F64 || x.narrow == F64) == has_float64; });
    Tensor input{{std::ssize(selected)}, {}, has_float64 ? F64 : F32};
    for (const RoundTrip& x : selected) input.values.push_back(x.input);
    // Element i of the result is the error of round trip i.
    const auto results = run({input}, [&](const auto& in) {
      Value errors = in[0];
      for (int i = 0; i < std::ssize(selected); ++i) {
        // An integer is one more than its input, which a float could not hold.
        const Value x = cast(in[0], selected[i].wide) + (is_float(selected[i].wide) ? 0 : 1);
        const Value error = x - cast(cast(x, selected[i].narrow), selected[i].wide);
        errors = where(iota(input.shape, 0, I32) == i, cast(error, input.dtype), errors);
      }
      return std::vector{errors};
    });
    for (size_t i = 0; i < selected.size(); ++i) {
      const RoundTrip& x = selected[i];
      EXPECT_EQ(results[0].values[i], x.input - x.expected + (is_float(x.wide) ? 0 : 1))
          << name_of(x.wide) << " through " << name_of(x.narrow);
    }
  }
}

TEST_P(Sweeps, ReducesRowsColumnsAndAll) {
  for (const Dims& shape : kShapes) {
    const Tensor x = whole_numbers(shape, 9);
    std::vector<double> rows(shape[0]);
    std::vector<double> columns(shape[1], -10);
    double all = 0;
    for (int64_t i = 0; i < product(shape); ++i) {
      rows[i / shape[1]] += x.values[i];
      columns[i % shape[1]] = std::max(columns[i % shape[1]], x.values[i]);
      all += x.values[i];
    }
    const auto results = run({x}, [](const auto& in) {
      return std::vector{sum(in[0], {1}), reduce(Op::Max, in[0], {0}), sum(cast(in[0], DType::I64), {0, 1})};
    });
    EXPECT_TRUE(close(results[0], rows));
    EXPECT_TRUE(close(results[1], columns));
    EXPECT_TRUE(close(results[2], {all}));
  }
}

TEST_P(Sweeps, ChainsReductionsInASoftmax) {
  for (const Dims& shape : kShapes) {
    const Tensor x = whole_numbers(shape);
    std::vector<double> totals(shape[0]);
    for (int64_t i = 0; i < product(shape); ++i) totals[i / shape[1]] += std::exp(x.values[i]);
    std::vector<double> expected = x.values;
    for (int64_t i = 0; i < product(shape); ++i) expected[i] -= std::log(totals[i / shape[1]]);
    const auto results = run({x}, [](const auto& in) {
      const Value shifted = in[0] - reduce(Op::Max, in[0], {1});
      return std::vector{shifted - log(sum(exp(shifted), {1}))};
    });
    EXPECT_TRUE(close(results[0], expected, 1e-5));
  }
}

TEST_P(Sweeps, ScansAndScattersInOrder) {
  constexpr int64_t kColumns = 70;
  const Tensor x = whole_numbers({50, kColumns});
  const Tensor rows = whole_numbers({50, 1}, 3);
  std::vector<double> running = x.values;
  std::vector<double> last(7 * kColumns);
  std::vector<double> totals(7 * kColumns);
  for (int64_t i = 0; i < product(x.shape); ++i) {
    if (i >= kColumns) running[i] += running[i - kColumns];
    const int64_t place = static_cast<int64_t>(rows.values[i / kColumns] + 3) * kColumns + i % kColumns;
    totals[place] += last[place] = x.values[i];
  }
  const auto results = run({x, rows}, [](const auto& in) {
    const Value zeros = broadcast(in[0].literal(0), {7, kColumns});
    const Coordinates where{at_index(cast(in[1], DType::I32) + 3), along(1)};
    return std::vector{scan(Op::Add, in[0], 0), scatter(zeros, where, in[0]), scatter(zeros, where, in[0], Op::Add)};
  });
  EXPECT_TRUE(close(results[0], running));
  EXPECT_TRUE(close(results[1], last));
  EXPECT_TRUE(close(results[2], totals));
}

TEST_P(Sweeps, ScatterAccumulatesThroughABroadcastIndex) {
  const Tensor source{{5}, {1, 2, 3, 4, 5}};
  const auto results = run({source, {{1}, {2}}}, [](const auto& in) {
    const Coordinates where{at_index(broadcast(cast(in[1], DType::I32), {5}))};
    return std::vector{scatter(broadcast(in[0].literal(0), {4}), where, in[0], Op::Add)};
  });
  EXPECT_TRUE(close(results[0], {0, 0, 15, 0}));
}

// A GPU takes these in pieces.
TEST_P(Sweeps, LongScansAndScattersKeepTheirOrder) {
  const Tensor x = whole_numbers({3, 90001});
  std::vector<double> running = x.values;
  std::vector<double> last(9);
  for (int64_t i = 0; i < product(x.shape); ++i) {
    if (i % x.shape[1] > 0) running[i] += running[i - 1];
    last[static_cast<int64_t>(x.values[i] + 4)] = static_cast<double>(i);
  }
  target_->capabilities().cores = std::min(1, target_->capabilities().cores);
  const auto results = run({x}, [&](const auto& in) {
    const Value places = reshape(iota({product(x.shape)}, 0, DType::F32), x.shape);
    return std::vector{scan(Op::Add, in[0], 1),
                       scatter(broadcast(in[0].literal(0), {9}), {at_index(cast(in[0], DType::I32) + 4)}, places)};
  });
  EXPECT_TRUE(close(results[0], running));
  EXPECT_TRUE(close(results[1], last));
}

}  // namespace
}  // namespace sinter::test
