#include "tape/battery.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tape/probe.h"

namespace sinter::tape {
namespace {

using kernel::Capabilities;
using kernel::Precision;

// Neither side is a multiple of a tile's, and there are enough elements for vectors.
constexpr int64_t kRows = 100;
constexpr int64_t kColumns = 168;
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

float input_at(int64_t row, int64_t column) {
  return static_cast<float>((row * 7 + column * 3 + row * column) % 17 - 8);
}

// Each gives a kRows x kColumns matrix from the input, on the target and on the host.
struct Recipe {
  Value (*expand)(Value x);
  float (*expected)(int64_t row, int64_t column);
};

Value indexed(Value x) {
  const Value flat = reshape(transpose(x, 0, 1), {kRows, kColumns});
  const Value index = iota({kRows, kColumns}, 0, DType::I32) * 13 / extent(3, DType::I32) % extent(kRows, DType::I32);
  return gather(flat, x.shape(), {at_index(index), along(1, 1, -2)});
}
float indexed_at(int64_t row, int64_t column) {
  const int64_t place = row * 13 / 3 % kRows * kColumns + column - 2;
  return column < 2 ? 0 : input_at(place % kRows, place / kRows);
}

Value reduced(Value x) { return sum(x, {1}) + reduce(Op::Max, x * x, {0}) + sum(x, {0, 1}); }
float reduced_at(int64_t row, int64_t column) {
  static const float kTotal = [] {
    float total = 0;
    for (int64_t i = 0; i < kRows * kColumns; ++i) total += input_at(i / kColumns, i % kColumns);
    return total;
  }();
  float total = kTotal;
  float greatest = 0;
  for (int64_t j = 0; j < kColumns; ++j) total += input_at(row, j);
  for (int64_t i = 0; i < kRows; ++i) greatest = std::max(greatest, input_at(i, column) * input_at(i, column));
  return total + greatest;
}

// Stores a value that is constant along each row, with a run-time row stride: the pattern that Apple's compiler drops.
Value broadcast_along_rows(Value x) {
  return broadcast(slice(x, 1, 0, 1) + iota({kRows, 1}, 0, DType::F32), x.shape());
}
float get_row_constant(int64_t row, int64_t /*column*/) { return input_at(row, 0) + static_cast<float>(row); }

// 0 / 0 is NaN, which a maximum keeps, and anything else over 0 is infinite.
Value undefined(Value x) {
  const Value quotient = maximum(x.literal(-1), x / (abs(x) * extent(0, DType::F32)));
  return where(is_nan(quotient) & (x != 0), 5, quotient);
}
float undefined_at(int64_t row, int64_t column) {
  const float x = input_at(row, column);
  if (x == 0) return kNan;
  return x > 0 ? std::numeric_limits<float>::infinity() : -1;
}

// 256 + x needs 9 bits, of which bfloat16 keeps 8, and 2048 + x needs 12, of which float16 keeps 11.
Value narrowed(Value x) {
  const auto through = [](Value y, DType dtype) { return widen(arrange(cast(y, dtype), {0, 1})); };
  return through(abs(x) + 256, DType::BF16) + through(abs(x) + 2048, DType::F16);
}
float narrowed_at(int64_t row, int64_t column) {
  return 2304 + 4 * std::nearbyint(std::abs(input_at(row, column)) / 2);
}

Value precise(Value x) {
  return cast((cast(x, DType::F64) + 0x1p40) - extent(int64_t{1} << 40, DType::F64), DType::F32);
}

// Between them, the two products read each operand in both layouts.
template <DType kDtype, Precision kPrecision>
Value multiplied(Value x) {
  plan::Graph::current().precision = kPrecision;
  const Value a = widen(arrange(cast(x, kDtype), {0, 1}));
  const Value corner = slice(slice(a, 0, 0, 40), 1, 0, kRows);
  return contract(transpose(corner, 0, 1), slice(a, 0, 0, 40)) +
         pad(contract(a, transpose(a, 0, 1)), {0, 0}, {0, kColumns - kRows});
}
float multiplied_at(int64_t row, int64_t column) {
  float total = 0;
  for (int64_t k = 0; k < 40; ++k) total += input_at(k, row) * input_at(k, column);
  for (int64_t k = 0; k < kColumns && column < kRows; ++k) total += input_at(row, k) * input_at(column, k);
  return total;
}

template <Precision kPrecision>
void drop_fragments(Capabilities& capabilities) {
  capabilities.fragment(kPrecision) = {};
}

constexpr std::array<Trial, 11> kTrials{{
    {"indexing"},
    {"reductions"},
    {"row-constant stores"},
    {"NaN"},
    {"16-bit floats"},
    {"the matrix unit in float32", drop_fragments<Precision::Full>},
    {"matrix products"},
    {"float64", [](Capabilities& capabilities) { capabilities.float64 = false; }},
    {"the matrix unit in TF32", drop_fragments<Precision::Tf32>},
    {"the matrix unit in bfloat16", drop_fragments<Precision::Bf16>},
    {"the matrix unit in float16", drop_fragments<Precision::F16>},
}};
constexpr std::array<Recipe, kTrials.size()> kRecipes{{
    {indexed, indexed_at},
    {reduced, reduced_at},
    {broadcast_along_rows, get_row_constant},
    {undefined, undefined_at},
    {narrowed, narrowed_at},
    {multiplied<DType::F32, Precision::Full>, multiplied_at},
    {multiplied<DType::F32, Precision::Full>, multiplied_at},
    {precise, input_at},
    {multiplied<DType::F32, Precision::Tf32>, multiplied_at},
    {multiplied<DType::BF16, Precision::Bf16>, multiplied_at},
    {multiplied<DType::F16, Precision::F16>, multiplied_at},
}};

bool passes(const Recipe& recipe, target::Target& target) {
  constexpr size_t kBytes = kRows * kColumns * sizeof(float);
  plan::Graph graph(target.capabilities());
  plan::bind_output(recipe.expand(plan::input(Probe::kInput, {kRows, kColumns}, {kColumns, 1}, DType::F32)),
                    Probe::kOutput, {kColumns, 1});
  Probe probe(target, graph, 1, kBytes);

  // The output is poisoned, since reused memory may hold the expected values already.
  std::vector<float> values(kRows * kColumns, std::numeric_limits<float>::lowest());
  target.copy_in(probe.output(), values.data(), kBytes);
  for (int64_t i = 0; i < kRows * kColumns; ++i) values[i] = input_at(i / kColumns, i % kColumns);
  target.copy_in(probe.input(), values.data(), kBytes);
  probe.submit();
  target.copy_out(values.data(), probe.output(), kBytes);
  return std::ranges::all_of(range(0, std::ssize(values)), [&](int64_t i) {
    const float expected = recipe.expected(i / kColumns, i % kColumns);
    return std::isnan(expected) ? std::isnan(values[i]) : values[i] == expected;
  });
}

Outcome try_out(size_t which, target::Target& target) {
  const Trial& trial = kTrials[which];
  if (trial.turn_off == nullptr) return passes(kRecipes[which], target) ? Outcome::Passed : Outcome::Failed;
  Capabilities without = target.capabilities();
  trial.turn_off(without);
  if (without == target.capabilities()) return Outcome::Absent;
  Outcome outcome = Outcome::Failed;
  try {
    if (passes(kRecipes[which], target)) return Outcome::Passed;
  } catch (const Error& error) {
    // A compiler that rejects a feature fails that trial. Other trouble says nothing about the next run.
    if (error.kind() == Error::Kind::OutOfMemory) throw;
    target.wait();
    outcome = Outcome::Error;
  }
  target.capabilities() = without;
  return outcome;
}

}  // namespace

std::span<const Trial> trials() { return kTrials; }

std::vector<Outcome> run_trials(target::Target& target) {
  std::vector<Outcome> outcomes;
  for (size_t i = 0; i < kTrials.size(); ++i) outcomes.push_back(try_out(i, target));
  return outcomes;
}

}  // namespace sinter::tape
