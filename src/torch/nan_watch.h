// SINTER_DEBUG=nan: stops at the first op that makes a NaN or an infinity out of operands that hold none.
#pragma once

#include <string>

#include "tape/instruction.h"
#include "torch/tensor.h"

namespace sinter::aten {

// From better to worse.
enum class Finiteness : uint8_t { Finite, Infinite, NaN };

bool is_watching_nan();
// Records the instruction, and reads its operands and results.
void record_watched(const tape::Instruction& instruction);

// For an op that runs on the CPU: the worst element of a tensor there.
Finiteness finiteness_on_cpu(const Tensor& tensor);
// Raises an error that names the op and the user's line, if the results are worse than the operands.
void expect_no_worse(const std::string& op, Finiteness operands, Finiteness results);

}  // namespace sinter::aten
