// Turns instructions, which write through views, into a graph of pure values.
#pragma once

#include "tape/segment.h"

namespace sinter::tape {

// Adds the segment to the current graph. A check reports its place in the segment, counted from 1.
void translate(const Segment& segment);

}  // namespace sinter::tape
