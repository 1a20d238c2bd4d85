// The threads that run launches' instances.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace sinter::target::cpu {

// A job is a list of phases. Whoever finishes a phase opens the next, so the job goes on while its owner is away.
//
// Each thread starts on its own share of a phase's instances, so that it meets the data that it wrote in the phase
// before, and then takes from the others' shares. Nobody waits for a thread that has not started, so a sleeping or
// descheduled worker delays nothing.
class Workers {
 public:
  using Task = std::function<void(int thread, size_t phase, int64_t instance)>;

  // The owner is thread 0.
  Workers(int threads, Task task);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  int threads() const { return static_cast<int>(shares_.size()); }
  // `phases` has the number of instances in each. The job before must be done.
  void start(std::span<const int64_t> phases);
  // Joins in until this many phases are done.
  void finish(size_t phases);

 private:
  struct alignas(128) Share {
    // The first instance not yet taken in the low half, and the end in the high half.
    std::atomic<uint64_t> span = 0;
  };

  void serve(int thread);
  void work(int thread, size_t limit);
  void open(int thread, size_t phase, size_t limit);
  int64_t take(int share, bool from_front);

  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
  Task task_;
  std::span<const int64_t> phases_;
  alignas(128) std::atomic<int64_t> unfinished_ = 0;
  alignas(128) std::atomic<uint64_t> round_ = 0;  // counts the phases that were offered to all
  std::atomic<size_t> done_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
};

}  // namespace sinter::target::cpu
