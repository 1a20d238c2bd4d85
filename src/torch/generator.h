// The random generator. Its state is a seed and the number of draws so far; kernels turn one draw into many numbers.
#pragma once

#include <ATen/core/Generator.h>

#include <vector>

namespace sinter::aten {

at::Generator new_generator();
const at::Generator& default_generator();

struct LoggedDraw {
  at::Generator generator;
  int64_t stream;
};
// Between these two, this thread's calls of draw_stream are noted.
void log_draws();
std::vector<LoggedDraw> take_logged_draws();

}  // namespace sinter::aten
