#include "target/gpu/pacing.h"

#include <algorithm>

namespace sinter::target::gpu {

void Pacer::add(Dispatch dispatch, int64_t effort) {
  const int64_t instances = dispatch.instances();
  const int64_t pieces = std::clamp<int64_t>(instances / (int64_t{2} * cores_), 1, (effort - 1) / most_effort_ + 1);
  for (int64_t i = 0; i < pieces; ++i) {
    if (batches_.empty() || effort / pieces > room_) {
      batches_.emplace_back();
      room_ = most_effort_;
    }
    room_ -= effort / pieces;
    dispatch.arguments.first = static_cast<uint32_t>(instances * i / pieces);
    dispatch.arguments.end = static_cast<uint32_t>(instances * (i + 1) / pieces);
    batches_.back().push_back(dispatch);
    dispatch.waits = false;
  }
}

}  // namespace sinter::target::gpu
