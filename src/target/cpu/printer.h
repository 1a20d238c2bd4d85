// Prints a program of the tile IR as C. The minor axis of each sweep runs in vectors.
#pragma once

#include <optional>

#include "kernel/ir.h"
#include "target/cpu/compiler.h"

namespace sinter::target::cpu {

// `lanes` is the number of 32-bit lanes in a register. A kernel with 64-bit vectors uses half as many.
Source print(const kernel::Program& program, int lanes);

// The type of the program's matrix products, if it has any, and the function that it then needs.
std::optional<DType> product_type(const kernel::Program& program);
Source dot_source(DType type, int lanes);

// The size of one element of a variable.
constexpr int lane_bytes(DType type) { return bytes_of(type) == 8 ? 8 : 4; }

}  // namespace sinter::target::cpu
