// Chooses the sizes, strides and bounds of a kernel's test case from the role that each parameter has in the spec.
#pragma once

#include <vector>

#include "target/validation/test_case.h"

namespace sinter::target::validation {

struct TestParameters {
  std::vector<int64_t> values;
  std::vector<int64_t> max_values;  // for each node of dtype Index, an upper bound of its value
};

TestParameters choose_parameters(const kernel::Spec& spec, Layout layout);

}  // namespace sinter::target::validation
