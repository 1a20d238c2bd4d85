// Shared libraries that are opened at run time, so that a machine without them can still load Sinter.
#pragma once

#include <dlfcn.h>

#include <initializer_list>

#include "base/error.h"

namespace sinter {

// Opens the first of these that there is, for good. Returns null if there is none.
inline void* open_library(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (void* library = dlopen(name, RTLD_NOW | RTLD_GLOBAL)) return library;
  }
  return nullptr;
}

// Finds a function of a library that is open, or one that a preloaded library puts in its place, as profilers do.
template <class Function>
void find_function(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  if (function == nullptr) fail("the function ", name, " is missing, so its library is too old");
}

}  // namespace sinter
