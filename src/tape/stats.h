// The device's counters.
#pragma once

#include <cstdint>

namespace sinter::tape {

struct Stats {
  int64_t ops = 0;
  int64_t launches = 0;
  int64_t launches_on_cpu = 0;
  int64_t bytes_copied = 0;    // by uploads and reads
  int64_t launches_ahead = 0;  // those that were submitted while their plan was still being recorded
  int64_t bytes_moved = 0;     // by the launches, if each touched every element of its operands once
  int64_t plans_built = 0;
  int64_t plans_cached = 0;
  int64_t plans_run = 0;
  int64_t kernels_compiled = 0;  // by the compiler, not those found in the cache on disk
  int64_t kernels_loaded = 0;
  int64_t pending_ops = 0;
  int64_t arena_bytes = 0;     // of the latest plan: what its temporaries took
  int64_t reserved_bytes = 0;  // held from the system, in use or cached
  int64_t peak_reserved_bytes = 0;
  int64_t budget_bytes = 0;
  int64_t total_bytes = 0;  // the device's memory
  int64_t bytes_spilled = 0, bytes_restored = 0;
  int64_t spill_bytes = 0;  // held there now
};

}  // namespace sinter::tape
