#include "tape/turns.h"

#include <chrono>
#include <future>
#include <memory>
#include <thread>
#include <utility>

namespace sinter::tape {
namespace {

constexpr std::chrono::milliseconds kBetweenAttending{100};

}  // namespace

void Turns::await(Lock& lock) {
  while (!errand_ended_.wait_for(lock, kBetweenAttending, [this] { return !has_errand_; })) {
    struct Pause {
      ~Pause() { lock.lock(); }
      Lock& lock;
    };
    lock.unlock();
    const Pause pause{lock};
    attend();
  }
}

Turns::Lock Turns::take() {
  Lock lock(mutex_);
  if (has_errand_) await(lock);
  return lock;
}

Turns::Lock Turns::take_without_attending() {
  Lock lock(mutex_);
  errand_ended_.wait(lock, [this] { return !has_errand_; });
  return lock;
}

void Turns::send(std::function<void()> errand) {
  std::packaged_task<void()> task(std::move(errand));
  std::future<void> outcome = task.get_future();
  std::thread([this, task = std::move(task)]() mutable {
    task();
    task = {};
    Lock lock(mutex_);
    for (const auto& chore : std::exchange(chores_, {})) chore();
    has_errand_ = false;
    errand_ended_.notify_all();
  }).detach();
  has_errand_ = true;
  struct Borrowed {
    ~Borrowed() { lock.release(); }
    Lock lock;
  };
  Borrowed borrowed{Lock(mutex_, std::adopt_lock)};
  await(borrowed.lock);
  outcome.get();
}

void Turns::after_fork(bool is_child) {
  if (is_child) std::construct_at(&errand_ended_);
  mutex_.unlock();
}

}  // namespace sinter::tape
