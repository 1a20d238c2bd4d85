// Validates the kernels of one GPU in scratch memory, and keeps the results in the kernel cache. It never touches a
// tensor, so results do not depend on whether the cache is warm.
#pragma once

#include <mutex>

#include "target/disk_cache.h"
#include "target/memory.h"
#include "target/validation/validate.h"

namespace sinter::target::validation {

class Validator {
 public:
  explicit Validator(Target& gpu) : gpu_(gpu) {}

  // A pass or a rejection is read from the cache if it is there. An inconclusive result is never stored.
  // Several threads may call this at once, provided that nothing else uses the GPU meanwhile.
  Result validate(const kernel::Spec& spec, const std::shared_ptr<Kernel>& kernel);

 private:
  bool are_transfers_intact();
  std::vector<std::byte> run_test_case(const TestCase& test_case, const std::shared_ptr<Kernel>& kernel);

  Target& gpu_;
  Hash fingerprint_ = fingerprint(gpu_);
  DiskCache passed_{cache_folder(gpu_.name())};
  DiskCache rejected_{cache_folder(text(gpu_.name(), "-rejected"))};  // the mismatch and the IR, for a bug report
  std::mutex gpu_mutex_;
  Memory scratch_{gpu_};  // a few MiB outside the budget, like the argument tables
};

}  // namespace sinter::target::validation
