#include "tape/script.h"

#include <algorithm>

#include "tape/segment.h"

namespace sinter::tape {
namespace {

std::vector<int64_t> offsets_in(const Script& script) {
  std::vector<int64_t> offsets;
  for (const Instruction& instruction : script.instructions) {
    for_each_view(instruction, [&](const View& view, bool /*is_output*/) { offsets.push_back(view.offset); });
  }
  return offsets;
}

}  // namespace

size_t Script::slot_of(Buffer* buffer) {
  const auto [at, added] = numbers_.emplace(buffer, slots.size());
  if (added) {
    ++buffer->pins;
    slots.push_back({buffer, buffer->serial < first_serial ? Role::Outer : Role::Temporary});
  }
  return at->second;
}

void Script::note(const Instruction& instruction) {
  instructions.push_back(instruction);
  for_each_view(instruction, [&](const View& view, bool /*is_output*/) { uses.push_back(slot_of(view.buffer)); });
}

void Script::note_upload(Buffer& buffer, size_t offset, std::span<const std::byte> bytes) {
  uploads.push_back({slot_of(&buffer), offset, {bytes.begin(), bytes.end()}});
}

void Script::set_given(std::span<Buffer* const> buffers) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    const auto found = numbers_.find(buffers[i]);
    if (found == numbers_.end()) continue;
    slots[found->second].role = Role::Given;
    slots[found->second].given = i;
  }
}

Difference compare(const Script& earlier, const Script& later) {
  using Slot = Script::Slot;
  const auto is_left = [](const Slot& slot) { return slot.role == Script::Role::Temporary && slot.buffer->held; };
  const auto is_same = [](const Slot& a, const Slot& b) {
    return a.role == b.role && a.given == b.given && (a.role != Script::Role::Outer || a.buffer == b.buffer);
  };
  if (std::ranges::any_of(later.slots, is_left)) return Difference::Leftover;
  if (!std::ranges::equal(earlier.instructions, later.instructions, {}, &Instruction::hash, &Instruction::hash)) {
    return Difference::Ops;
  }
  if (earlier.uses != later.uses || offsets_in(earlier) != offsets_in(later) ||
      !std::ranges::equal(earlier.slots, later.slots, is_same)) {
    return Difference::Tensors;
  }
  return earlier.uploads == later.uploads ? Difference::None : Difference::Uploads;
}

}  // namespace sinter::tape
