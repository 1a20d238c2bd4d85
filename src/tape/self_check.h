// Chooses the target. A GPU must first get a short battery of kernels right, and the verdict is kept in the cache
// until the device, its driver, the system or Sinter changes.
#pragma once

#include <memory>
#include <string>

#include "target/target.h"

namespace sinter::tape {

// The target of that name, or the best one that passes if the name is empty. Features that fail are turned off.
std::unique_ptr<target::Target> choose_target(const std::string& name);

}  // namespace sinter::tape
