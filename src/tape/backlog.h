// The launches that the processor's other threads are still running while the host goes on with its program.
//
// A read waits only for the launches that write its buffer. So `loss.item()` returns after the forward pass, and the
// next step is recorded and planned during this one's backward pass. One plan at a time is left running in this way.
#pragma once

#include <utility>
#include <vector>

#include "plan/plan.h"
#include "tape/segment.h"
#include "target/memory.h"

namespace sinter::tape {

class Backlog {
 public:
  explicit Backlog(target::Memory& memory) : memory_(memory) {}
  Backlog(const Backlog&) = delete;
  Backlog& operator=(const Backlog&) = delete;
  ~Backlog() {
    if (is_open()) target_->finish(launches_);
  }

  // Says that the target has started the plan's last stage.
  void open(target::Target& target, const Segment& segment, const plan::Plan& plan, bool is_long);
  bool is_open() const { return target_ != nullptr; }
  bool uses(const Buffer& buffer) const { return is_open() && buffer.backlog_mark == mark_; }

  // These two help with the launches that they wait for.
  void await(const Buffer& buffer);
  void settle();

  // Memory that launches still use goes back to the pool once they are done.
  void give_back(Buffer& buffer);
  // To be called before memory is taken, so that little is taken while other memory waits to go back.
  void make_room(size_t bytes);
  int64_t returned_bytes() const { return returned_bytes_; }

 private:
  void finish(size_t launches);

  target::Memory& memory_;
  target::Target* target_ = nullptr;
  uint64_t mark_ = 0;
  size_t launches_ = 0, finished_ = 0;
  bool is_long_ = false;
  std::vector<std::pair<target::Address, size_t>> returns_;
  int64_t returned_bytes_ = 0, taken_bytes_ = 0;
};

}  // namespace sinter::tape
