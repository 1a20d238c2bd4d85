// Calls from the library into Python, which it does not link: a hook is an op whose CPU kernel Python registers.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace sinter::aten {

// Does nothing if no such op is registered, as in a C++ program or while Python shuts down.
inline void call_python_hook(const char* name, torch::jit::Stack arguments) {
  const auto op = c10::Dispatcher::singleton().findSchema({name, ""});
  if (!op || !op->hasKernelForDispatchKey(c10::DispatchKey::CPU)) return;
  // The hook must not run in the dispatch modes of the op that triggers it.
  const c10::impl::ForceDispatchKeyGuard keys(c10::default_included_set, c10::default_excluded_set);
  op->callBoxedForDispatchKey(c10::DispatchKey::CPU, arguments);
}

}  // namespace sinter::aten
