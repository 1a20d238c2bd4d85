// Threads take turns at the tape. Long work is an errand, which a thread of its own runs while the caller attends to
// signals. If a handler raises, as that of Ctrl-C does, the caller leaves and the errand goes on.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

namespace sinter::tape {

class Turns {
 public:
  using Lock = std::unique_lock<std::mutex>;

  // Called without the lock, several times a second while a thread waits. It may throw, and it may use the tape.
  void (*attend)() = [] {};

  // Waits until no errand runs.
  Lock take();
  Lock take_without_attending();
  // The lock alone. While an errand runs, the tape is that errand's.
  Lock peek() { return Lock(mutex_); }
  bool has_errand() const { return has_errand_; }

  // With a turn, which ends and begins again here: other threads may have theirs in between. The errand must not refer
  // to the caller's stack.
  void send(std::function<void()> errand);
  // Does the chore now, or else after the errand.
  void without_waiting(auto chore) {
    const Lock lock(mutex_);
    has_errand_ ? void(chores_.emplace_back(chore)) : chore();
  }

  // A child must inherit neither the lock nor the waits of threads that it does not have.
  void before_fork() { take_without_attending().release(); }
  void after_fork(bool is_child);

 private:
  void await(Lock& lock);

  std::mutex mutex_;
  std::condition_variable errand_ended_;
  bool has_errand_ = false;
  std::vector<std::function<void()>> chores_;
};

}  // namespace sinter::tape
