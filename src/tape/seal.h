// Gets an instruction ready for the tape.
#pragma once

#include "tape/instruction.h"

namespace sinter::tape {

// Checks its views against their buffers, and fills in its hash and its thread.
void seal(Instruction& instruction);
// For SINTER_DEBUG=tape.
void print(const Instruction& instruction);

}  // namespace sinter::tape
