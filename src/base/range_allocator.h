// Hands out ranges of an address space, best fit first, splitting and merging the free ones.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace sinter {

class RangeAllocator {
 public:
  std::optional<int64_t> take(int64_t size);
  void give(int64_t start, int64_t size);
  // Takes the free range that ends at `end`, and returns its start, which is `end` if there is none.
  int64_t take_ending_at(int64_t end);
  // Takes exactly this range, if it is free and has no free neighbour.
  bool take_exactly(int64_t start, int64_t size);

 private:
  void insert(int64_t start, int64_t size);
  void erase(int64_t start, int64_t size);

  std::map<int64_t, int64_t> by_start_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

}  // namespace sinter
