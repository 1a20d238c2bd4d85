// When to run what. Every cut turns temporaries into real buffers, so cuts are few, and they are anchored to the
// tape's content, so that they fall in the same place in every step.
#pragma once

#include <optional>
#include <vector>

#include "tape/buffer.h"
#include "tape/instruction.h"

namespace sinter::tape {

// Watches the instructions that are put on the tape.
class Cuts {
 public:
  // How many instructions should run before `next` is added to `tape`.
  size_t due_before(const std::vector<Instruction>& tape, const Instruction& next) const;
  // Notes tape[index], which follows those noted so far.
  void note(const Instruction& instruction, size_t index);
  void note_upload(size_t bytes, int64_t budget);
  // Forgets everything, since the tape has changed.
  void reset();

  // Whether the tape ends as a training step does, by updating something that outlives it.
  bool ends_with_update(size_t length) const { return length > 0 && end_of_update_ == length; }

 private:
  uint64_t mark_ = 1;
  size_t end_of_update_ = 0;
  double uploaded_ = 0;  // as a part of the most that the tape should hold
  uint64_t least_hash_ = UINT64_MAX;
};

// Whether nothing can ever see what the instruction does.
bool is_dead(const Instruction& instruction);
// The instructions that a read of `buffer` needs, in order, with all checks; or nothing if they are not few and cheap.
std::optional<std::vector<size_t>> small_slice(const std::vector<Instruction>& tape, const Buffer* buffer);

}  // namespace sinter::tape
