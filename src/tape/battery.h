// The self-check's kernels. Their inputs are small whole numbers, so the host knows each result exactly.
#pragma once

#include <span>
#include <vector>

#include "target/target.h"

namespace sinter::tape {

struct Trial {
  const char* name;
  // Null if the target is of no use without what is tried.
  void (*turn_off)(kernel::Capabilities&) = nullptr;
};

// The values are how a verdict is stored. Absent is for a feature that the target lacks. Error means that
// an optional feature's kernel did not compile, which may be transient.
enum class Outcome : char { Passed = '+', Failed = '-', Absent = '.', Error = '!' };

std::span<const Trial> trials();
// A feature that fails is turned off, so the later trials go without it.
std::vector<Outcome> run_trials(target::Target& target);

}  // namespace sinter::tape
