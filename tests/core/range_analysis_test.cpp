// The ranges that interval arithmetic infers contain the elements that the interpreter computes.
#include "plan/range_analysis.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "plan/interpreter.h"

namespace sinter::test {
namespace {

constexpr int64_t kLength = 8;

bool contains(const plan::IntervalSet& range, int64_t value) {
  return std::ranges::any_of(range, [&](plan::Interval interval) { return interval.contains({value, value}); });
}

// Returns a random op on two I64 vectors.
Value apply_random_op(Value x, Value y, std::mt19937& generator) {
  constexpr std::array kBinaryOps{Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Rem, Op::Min, Op::Max, Op::And, Op::Or};
  constexpr std::array kDtypes{DType::Bool, DType::U8, DType::I8, DType::I32};
  const auto pick_one = [&](const auto& values) { return values[generator() % values.size()]; };
  const Value number = constant(pick_one(std::array<int64_t, 7>{-100, -1, 0, 3, 9, 200, INT64_MAX / 2}), DType::I64);
  switch (generator() % 9) {
    case 0:
      return map(pick_one(kBinaryOps), x, y);
    case 1:
      return map(pick_one(kBinaryOps), x, number);
    case 2:
      return cast(cast(x, pick_one(kDtypes)), DType::I64);
    case 3:
      return where(map(pick_one(std::array{Op::Eq, Op::Ne, Op::Lt, Op::Le}), x, number), x, y);
    case 4:
      return where(~(x < number) & (y != number), number, y);
    case 5:
      return map(pick_one(std::array{Op::Shr, Op::ShrUnsigned}), x, x.literal(generator() % 3));
    case 6:
      return scan(pick_one(std::array{Op::Add, Op::Max}), x, 0);
    case 7:
      return slice(x, 0, static_cast<int64_t>(generator() % 3) - 1, kLength);
    default:
      return scatter(x, {at_index(y)}, y, pick_one(std::array{Op::Copy, Op::Add, Op::Min}));
  }
}

TEST(RangeAnalysis, ContainsInterpretedElements) {
  std::mt19937 generator(0);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  const kernel::Capabilities capabilities;
  const auto load_input = [](const plan::Node& /*input*/) { return plan::Elements{0, 1, -100, 9, 4, 9, 0, 7}; };
  plan::IntervalSet input_range({-100, -100});
  input_range.add({0, 9});
  int bounded_count = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    const plan::Graph graph(capabilities);
    std::vector values{plan::input(plan::kFirstBufferSlot, {kLength}, {1}, DType::I64), iota({kLength}, 0, DType::I64)};
    while (values.size() < 6) values.push_back(apply_random_op(values.back(), values[generator() % 2], generator));
    const plan::NodeId result = values.back().id;
    const plan::IntervalSet range =
        plan::infer_range(graph, result, [&](const plan::Node& /*input*/) { return input_range; });
    for (const int64_t element : plan::interpret(graph, plan::find_dependencies(graph, result), load_input))
      ASSERT_TRUE(contains(range, element)) << "trial " << trial << ", element " << element;
    bounded_count += plan::Interval{-1000, 1000}.contains(range.get_hull()) ? 1 : 0;
  }
  EXPECT_GT(bounded_count, 5000);
}

TEST(IntervalSet, MergesClosestIntervals) {
  plan::IntervalSet range;
  for (const int64_t value : std::array<int64_t, 4>{INT64_MAX, 0, INT64_MIN, 5}) range.add({value, value});
  EXPECT_EQ(std::ranges::distance(range), 3);
  EXPECT_TRUE(contains(range, 3));
  EXPECT_FALSE(contains(range, -1));
  EXPECT_FALSE(contains(range, 6));
}

}  // namespace
}  // namespace sinter::test
