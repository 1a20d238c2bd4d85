// After a failure: which instructions may still run.
//
// Everything recorded before the failure runs. After it, a write to a buffer that already had values is dropped, so
// weights stay as they were. So is whatever depends on something dropped, and its results raise when they are read.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tape/segment.h"

namespace sinter::tape {

using Failure = std::shared_ptr<const Error>;

// The error for using a buffer that was never computed.
Error loss_error(const Buffer& buffer);

// Where a tape has failed.
struct Fault {
  // What else is dropped from there on, so that the rest needs less memory.
  enum class Casualties : uint8_t { None, Products, All };

  size_t place;
  Casualties casualties = Casualties::None;
};

// Finds the fault in instructions that lack memory, when there are `spare` bytes for their results and one op's
// operands may take `budget`. It keeps what makes and loads a model, and it does not divide an optimizer's step. With
// `keeps_earlier_steps`, it blames the last of several training steps rather than the first.
Fault blame_for_memory(Instructions instructions, int64_t spare, int64_t budget, bool keeps_earlier_steps);

// Marks the instructions to drop. If there is no fault, `failure`, if set, came before them all. Using a lost result
// sets `failure` too, if an in-place write depends on it.
std::vector<bool> salvage(const std::vector<Instruction>& tape, std::optional<Fault> fault, Failure& failure);

// Returns the number of backward passes on the tape that are followed by an in-place write which salvage dropped.
int64_t count_dropped_steps(const std::vector<Instruction>& tape, const std::vector<bool>& dropped);

// Drops the instruction: its results that have no values are lost.
void lose_results(const Instruction& instruction, const Failure& failure);

}  // namespace sinter::tape
