// The random draws of a captured step. A step may seed, save and restore generators, so two runs are compared to find
// which draws follow from a generator's initial state and which are constant.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "torch/generator.h"

namespace sinter::aten {

struct RngState {
  uint64_t seed = 0;
  uint64_t offset = 0;

  bool operator==(const RngState&) const = default;
};

// The draws of one run, and the generators' states before and after it.
struct RngLog {
  struct Entry {
    at::Generator generator;
    std::optional<RngState> initial;  // unset if no earlier run used the generator
    RngState final;
  };

  std::vector<Entry> entries;
  std::vector<LoggedDraw> draws;
};

// Logs this thread's draws, and the initial states of the default generator and of `known_generators`.
void begin_rng_log(std::span<const at::Generator> known_generators);
RngLog end_rng_log();

class RngPlan {
 public:
  // Returns nothing if the two runs do not use their generators in the same way.
  static std::optional<RngPlan> infer(const RngLog& earlier, const RngLog& later);

  // False if the plan holds for one initial state only, and the generator has another.
  bool is_applicable() const;
  // Updates the generators as the step would. Returns the stream of each logged draw.
  std::vector<int64_t> draw_streams() const;

 private:
  struct Update {
    at::Generator generator;
    std::optional<RngState> required_initial;
    std::optional<RngState> final;  // if unset, the offset grows by offset_increment
    uint64_t offset_increment = 0;
    std::vector<std::vector<size_t>> draw_indices;  // [n]: the logged draws that get the generator's nth next stream
  };

  static std::optional<Update> infer_update(const RngLog& earlier, const RngLog::Entry& earlier_entry,
                                            const RngLog& later, const RngLog::Entry& later_entry);

  std::vector<Update> updates_;
  std::vector<int64_t> logged_streams_;
};

}  // namespace sinter::aten
