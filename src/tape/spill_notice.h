// Tells the user once that Sinter spills, and how fast it writes. That is measured first, over steps that compile
// nothing.
#pragma once

#include <chrono>
#include <optional>

#include "tape/spill.h"

namespace sinter::tape {

class SpillNotice {
 public:
  explicit SpillNotice(const Spill& spill) : spill_(spill) {}

  // To be called after whatever may have spilled. Work that `is_steady` is likely to be repeated.
  void note(int64_t budget, bool is_steady);
  // Says what is known so far, if anything was spilled and nothing said.
  void conclude();
  void dismiss() { is_given_ = true; }

 private:
  using Clock = std::chrono::steady_clock;
  struct Mark {
    Clock::time_point time;
    Spill::Counts counts;
  };

  void announce(const Mark& since);

  const Spill& spill_;
  int64_t written_ = 0, budget_ = 0;  // as at the last write
  std::optional<Mark> first_;
  Mark steady_;
  int steady_plans_ = 0;
  bool is_given_ = false;
};

}  // namespace sinter::tape
