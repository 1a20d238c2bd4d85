// Runs independent tasks, such as compilations, on all cores.
#pragma once

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace sinter::target {

inline size_t get_core_count() { return std::max(1U, std::thread::hardware_concurrency()); }

// Calls run_task(i) for each i below task_count. If a task throws, this throws once all threads have stopped.
void parallel_for(size_t task_count, const auto& run_task) {
  std::atomic<size_t> next_task = 0;
  const auto run_tasks = [&] {
    for (size_t i = next_task++; i < task_count; i = next_task++) run_task(i);
  };
  std::vector<std::future<void>> workers;
  while (workers.size() + 1 < std::min(get_core_count(), task_count)) {
    workers.push_back(std::async(std::launch::async, run_tasks));
  }
  run_tasks();
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace sinter::target
