// C's math functions in float32 and float64, for the dialects that lack them.
#pragma once

#include "kernel/tile.h"

namespace sinter::kernel {

// `op` is one from Exp to Pow. Results are within a few units in the last place, with these exceptions. Pow's error
// grows with its exponent. Lgamma's is absolute near its zeros. In float64, Sin, Cos and Tan lose digits past 2^28.
Tile library_function(Op op, Tile a, Tile b);

}  // namespace sinter::kernel
