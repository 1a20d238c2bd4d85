// The math library, written once in the IR so that every target gives the same bits.
#pragma once

#include <array>

#include "kernel/tile.h"

namespace sinter::kernel {

// Each is within 3 units in the last place, and follows IEEE 754 for zeros, infinities and NaN.
Tile exp_f32(Tile x);
// For a weight in a softmax, where x is at most about 0. In float32, results below 2^-125 become 0.
Tile exp_of_negative(Tile x);
Tile log_f32(Tile x);
Tile tanh_f32(Tile x);
Tile erf_f32(Tile x);

// Philox2x32-10 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3", 2011).
std::array<Tile, 2> philox(Tile counter_low, Tile counter_high, Tile key);

}  // namespace sinter::kernel
