// Validates a compiled kernel: runs it on test cases, and compares its outputs with the CPU reference.
#pragma once

#include <functional>
#include <string>

#include "target/validation/test_case.h"

namespace sinter::target::validation {

enum class Outcome : uint8_t {
  Passed,        // in both layouts, every output had informative values, and nothing differed
  Inconclusive,  // nothing differed, but some output was zero, non-finite or ill-conditioned for all inputs tried
  Rejected,
};

struct Result {
  Outcome outcome;
  std::string mismatch;  // describes the first wrong element of a rejected kernel
};

// Runs the kernel on a copy of the test case's memory, and returns the first `output_bytes` of that copy.
using RunTestCase = std::function<std::vector<std::byte>(const TestCase&)>;

Result validate_kernel(const kernel::Spec& spec, const RunTestCase& run_test_case);

}  // namespace sinter::target::validation
