#include "torch/signals.h"

#include <pthread.h>
#include <torch/library.h>

#include <bit>

#include "tape/tape.h"
#include "torch/explain.h"
#include "torch/python_hook.h"

namespace sinter::aten {
namespace {

thread_local int ignorers = 0;
int64_t main_thread = 0;

void attend() {
  if (ignorers > 0 || std::bit_cast<int64_t>(pthread_self()) != main_thread) return;
  call_python_hook("sinter::attend", {});
}

void follow_signals(int64_t thread) {
  main_thread = thread;
  tape::follow_signals(attend);
}

void synchronize() {
  reading([] { tape::synchronize(); });
}

TORCH_LIBRARY_FRAGMENT(sinter, library) {
  library.def("follow_signals", follow_signals);
  library.def("synchronize", synchronize);
}

}  // namespace

IgnoringSignals::IgnoringSignals() { ++ignorers; }
IgnoringSignals::~IgnoringSignals() { --ignorers; }

}  // namespace sinter::aten
