// Tells which plans are too small to pay for a GPU whose memory the processor shares.
#pragma once

#include "plan/plan.h"

namespace sinter::tape {

// All in seconds. The defaults are a guess at a laptop, for where no measurement can be kept.
struct Crossover {
  double gpu_round_trip = 2e-4, gpu_launch = 3e-6;
  double cpu_flop = 1e-11, cpu_byte = 3e-11;

  // Measures the machine once and keeps the result, outside the kernel cache: a sum's bits follow where it runs.
  static Crossover of(target::Target& gpu, int threads);

  // A GPU is taken to do the work itself twice as fast. So the processor wins while it needs less than twice the time
  // that the GPU loses on starting.
  bool is_small(const plan::Draft& draft) const;
};

}  // namespace sinter::tape
