// Where each buffer's values are: in the device's memory, which the budget bounds, in the spill, or in both.
#pragma once

#include <vector>

#include "tape/backlog.h"
#include "tape/buffer.h"
#include "tape/spill.h"
#include "tape/spill_notice.h"
#include "target/memory.h"

namespace sinter::tape {

class Residence {
 public:
  explicit Residence(target::Target& target);

  int64_t budget() const { return memory_.limit(); }
  // If less than what is in use, buffers leave as far as they can. The target must be idle.
  void set_budget(int64_t bytes);

  // Gives the buffer memory with its values in it, unless another would have to leave for that.
  bool try_bring(Buffer& buffer, bool exactly = false);
  // Those used longest ago leave if need be. The target must be idle. Throws if there is still no room.
  void bring(Buffer& buffer);
  // No launch may be using it. If this throws, the buffer stays.
  void evict(Buffer& buffer);
  // Its values are no longer needed.
  void vacate(Buffer& buffer) noexcept;
  // To be called before its memory is written.
  void note_change(Buffer& buffer) {
    buffer.is_unsaved = true;
    if (buffer.copy) spill_.note_unneeded(buffer, /*is_stale=*/true);
  }
  void note_use(Buffer& buffer) { buffer.last_use = ++clock_; }
  // While this is set, the caller sees to it that no launch uses free memory, so a load does not wait for a GPU.
  void set_paging(bool is_paging) { is_paging_ = is_paging; }

  // Whether an upload is better made to the spill than to memory.
  bool belongs_in_spill(const Buffer& buffer) const;
  // These two use the buffer's memory if it has any, and else the spill.
  void write(Buffer& buffer, size_t offset, const void* source, size_t bytes, bool may_be_mapped);
  void read(Buffer& buffer, size_t offset, void* destination, size_t bytes);

  // The buffers that have memory and are not lent, those used longest ago first.
  std::vector<Buffer*> evictable() const;
  // The size of all buffers' values, wherever they are.
  int64_t live_bytes() const { return memory_.in_use() + absent_bytes_; }
  Error shortage(const std::string& what, int64_t bytes, bool could_spill) const;

  target::Target& target() { return target_; }
  target::Memory& memory() { return memory_; }
  const target::Memory& memory() const { return memory_; }
  Backlog& backlog() { return backlog_; }
  const Backlog& backlog() const { return backlog_; }
  Spill& spill() { return spill_; }
  const Spill& spill() const { return spill_; }
  SpillNotice& notice() { return notice_; }

 private:
  void leave_memory(Buffer& buffer);
  void load(Buffer& buffer);
  void save(Buffer& buffer);

  target::Target& target_;
  target::Memory memory_{target_};
  Backlog backlog_{memory_};
  Spill spill_;
  SpillNotice notice_{spill_};
  std::vector<Buffer*> resident_;
  int64_t absent_bytes_ = 0;  // of the buffers that are only in the spill
  uint64_t clock_ = 0;
  bool is_paging_ = false;
};

}  // namespace sinter::tape
