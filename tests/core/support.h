// Runs a function of values on a target, with tensors that the host holds as doubles.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "plan/plan.h"
#include "target/cpu/cpu.h"
#include "target/memory.h"

namespace sinter::test {

struct Tensor {
  Dims shape;
  std::vector<double> values;  // row-major
  DType dtype = DType::F32;    // on the target: F32 or F64
};

// Whole numbers from -limit to limit, so that sums of their products are exact.
Tensor whole_numbers(const Dims& shape, int limit = 4, DType dtype = DType::F32);

using Function = std::function<std::vector<Value>(const std::vector<Value>&)>;
std::vector<Tensor> run(target::Target& target, const std::vector<Tensor>& inputs, const Function& function);

// Passes if each element is within `tolerance` times one more than its size. NaN must meet NaN.
testing::AssertionResult close(const Tensor& actual, const std::vector<double>& expected, double tolerance = 0);

// Accelerate, or else the system's CBLAS. Throws Absent if there is neither.
target::cpu::Blas blas();

// Every instruction set of this processor, the best one with a BLAS, and every GPU target. A GPU also comes as if it
// had one core and as if it had many, which between them reach all its variants of kernels.
std::vector<std::string> machines();

// A test of one machine. It is skipped if that is absent, unless the variable SINTER_TEST_TARGETS names its target.
class OnMachine : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, const Function& function) {
    return test::run(*target_, inputs, function);
  }

  std::unique_ptr<target::Target> target_;
};

#define SINTER_TEST_ON_MACHINES(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(machines()), [](const auto& test) { return test.param; })

}  // namespace sinter::test
