// The pool that buffers and arenas take the target's memory from. A steady loop asks the target for none.
#pragma once

#include <map>

#include "base/range_allocator.h"
#include "target/target.h"

namespace sinter::target {

class Memory {
 public:
  explicit Memory(Target& target) : target_(target), limit_(static_cast<int64_t>(target.total_memory())) {}

  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  // What a request of this size counts for.
  static int64_t padded(size_t bytes);

  // Gives 0 if there is no room, even after trimming. If a slab is added for it, `exactly` leaves no room for others.
  Address try_take(size_t bytes, bool exactly = false);
  // Throws instead.
  Address take(size_t bytes);
  void give(Address address, size_t bytes);
  // Returns the slabs that are wholly free to the target.
  void trim();

  // The pool does not grow past this.
  int64_t limit() const { return limit_; }
  void set_limit(int64_t bytes) { limit_ = bytes; }
  int64_t in_use() const { return in_use_; }
  int64_t reserved() const { return reserved_; }
  int64_t peak() const { return peak_; }
  void reset_peak() { peak_ = reserved_; }

 private:
  int64_t ample_slab(int64_t bytes) const;
  bool grow(int64_t size);

  Target& target_;
  RangeAllocator free_;
  std::map<Address, int64_t> slabs_;
  int64_t limit_;
  int64_t in_use_ = 0;
  int64_t reserved_ = 0;
  int64_t peak_ = 0;
};

}  // namespace sinter::target
