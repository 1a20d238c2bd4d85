// Prints the calls of dot.c, and finds how a product's epilogue can help them.
#pragma once

#include <string>

#include "target/cpu/expressions.h"

namespace sinter::target::cpu {

// The coordinates of the dot's axes must be in scope.
std::string print_dot(Unit& unit, const kernel::Statement& dot);

// For a matmul kernel: statements that move its product's variable into the tile of an output where that is safe, so
// that the tile is fetched while the product is summed. They set `is_stored` if no epilogue is left.
// The coordinates of its rows and columns must be in scope.
std::string place_product(Unit& unit);

inline bool is_matmul(const kernel::Program& program) { return program.builder == kernel::Builder::Matmul; }

}  // namespace sinter::target::cpu
