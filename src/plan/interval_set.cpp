#include "plan/interval_set.h"

#include <algorithm>

namespace sinter::plan {

void IntervalSet::add(Interval interval) {
  intervals_.push_back(interval);
  std::ranges::sort(intervals_, {}, &Interval::min);
  // The distance from interval i to the next, or 0 if they overlap. It may exceed INT64_MAX.
  const auto get_gap = [&](size_t i) {
    const int64_t next = std::max(intervals_[i + 1].min, intervals_[i].max);
    return static_cast<uint64_t>(next) - static_cast<uint64_t>(intervals_[i].max);
  };
  while (intervals_.size() > 1) {
    size_t closest = 0;
    for (size_t i = 1; i + 1 < intervals_.size(); ++i) closest = get_gap(i) < get_gap(closest) ? i : closest;
    if (get_gap(closest) > 1 && intervals_.size() <= kMaxIntervalCount) return;
    intervals_[closest].max = std::max(intervals_[closest].max, intervals_[closest + 1].max);
    intervals_.erase(intervals_.begin() + closest + 1);
  }
}

}  // namespace sinter::plan
