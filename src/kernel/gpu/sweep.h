// Lowers a sweep. Threads stand in a grid over the tile, side by side along its minor axis, and each takes a few
// neighbouring elements at a time. Where those are whole and aligned in memory, one access moves them all.
#pragma once

#include "kernel/gpu/values.h"

namespace sinter::kernel::gpu {

// What the sweep reads and writes, as Unit::begin_work takes them.
struct Uses {
  Unit::Variables reads, writes;
};
Uses uses_of(const Program& program, const Statement& sweep);

// Covers the rows of the tile's band `band`. It is "0" if the tile is not cut into bands.
void lower_sweep(Unit& unit, const Values& outside, const Statement& sweep, const std::string& band = "0");

}  // namespace sinter::kernel::gpu
