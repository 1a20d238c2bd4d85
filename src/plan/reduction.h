// How a reduction lies in memory.
#pragma once

#include "plan/graph.h"

namespace sinter::plan {

// Whether `dims` include the operand's innermost dimension, so that reducing them reads rows.
bool reduces_rows(const Node& operand, const Dims& dims);

}  // namespace sinter::plan
