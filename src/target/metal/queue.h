// The device's queue. Command buffers are numbered as they are committed, and each one's status is checked.
#pragma once

#include <deque>
#include <optional>

#include "base/error.h"
#include "target/metal/objc.h"

namespace sinter::target::metal {

// Its callers hold a pool. Once a command buffer has failed, every call throws.
class Queue {
 public:
  explicit Queue(Id device);

  // The command buffer that gathers work until it is sent.
  Id current();
  // Returns the number that stands for everything so far.
  uint64_t send();
  void wait_for(uint64_t number);
  bool is_idle();

 private:
  // Lets go of the command buffers that have ended.
  void collect();

  Owned queue_, current_;
  std::deque<Owned> running_;
  uint64_t sent_ = 0;
  std::optional<Error> failure_;
};

}  // namespace sinter::target::metal
