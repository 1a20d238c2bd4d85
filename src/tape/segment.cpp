#include "tape/segment.h"

#include <algorithm>

namespace sinter::tape {

bool covers_buffer(const View& view) {
  return product(view.sizes) * bytes_of(view.dtype) == static_cast<int64_t>(view.buffer->bytes) &&
         is_dense(view.sizes, view.strides);
}

int64_t count_operand_elements(const Instruction& instruction) {
  int64_t count = 0;
  for_each_view(instruction, [&](const View& view, bool /*is_output*/) { count += product(view.sizes); });
  return count;
}

Segment::Segment(Instructions instructions, bool keep_all) : instructions_(instructions) {
  static uint64_t marks = 0;
  mark_ = ++marks;
  for (const Instruction* instruction : instructions) {
    for (const View& view : instruction->outputs) {
      if (view.buffer == nullptr || view.buffer->segment_mark == mark_) continue;
      view.buffer->segment_mark = mark_;
      view.buffer->segment_index = static_cast<int32_t>(windows_.size());
      windows_.push_back({view.buffer, INT64_MAX, 0, 0, false});
    }
  }
  for (const Instruction* instruction : instructions) {
    key_.add(instruction->hash);
    for_each_view(*instruction, [&](const View& view, bool /*is_output*/) {
      const int32_t index = window_of(view.buffer);
      key_.add(index);
      if (index < 0) return reads_.push_back(&view);
      Window& window = windows_[index];
      // Distances from the least offset so far fix all distances, without the offset itself.
      if (window.uses++ > 0) key_.add(view.offset - window.begin);
      window.begin = std::min(window.begin, view.offset);
      window.end = std::max(window.end, view.offset + span_of(view.sizes, view.strides));
    });
  }
  for (Window& window : windows_) {
    window.kept = keep_all || window.buffer->held || window.buffer->uses > window.uses;
    key_.add((window.kept ? 1 : 0) + (window.buffer->has_values ? 2 : 0));
  }
}

}  // namespace sinter::tape
