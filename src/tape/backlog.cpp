#include "tape/backlog.h"

#include <algorithm>

#include "tape/delay.h"

namespace sinter::tape {
namespace {

// The most memory that running on may add to a program's peak.
constexpr int64_t kMostExtraBytes = int64_t{16} << 20;

}  // namespace

void Backlog::open(target::Target& target, const Segment& segment, const plan::Plan& plan, bool is_long) {
  const size_t first = plan.stages.back().begin;
  target_ = &target;
  launches_ = plan.launches.size() - first;
  finished_ = 0;
  is_long_ = is_long;
  ++mark_;
  const auto note = [&](Buffer& buffer, size_t written_by) {
    buffer.backlog_mark = mark_;
    buffer.backlog_launches = std::max(written_by, first) - first;
  };
  for (const View* view : segment.reads()) note(*view->buffer, 0);
  size_t slot = plan::kFirstBufferSlot;
  for (const Segment::Window& window : segment.windows()) {
    note(*window.buffer, slot < plan.written_by.size() ? plan.written_by[slot] : 0);
    ++slot;
  }
}

void Backlog::finish(size_t launches) {
  if (launches <= finished_) return;
  if (is_long_) expect_delay();
  target_->finish(finished_ = launches);
}

void Backlog::await(const Buffer& buffer) {
  if (uses(buffer)) finish(buffer.backlog_launches);
}

void Backlog::settle() {
  if (!is_open()) return;
  finish(launches_);
  target_ = nullptr;
  for (const auto& [address, bytes] : returns_) memory_.give(address, bytes);
  returns_.clear();
  returned_bytes_ = taken_bytes_ = 0;
}

void Backlog::give_back(Buffer& buffer) {
  const target::Address address = std::exchange(buffer.address, 0);
  if (!uses(buffer)) return memory_.give(address, buffer.bytes);
  returns_.emplace_back(address, buffer.bytes);
  returned_bytes_ += target::Memory::padded(buffer.bytes);
}

void Backlog::make_room(size_t bytes) {
  if (!is_open()) return;
  taken_bytes_ += static_cast<int64_t>(bytes);
  if (std::min(taken_bytes_, returned_bytes_) > kMostExtraBytes) settle();
}

}  // namespace sinter::tape
