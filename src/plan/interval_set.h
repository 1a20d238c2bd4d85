// A conservative summary of the values in an integer tensor.
#pragma once

#include <cstdint>

#include "base/dtype.h"
#include "base/small_vector.h"

namespace sinter::plan {

// Both bounds are inclusive.
struct Interval {
  int64_t min, max;

  bool contains(Interval other) const { return min <= other.min && other.max <= max; }
};

// Returns the values that an integer or Bool dtype can represent.
constexpr Interval get_dtype_limits(DType dtype) {
  if (dtype == DType::Bool) return {0, 1};
  if (dtype == DType::U8) return {0, UINT8_MAX};
  const int64_t max = INT64_MAX >> (64 - 8 * bytes_of(dtype));
  return {-max - 1, max};
}

// A union of at most three disjoint intervals in ascending order. Three keep a sentinel on either side, such as the
// ignore_index -100 or 255, separate from the valid labels.
class IntervalSet {
 public:
  IntervalSet() = default;
  explicit IntervalSet(Interval interval) { intervals_.push_back(interval); }

  // Merges the closest neighbours if the set would exceed its capacity. Every bound remains one that was added.
  void add(Interval interval);
  void add(const IntervalSet& other) {
    for (const Interval interval : other) add(interval);
  }

  // The set must not be empty.
  Interval get_hull() const { return {intervals_.front().min, intervals_.back().max}; }
  const Interval* begin() const { return intervals_.begin(); }
  const Interval* end() const { return intervals_.end(); }

 private:
  static constexpr size_t kMaxIntervalCount = 3;

  SmallVector<Interval, kMaxIntervalCount + 1> intervals_;
};

}  // namespace sinter::plan
