// The types narrower than a register: how they are rounded, and how they lie in memory. All of it is integer
// arithmetic, so it works on hardware that knows neither float16 nor bfloat16.
#pragma once

#include "kernel/tile.h"

namespace sinter::kernel {

// x, which is of computed_in(dtype), rounded or wrapped to a value that `dtype` can hold.
Tile round_to(Tile x, DType dtype);

// The type of the elements that a buffer of `dtype` is loaded and stored as.
DType stored_as(DType dtype);
Tile from_stored(Tile element, DType dtype);
// x must be rounded already.
Tile to_stored(Tile x, DType dtype);

}  // namespace sinter::kernel
