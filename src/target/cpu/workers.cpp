#include "target/cpu/workers.h"

#include <chrono>

#ifdef __APPLE__
#include <pthread/qos.h>
#endif

namespace sinter::target::cpu {
namespace {

// Waking a thread delays it by some 50 us, so this much spinning keeps that loss to a few percent.
constexpr std::chrono::milliseconds kPatience{2};

// Spins briefly, and then lets other threads have the core. Gives up after a while.
template <class Condition>
bool spin_until(Condition condition) {
  for (int spins = 0; spins < 2000; ++spins) {
    if (condition()) return true;
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
  }
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  for (; !condition(); std::this_thread::yield()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

}  // namespace

Workers::Workers(int threads, Task task) : shares_(threads), task_(std::move(task)) {
  for (int thread = 1; thread < threads; ++thread) threads_.emplace_back([this, thread] { serve(thread); });
}

Workers::~Workers() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::start(std::span<const int64_t> phases) {
  phases_ = phases;
  open(0, 0, 0);
}

void Workers::finish(size_t phases) {
  while (done_ < phases) {
    const uint64_t seen = round_;
    work(0, phases);
    spin_until([&] { return round_ != seen || done_ >= phases; });
  }
}

// A phase of one instance is not worth offering, unless it is past the limit of this thread's work.
void Workers::open(int thread, size_t phase, size_t limit) {
  const std::span<const int64_t> phases = phases_;  // the next job may start as soon as this one is seen to be done
  for (done_ = phase; phase < phases.size() && phases[phase] == 1 && phase < limit; done_ = ++phase) {
    task_(thread, phase, 0);
  }
  if (phase == phases.size()) return;
  const int64_t instances = unfinished_ = phases[phase];
  for (int i = 0; i < threads(); ++i) {
    const uint64_t begin = instances * i / threads();
    const uint64_t end = instances * (i + 1) / threads();
    if (begin < end) shares_[i].span = begin | end << 32;
  }
  ++round_;
  if (sleepers_ == 0) return;
  const std::scoped_lock lock(mutex_);
  wake_.notify_all();
}

void Workers::serve(int thread) {
#ifdef __APPLE__
  // This class gets performance cores first. PyTorch's default number of threads is the number of those.
  pthread_set_qos_class_self_np(QOS_CLASS_USER_INITIATED, 0);
#endif
  while (!stopping_) {
    const auto has_news = [this, seen = round_.load()] { return round_ != seen || stopping_; };
    work(thread, SIZE_MAX);
    if (spin_until(has_news)) continue;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, has_news);
    --sleepers_;
  }
}

// An instance that was taken belongs to the current phase, which cannot end before it is counted.
void Workers::work(int thread, size_t limit) {
  int64_t finished = 0;
  for (int i = 0; i < threads() && done_ < limit; ++i) {
    const int share = (thread + i) % threads();
    for (int64_t instance = take(share, i == 0); instance >= 0; instance = take(share, i == 0)) {
      task_(thread, done_, instance);
      ++finished;
    }
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished) open(thread, done_ + 1, limit);
}

int64_t Workers::take(int share, bool from_front) {
  std::atomic<uint64_t>& span = shares_[share].span;
  for (uint64_t now = span;;) {
    const auto begin = static_cast<uint32_t>(now);
    const auto end = static_cast<uint32_t>(now >> 32);
    if (begin == end) return -1;
    if (span.compare_exchange_weak(now, from_front ? now + 1 : now - (uint64_t{1} << 32))) {
      return from_front ? begin : end - 1;
    }
  }
}

}  // namespace sinter::target::cpu
