// The CPU reference of a kernel: an interpreter of its spec in interval arithmetic. It shares no code with the builders
// or the GPU lowering, and needs no compiler.
#pragma once

#include <vector>

#include "target/validation/test_case.h"

namespace sinter::target::validation {

struct ExpectedStore {
  int64_t index;
  Interval value;
  bool is_optional = false;  // its mask is unknown
};

struct ExpectedOutput {
  // Sorted by index. Stores to the same element race, so any one of them may be the result.
  std::vector<ExpectedStore> stores;
  // False if nothing can be said about the output, as when the index of a store is unknown.
  bool is_known = true;
};

// One entry for each of the spec's outputs.
std::vector<ExpectedOutput> compute_reference(const TestCase& test_case);

}  // namespace sinter::target::validation
