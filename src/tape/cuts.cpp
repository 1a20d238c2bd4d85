#include "tape/cuts.h"

#include <algorithm>

#include "tape/segment.h"

namespace sinter::tape {
namespace {

// Past these the tape is cut at its next anchor, and at twice these anywhere.
constexpr size_t kMostInstructions = 16384;
constexpr int64_t kMostUploadedBytes = int64_t{256} << 20;
constexpr int64_t kUploadsInBudget = 8;
constexpr size_t kLargestSlice = 64;

bool reads(const Instruction& instruction, auto predicate) {
  return std::ranges::any_of(instruction.inputs,
                             [&](const View& view) { return view.buffer != nullptr && predicate(*view.buffer); });
}

}  // namespace

size_t Cuts::due_before(const std::vector<Instruction>& tape, const Instruction& next) const {
  // A check stays with the instruction that it guards.
  if (tape.empty() || tape.back().kind == Kind::Check) return 0;
  // A product that reads updated weights belongs to the next step.
  if (next.kind == Kind::Product && reads(next, [&](const Buffer& b) { return b.updated_mark == mark_; })) {
    return end_of_update_;
  }
  // Otherwise the anchor is the instruction with the least hash, which a loop meets once in each round or more.
  const size_t excess = std::max(tape.size() / kMostInstructions, static_cast<size_t>(uploaded_));
  return excess >= (next.hash.low <= least_hash_ ? 1 : 2) ? tape.size() : 0;
}

void Cuts::note(const Instruction& instruction, size_t index) {
  if (index >= kMostInstructions / 2 || uploaded_ >= 0.5) {
    least_hash_ = std::min(least_hash_, instruction.hash.low);
  }
  const bool follows_update = reads(instruction, [&](const Buffer& b) { return b.updated_mark == mark_; });
  for_each_view(instruction, [&](const View& view, bool is_output) {
    Buffer& buffer = *view.buffer;
    if (!is_output && instruction.kind == Kind::Product) buffer.multiplied_mark = mark_;
    const bool updates =
        is_output && !instruction.in_backward && (buffer.has_values || buffer.multiplied_mark == mark_);
    if (updates) end_of_update_ = index + 1;
    // The mark passes through casts and lookups, but not through statistics such as a batch norm's.
    if (updates || (is_output && follows_update && instruction.outputs.size() == 1)) buffer.updated_mark = mark_;
  });
}

void Cuts::note_upload(size_t bytes, int64_t budget) {
  const int64_t most = std::clamp<int64_t>(budget / kUploadsInBudget, 1, kMostUploadedBytes);
  uploaded_ += static_cast<double>(bytes) / static_cast<double>(most);
}

void Cuts::reset() {
  const uint64_t mark = mark_ + 1;
  *this = {};
  mark_ = mark;
}

bool is_dead(const Instruction& instruction) {
  const auto is_unseen = [](const View& view) {
    return view.buffer == nullptr || (!view.buffer->held && view.buffer->uses == view.buffer->writes);
  };
  return instruction.kind != Kind::Check && std::ranges::all_of(instruction.outputs, is_unseen);
}

std::optional<std::vector<size_t>> small_slice(const std::vector<Instruction>& tape, const Buffer* buffer) {
  std::vector<const Buffer*> read{buffer};
  std::vector<const Buffer*> written;
  std::vector<size_t> slice;
  for (size_t i = tape.size(); i-- > 0;) {
    bool needed = tape[i].kind == Kind::Check;
    for_each_view(tape[i], [&](const View& view, bool is_output) {
      needed = needed || std::ranges::count(written, view.buffer) > 0 ||
               (is_output && std::ranges::count(read, view.buffer) > 0);
    });
    if (!needed) continue;
    if (tape[i].kind == Kind::Product || slice.size() == kLargestSlice) return std::nullopt;
    slice.push_back(i);
    for_each_view(tape[i],
                  [&](const View& view, bool is_output) { (is_output ? written : read).push_back(view.buffer); });
  }
  std::ranges::reverse(slice);
  return slice;
}

}  // namespace sinter::tape
