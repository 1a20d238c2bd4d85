// Tells whether the instructions that are being recorded are those of a plan that has run before, and if so binds that
// plan's slots as they come to be known. The plan's first stages can then run while the rest is still being recorded.
#pragma once

#include <utility>
#include <vector>

#include "tape/segment.h"

namespace sinter::tape {

// A segment, without its buffers.
struct Trace {
  explicit Trace(const Segment& segment);

  struct Use {
    int32_t slot;    // counted from the first buffer's
    int64_t offset;  // of the view, from the slot's start
  };
  struct Window {
    int64_t length;
    bool kept, has_values;
  };
  std::vector<Hash> hashes;
  std::vector<Use> uses;  // one for each view
  std::vector<Window> windows;
  size_t slots = 0, scalars = 0;
};

// Plans are looked up by this many instructions from their start.
constexpr size_t kOpeningLength = 16;

class Forecast {
 public:
  // Where a slot starts.
  struct Binding {
    Buffer* buffer = nullptr;
    int64_t offset = 0;  // in elements
    bool needs_memory = false;
  };

  explicit Forecast(const Trace& trace) : trace_(trace), bindings_(trace.slots) {}

  // Compares the next instruction with the trace. Once it has differed, no other may be given.
  bool matches(const Instruction& instruction);
  size_t matched() const { return matched_; }
  bool is_complete() const { return matched_ == trace_.hashes.size(); }
  // The slots that were bound since the last call.
  std::vector<int32_t> take_new_slots() { return std::exchange(new_slots_, {}); }
  const Binding& binding(int32_t slot) const { return bindings_[slot]; }

 private:
  bool bind(const View& view);

  const Trace& trace_;
  std::vector<Binding> bindings_;
  std::vector<int32_t> new_slots_;
  size_t matched_ = 0;
  size_t next_use_ = 0;
};

}  // namespace sinter::tape
