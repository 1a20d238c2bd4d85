// What validation accepts as rounding, and what it rejects. support.cpp also validates every kernel of the other tests.
#include <cstring>

#include "support.h"
#include "target/validation/validator.h"

namespace sinter::test {
namespace {

using kernel::Form;
using kernel::kNone;
using namespace target::validation;

// output[i] = op(input[i], 0), or op(input[i]) for a unary op.
kernel::Spec make_elementwise_spec(Op op) {
  kernel::Spec spec{.for_gpu = true, .math_library = kernel::kNoMathLibrary, .variant = {.threads = 64, .vector = 4}};
  spec.parts[kernel::kColumn] = {kernel::kAxisParameters};
  spec.nodes = {
      {.form = Form::Coordinate, .axis = kernel::kColumn},
      {.form = Form::Load, .dtype = DType::F32, .operands = {0, kNone, kNone}},
      {.form = Form::Constant, .dtype = DType::F32},
      {.form = Form::Map, .op = op, .dtype = DType::F32, .operands = {1, info(op).arity == 2 ? 2 : kNone, kNone}}};
  spec.outputs = {{.buffer = 1, .offset = 0, .value = 3}};
  return spec;
}

using Fault = std::function<void(const TestCase&, float* output)>;

// Validates a "GPU" that computes `function` on the host and then applies `fault`.
Result validate_host_function(Op op, float (*function)(float), const Fault& fault = {}) {
  return validate_kernel(make_elementwise_spec(op), [&](const TestCase& test_case) {
    std::vector<std::byte> memory = test_case.memory;
    const auto* input = reinterpret_cast<const float*>(&memory[test_case.buffers[0].byte_offset]);
    auto* output = reinterpret_cast<float*>(&memory[test_case.buffers[1].byte_offset]);
    std::transform(input, input + test_case.buffers[0].element_count, output, function);
    if (fault) fault(test_case, output);
    memory.resize(test_case.output_bytes);
    return memory;
  });
}

float compute_exp(float x) { return std::exp(x); }

TEST(Validation, AcceptsAMathLibraryThatIsAFewUlpOff) {
  EXPECT_EQ(validate_host_function(Op::Exp, [](float x) { return std::exp(x) * (1 + 0x1p-21F); }).outcome,
            Outcome::Passed);
}

TEST(Validation, RejectsOneWrongElement) {
  for (const float factor : {1.0001F, -1.0F, NAN}) {
    const Result result =
        validate_host_function(Op::Exp, compute_exp, [&](const TestCase&, float* output) { output[37] *= factor; });
    EXPECT_EQ(result.outcome, Outcome::Rejected);
    EXPECT_TRUE(result.mismatch.starts_with("with aligned buffers, element 37 of buffer 1 (f32) is "))
        << result.mismatch;
  }
}

TEST(Validation, RejectsAFaultOfTheUnalignedLayout) {
  const Result result = validate_host_function(Op::Exp, compute_exp, [](const TestCase& test_case, float* output) {
    if (test_case.buffers[1].byte_offset % 16 != 0) output[0] = 0;
  });
  EXPECT_EQ(result.outcome, Outcome::Rejected);
  EXPECT_TRUE(result.mismatch.starts_with("with unaligned buffers")) << result.mismatch;
}

TEST(Validation, RejectsAStoreOutOfBounds) {
  const Result result = validate_host_function(Op::Exp, compute_exp, [](const TestCase& test_case, float* output) {
    output[test_case.buffers[1].element_count] = 0;
  });
  EXPECT_EQ(result.mismatch, "with aligned buffers, it wrote outside its outputs");
}

TEST(Validation, RejectsADroppedStoreOfZero) {
  const auto drop_store = [](const TestCase& test_case, float* output) {
    std::memcpy(output, &test_case.memory[test_case.buffers[1].byte_offset], sizeof(float));
  };
  const Result result = validate_host_function(Op::Mul, [](float x) { return x * 0; }, drop_store);
  EXPECT_EQ(result.outcome, Outcome::Rejected);
  EXPECT_NE(result.mismatch.find("was not written"), std::string::npos) << result.mismatch;
}

// The first inputs are mostly outside the domain of acosh.
TEST(Validation, RepeatsAnInconclusiveRunWithOtherInputs) {
  EXPECT_EQ(validate_host_function(Op::Acosh, [](float x) { return std::acosh(x); }).outcome, Outcome::Passed);
  EXPECT_EQ(validate_host_function(Op::Acosh, [](float x) { return x > 4 ? 0 : std::acosh(x); }).outcome,
            Outcome::Rejected);
}

TEST(Intervals, BoundSumsInAnyOrderAndLeaveTheirSignUnknown) {
  Accumulator accumulator(Op::Add, DType::F32);
  for (const double term : {0x1p24, 1.0, -0x1p24}) accumulator.add_term(Interval::from_float(term));
  const Interval total = accumulator.get_total();
  EXPECT_TRUE(total.low <= 0 && total.high >= 1 && total.high < 16);
  EXPECT_TRUE(apply_op(Op::Lt, DType::F32, {}, total).is_unknown());
}

TEST(Intervals, AllowASubnormalToBeFlushed) {
  const Interval product = apply_op(Op::Mul, DType::F32, Interval::from_float(0x1p-70), Interval::from_float(0x1p-70));
  EXPECT_EQ(product.low, 0);
  EXPECT_EQ(product.high, 0x1p-140);
  EXPECT_TRUE(apply_op(Op::Log, DType::F32, product).is_unknown());
}

TEST(Intervals, KeepExactResultsExact) {
  const Interval sum = apply_op(Op::Add, DType::BF16, Interval::from_float(256), Interval::from_float(3));
  EXPECT_TRUE(sum.is_exact() && sum.low == 260);
  EXPECT_EQ(apply_cast(sum, DType::BF16, DType::I8).integer, 4);
  EXPECT_TRUE(apply_cast(Interval::from_float(0x1p31), DType::F32, DType::I32).is_unknown());
}

using ValidationCache = OnMachine;
SINTER_TEST_ON_MACHINES(ValidationCache);

TEST_P(ValidationCache, NeverStoresAnInconclusiveResultAsAPass) {
  if (!target_->capabilities().is_gpu()) GTEST_SKIP() << "only a GPU's kernels are validated";
  const kernel::Spec spec = make_elementwise_spec(Op::Mul);
  int64_t compiled_count = 0;
  const auto kernel = target_->compile(std::array{&spec}, 1, compiled_count).front();
  for (int run = 0; run < 5; ++run)
    EXPECT_EQ(Validator(*target_).validate(spec, kernel).outcome, Outcome::Inconclusive);
}

}  // namespace
}  // namespace sinter::test
