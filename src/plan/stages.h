// Finds which launches may run side by side, and divides the launches into the stages that are submitted as one.
#pragma once

#include <cstdint>
#include <vector>

#include "target/target.h"

namespace sinter::plan {

// What a launch does, as far as its neighbours are concerned.
struct Conduct {
  // Bytes of the arena, or all of another slot.
  struct Touch {
    int32_t slot;
    int64_t begin, end;
    bool writes;
  };
  std::vector<Touch> touches;
  int32_t origin = 0;    // the last instruction that it computes something of, counted from 1
  bool updates = false;  // it changes a buffer that had values
  bool checks = false;
};

struct Stage {
  size_t begin, end;  // among the launches
  // Once this many of the plan's instructions are known, the stage can run, and changes nothing that a program can see.
  int32_t needs;
  bool ends_checks;  // the status must be read before the next stage
};

void mark_hazards(const std::vector<Conduct>& conducts, std::vector<target::Launch>& launches);
// A device that works while the host records gets many short stages, and any other as few as can be.
std::vector<Stage> divide(const std::vector<Conduct>& conducts, const std::vector<target::Launch>& launches,
                          bool overlaps);

}  // namespace sinter::plan
