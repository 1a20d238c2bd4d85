#include "target/cuda/driver.h"

#include "base/library.h"
#include "target/target.h"

namespace sinter::target::cuda {

const Driver& driver() {
  static const Driver loaded = [] {
    if (open_library({"libcuda.so.1"}) == nullptr) throw Absent("the cuda target needs NVIDIA's driver, libcuda.so.1");
    Driver found;
#define SINTER_FIND(name, ...) find_function(found.name, #name);
    SINTER_CUDA_FUNCTIONS(SINTER_FIND)
#undef SINTER_FIND
    return found;
  }();
  return loaded;
}

void check(int result) {
  if (result == 0) [[likely]]
    return;
  const char* reason = nullptr;
  driver().cuGetErrorString(result, &reason);
  throw Error(result == kOutOfMemory ? Error::Kind::OutOfMemory : Error::Kind::Runtime,
              text("the CUDA driver reports error ", result, ": ", reason != nullptr ? reason : "unknown", '.'));
}

}  // namespace sinter::target::cuda
