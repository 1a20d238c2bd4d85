// Describes a target for a bug report.
#pragma once

#include <string>

namespace sinter::tape {

// Starts the target as the default choice would, and repeats its self-check. Gives lines of the form "name: value".
std::string examine(const std::string& name, int threads);

}  // namespace sinter::tape
