// The tape as a whole, without PyTorch: budgets, signals and threads.
#include "tape/tape.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <future>
#include <numeric>
#include <optional>

namespace sinter::test {
namespace {

constexpr int64_t kSide = 64;
constexpr size_t kBytes = kSide * kSide * sizeof(float);

// Settings are read once, by whichever test comes first.
[[maybe_unused]] const int kHasSpill = setenv("SINTER_SPILL", testing::TempDir().c_str(), 0);

class Matrix {
 public:
  explicit Matrix(int64_t side = kSide)
      : side_(side), buffer_(tape::create(side * side * sizeof(float)), tape::release) {}
  static Matrix diagonal(float value, int64_t side = kSide) {
    Matrix made(side);
    std::vector<float> values(side * side);
    for (int64_t i = 0; i < side; ++i) values[i * (side + 1)] = value;
    tape::upload(made.buffer_.get(), 0, values.data(), values.size() * sizeof(float));
    return made;
  }

  Matrix operator*(const Matrix& other) const {
    Matrix result(side_);
    const auto expand = [](tape::Expansion& from) {
      const Value left = from.next_input();
      return std::vector{contract(left, from.next_input(), 0, 1)};
    };
    tape::record({"mm", tape::Kind::Product, expand, nullptr, {view(), other.view()}, {result.view()}});
    return result;
  }
  void operator+=(const Matrix& other) {
    const auto expand = [](tape::Expansion& from) {
      const Value left = from.next_input();
      return std::vector{left + from.next_input()};
    };
    tape::record({"add", tape::Kind::Exact, expand, nullptr, {view(), other.view()}, {view()}});
  }
  float mean_of_diagonal() const {
    std::vector<float> values(side_ * side_);
    tape::download(buffer_.get(), 0, values.data(), values.size() * sizeof(float));
    return std::reduce(values.begin(), values.end()) / static_cast<float>(side_);
  }
  std::shared_ptr<std::byte> borrow() const { return tape::borrow(buffer_.get(), false); }

 private:
  tape::View view() const { return {buffer_.get(), 0, DType::F32, {side_, side_}, {side_, 1}}; }

  int64_t side_;
  std::unique_ptr<tape::Buffer, decltype(&tape::release)> buffer_;
};

// Each step adds the identity to each weight, by way of a product.
void train(int weights, int steps) {
  const Matrix one = Matrix::diagonal(1);
  std::vector<Matrix> all;
  all.reserve(weights);
  for (int i = 0; i < weights; ++i) all.push_back(Matrix::diagonal(static_cast<float>(i)));
  for (int step = 1; step <= steps; ++step) {
    for (Matrix& weight : all) weight += one * one;
    EXPECT_EQ((all.back() * one).mean_of_diagonal(), weights - 1 + step);
  }
  for (int i = 0; i < weights; ++i) EXPECT_EQ(all[i].mean_of_diagonal(), i + steps);
}

class Tape : public testing::Test {
 protected:
  void SetUp() override {
    tape::follow_threads([] { return 2; });
    budget_ = tape::stats().budget_bytes;
  }
  void TearDown() override {
    tape::follow_signals([] {});
    tape::set_budget(budget_);
    tape::synchronize();
    EXPECT_EQ(tape::stats().spill_bytes, 0);
  }

  int64_t budget_ = 0;
};

TEST_F(Tape, StaysWithinItsBudget) {
  tape::set_budget(8 * kBytes);
  tape::reset_peak_stats();
  train(40, 3);
  EXPECT_LE(tape::stats().peak_reserved_bytes, 8 * kBytes);
  EXPECT_GT(tape::stats().bytes_restored, 90 * kBytes);
}

TEST_F(Tape, WritesUnchangedValuesOnce) {
  tape::set_budget(8 * kBytes);
  const int64_t before = tape::stats().bytes_spilled;
  std::vector<Matrix> weights;
  weights.reserve(30);
  while (weights.size() < 30) weights.push_back(Matrix::diagonal(1));
  for (int pass = 0; pass < 4; ++pass) {
    Matrix x = Matrix::diagonal(3);
    for (const Matrix& weight : weights) x = x * weight;
    EXPECT_EQ(x.mean_of_diagonal(), 3);
  }
  EXPECT_LE(tape::stats().bytes_spilled - before, 30 * kBytes);
}

TEST_F(Tape, LeavesLentMemoryInPlace) {
  tape::set_budget(8 * kBytes);
  const Matrix lent = Matrix::diagonal(7);
  const std::shared_ptr<std::byte> memory = lent.borrow();
  if (!memory) GTEST_SKIP() << "the processor cannot reach this target's memory";
  train(40, 1);
  EXPECT_EQ(*reinterpret_cast<const float*>(memory.get()), 7);
}

TEST_F(Tape, RefusesAnOpThatCannotFitAndGoesOn) {
  tape::set_budget(8 * kBytes);
  Matrix large = Matrix::diagonal(2, 4 * kSide);
  large += large;
  EXPECT_THROW(tape::synchronize(), Error);
  EXPECT_EQ(large.mean_of_diagonal(), 2);
  train(3, 1);
}

TEST_F(Tape, ServesEightThreads) {
  for (const int64_t budget : {budget_, static_cast<int64_t>(12 * kBytes)}) {
    tape::set_budget(budget);
    std::vector<std::future<void>> threads(8);
    for (std::future<void>& thread : threads) thread = std::async(std::launch::async, train, 6, 10);
    for (std::future<void>& thread : threads) thread.get();
  }
}

TEST_F(Tape, GoesOnWhenItsCallerIsInterrupted) {
  if (tape::capabilities().is_gpu()) GTEST_SKIP() << "a GPU is done too soon";
  const Matrix one = Matrix::diagonal(1, 2048);
  Matrix x = Matrix::diagonal(5, 2048);
  std::optional unrelated = Matrix::diagonal(1);
  for (int i = 0; i < 8; ++i) x = x * one;
  tape::follow_signals([] { throw std::logic_error("interrupted"); });
  EXPECT_THROW(x.mean_of_diagonal(), std::logic_error);
  unrelated.reset();
  tape::follow_signals([] {});
  EXPECT_EQ(x.mean_of_diagonal(), 5);
}

}  // namespace
}  // namespace sinter::test
