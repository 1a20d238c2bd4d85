// A segment: instructions that run as one plan, seen as that plan's key and as its arguments.
#pragma once

#include <span>
#include <vector>

#include "base/hash.h"
#include "plan/graph.h"
#include "tape/buffer.h"
#include "tape/instruction.h"

namespace sinter::tape {

using Instructions = std::span<const Instruction* const>;

// Calls visit(view, is_output) for each view that has elements.
template <class Visit>
void for_each_view(const Instruction& instruction, Visit visit) {
  for (const View& view : instruction.inputs) {
    if (view.buffer != nullptr) visit(view, false);
  }
  for (const View& view : instruction.outputs) {
    if (view.buffer != nullptr) visit(view, true);
  }
}

// Whether the view holds each byte of its buffer exactly once.
bool covers_buffer(const View& view);
// Returns the total number of elements in the instruction's inputs and outputs.
int64_t count_operand_elements(const Instruction& instruction);

// The slots are one for each buffer that is written, and then one for each view of any other buffer. So the key says
// nothing of where those views start, or of whether they overlap.
class Segment {
 public:
  // The part of a written buffer that the segment touches. The key holds offsets only from its start.
  struct Window {
    Buffer* buffer;
    int64_t begin, end;  // in elements
    int32_t uses;
    bool kept;  // its final value is needed afterwards; otherwise it is a temporary
  };

  // With `keep_all`, no result is treated as a temporary.
  Segment(Instructions instructions, bool keep_all);

  Instructions instructions() const { return instructions_; }
  const Hash& key() const { return key_; }
  const std::vector<Window>& windows() const { return windows_; }
  const std::vector<const View*>& reads() const { return reads_; }
  // The number of the buffer's window, or -1 if it is only read.
  int32_t window_of(const Buffer* buffer) const { return buffer->segment_mark == mark_ ? buffer->segment_index : -1; }

 private:
  Instructions instructions_;
  uint64_t mark_;
  std::vector<Window> windows_;
  std::vector<const View*> reads_;
  Hash key_;
};

}  // namespace sinter::tape
