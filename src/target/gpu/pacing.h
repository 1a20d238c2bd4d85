// Keeps a GPU's work in short batches. The screen is drawn only between them, and a system kills one that runs long.
#pragma once

#include <vector>

#include "target/gpu/device.h"

namespace sinter::target::gpu {

class Pacer {
 public:
  Pacer(int64_t most_effort, int cores) : most_effort_(most_effort), cores_(cores) {}

  // A long dispatch is cut into ranges of its instances, as far as each still fills the GPU.
  void add(Dispatch dispatch, int64_t effort);
  std::vector<std::vector<Dispatch>> batches() && { return std::move(batches_); }

 private:
  int64_t most_effort_;
  int cores_;
  std::vector<std::vector<Dispatch>> batches_;
  int64_t room_ = 0;  // in the last batch
};

}  // namespace sinter::target::gpu
