// Keeps a log of launches, fallbacks and reads for torch.sinter.explain, and shows launches to torch.profiler.
#pragma once

#include <c10/util/FunctionRef.h>

#include <string>

namespace sinter::aten {

void begin_explaining();
// One record for each event, as described at sinter_end_explaining.
std::string end_explaining();

void explain_fallback(const std::string& op);
// Calls `read`, which may run the tape, and turns Sinter's errors into PyTorch's.
void reading(c10::function_ref<void()> read);

}  // namespace sinter::aten
