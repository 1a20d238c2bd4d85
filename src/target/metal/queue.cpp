#include "target/metal/queue.h"

namespace sinter::target::metal {

Queue::Queue(Id device) : queue_(kNewQueue(device)) {
  if (!queue_) fail("Metal made no command queue.");
}

Id Queue::current() {
  collect();
  if (current_) return current_.get();
  Id made = kCommandBuffer(queue_.get());
  if (made == nullptr) fail("Metal made no command buffer.");
  current_.reset(kRetain(made));
  return made;
}

uint64_t Queue::send() {
  if (!current_) return sent_;
  kCommit(current_.get());
  running_.push_back(std::move(current_));
  return ++sent_;
}

void Queue::collect() {
  while (!failure_ && !running_.empty()) {
    const uint64_t status = kStatus(running_.front().get());
    if (status == kMTLCommandBufferStatusCompleted) {
      running_.pop_front();
    } else if (status == kMTLCommandBufferStatusError) {
      Id error = kError(running_.front().get());
      failure_.emplace(Error::Kind::Runtime, text("work on the GPU failed, so all tensors on it are lost. Metal said: ",
                                                  error == nullptr ? "nothing" : to_text(kDescription(error))));
    } else {
      break;
    }
  }
  if (failure_) throw Error(*failure_);
}

void Queue::wait_for(uint64_t number) {
  for (collect(); sent_ - running_.size() < number; collect()) kWait(running_.front().get());
}

bool Queue::is_idle() {
  collect();
  return !current_ && running_.empty();
}

}  // namespace sinter::target::metal
