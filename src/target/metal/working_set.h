// Shares the GPU's recommended working set among all of a user's Sinter processes, such as the ranks of torchrun.
// macOS 26 panics when their total exceeds it. Each process locks one byte of a common file for each unit that it uses,
// so the system reclaims the share of a process that dies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace sinter::target::metal {

class WorkingSet {
 public:
  explicit WorkingSet(uint64_t limit_bytes);
  WorkingSet(const WorkingSet&) = delete;
  WorkingSet& operator=(const WorkingSet&) = delete;
  ~WorkingSet();

  uint64_t get_limit_bytes() const { return limit_bytes_; }
  // Returns false, and reserves nothing, if the total would exceed the limit.
  bool try_reserve(uint64_t bytes);
  void release(uint64_t bytes);

 private:
  size_t get_unit_count(uint64_t bytes) const;
  bool set_lock(int unit, short type) const;

  uint64_t limit_bytes_;
  uint64_t reserved_bytes_ = 0;
  int lock_file_;  // negative if it cannot be opened, and then only this process counts
  std::vector<int> locked_units_;
};

}  // namespace sinter::target::metal
