// Checks on tensors' values, and their evaluation on the host at the call.
#pragma once

#include <cstdint>
#include <optional>

#include "tape/instruction.h"

namespace sinter::tape {

// Returns a check that fails with an error of `error_kind` if an index is outside [low, high) and is not `ignored`.
Instruction make_index_check(const char* op, View indices, int64_t low, int64_t high, Error::Kind error_kind,
                             std::optional<int64_t> ignored);

// Returns true if host values prove that the check passes, and false if the device must run it. Throws the check's
// error if they prove that it fails.
bool try_check_on_host(const Instruction& check);

}  // namespace sinter::tape
