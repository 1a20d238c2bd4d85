#include "base/range_allocator.h"

#include <iterator>

namespace sinter {

void RangeAllocator::insert(int64_t start, int64_t size) {
  by_start_.emplace(start, size);
  by_size_.emplace(size, start);
}

void RangeAllocator::erase(int64_t start, int64_t size) {
  by_start_.erase(start);
  by_size_.erase({size, start});
}

std::optional<int64_t> RangeAllocator::take(int64_t size) {
  const auto best = by_size_.lower_bound({size, 0});
  if (best == by_size_.end()) return std::nullopt;
  const auto [found, start] = *best;
  erase(start, found);
  if (found > size) insert(start + size, found - size);
  return start;
}

void RangeAllocator::give(int64_t start, int64_t size) {
  int64_t end = start + size;
  if (const auto next = by_start_.find(end); next != by_start_.end()) {
    end += next->second;
    erase(next->first, next->second);
  }
  start = take_ending_at(start);
  insert(start, end - start);
}

int64_t RangeAllocator::take_ending_at(int64_t end) {
  const auto after = by_start_.lower_bound(end);
  if (after == by_start_.begin()) return end;
  const auto [start, size] = *std::prev(after);
  if (start + size != end) return end;
  erase(start, size);
  return start;
}

bool RangeAllocator::take_exactly(int64_t start, int64_t size) {
  if (!by_size_.contains({size, start})) return false;
  erase(start, size);
  return true;
}

}  // namespace sinter
