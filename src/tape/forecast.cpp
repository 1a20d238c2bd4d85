#include "tape/forecast.h"

namespace sinter::tape {

Trace::Trace(const Segment& segment) : slots(segment.windows().size()) {
  for (const Segment::Window& window : segment.windows()) {
    windows.push_back({window.end - window.begin, window.kept, window.buffer->has_values});
  }
  for (const Instruction* instruction : segment.instructions()) {
    hashes.push_back(instruction->hash);
    scalars += instruction->scalars.size();
    for_each_view(*instruction, [&](const View& view, bool /*is_output*/) {
      const int32_t window = segment.window_of(view.buffer);
      uses.push_back(window < 0 ? Use{static_cast<int32_t>(slots++), 0}
                                : Use{window, view.offset - segment.windows()[window].begin});
    });
  }
}

bool Forecast::matches(const Instruction& instruction) {
  bool fits = instruction.hash == trace_.hashes[matched_];
  for_each_view(instruction, [&](const View& view, bool /*is_output*/) { fits = fits && bind(view); });
  matched_ += fits ? 1 : 0;
  return fits;
}

// What passes here keeps the plan's kernels inside their buffers, and off all that have values. Whether it computed the
// right thing is settled later, by the plan's key.
bool Forecast::bind(const View& view) {
  const auto [slot, offset] = trace_.uses[next_use_++];
  Binding& binding = bindings_[slot];
  const int64_t start = view.offset - offset;
  if (binding.buffer != nullptr) return binding.buffer == view.buffer && binding.offset == start;
  binding = {view.buffer, start, true};
  new_slots_.push_back(slot);
  if (slot >= std::ssize(trace_.windows)) return true;
  const auto& [length, kept, has_values] = trace_.windows[slot];
  binding.needs_memory = kept || has_values;
  return has_values == view.buffer->has_values && start >= 0 &&
         (start + length) * bytes_of(view.dtype) <= static_cast<int64_t>(view.buffer->bytes);
}

}  // namespace sinter::tape
