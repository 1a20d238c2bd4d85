// What one thread recorded during a step of its program, in a form that can be recorded again with other tensors.
#pragma once

#include <cstddef>
#include <span>
#include <unordered_map>
#include <vector>

#include "tape/buffer.h"
#include "tape/instruction.h"

namespace sinter::tape {

struct Script {
  // What a buffer is to the step.
  enum class Role : uint8_t {
    Outer,      // it was there before, and every replay uses it
    Given,      // an argument or a result, which each replay is given anew
    Temporary,  // the step made it
  };
  struct Slot {
    Buffer* buffer;  // as it was recorded. The script keeps it from being deleted, but not from losing its memory.
    Role role;
    size_t given = 0;  // its place among those
  };
  struct Upload {
    size_t slot, offset;
    std::vector<std::byte> bytes;

    bool operator==(const Upload&) const = default;
  };

  void note(const Instruction& instruction);
  void note_upload(Buffer& buffer, size_t offset, std::span<const std::byte> bytes);
  void set_given(std::span<Buffer* const> buffers);

  uint64_t first_serial = 0;  // of the buffers that the step made
  std::vector<Instruction> instructions;
  std::vector<size_t> uses;  // the slot of each view that has a buffer
  std::vector<Upload> uploads;
  std::vector<Slot> slots;

 private:
  size_t slot_of(Buffer* buffer);

  std::unordered_map<const Buffer*, size_t> numbers_;
};

// Why one step cannot stand for those after it.
enum class Difference : uint8_t {
  None,
  Ops,
  Tensors,   // it read other tensors that it was not given
  Uploads,   // it uploaded other values
  Leftover,  // a tensor that it made is still alive, but is no result
};
// Scalars are not compared.
Difference compare(const Script& earlier, const Script& later);

}  // namespace sinter::tape
