#include "target/cuda/compiler.h"

#include <array>
#include <memory>

#include "base/library.h"
#include "target/cuda/driver.h"

namespace sinter::target::cuda {
namespace {

#define SINTER_NVRTC_FUNCTIONS(X)                                                                       \
  X(nvrtcVersion, int*, int*)                                                                           \
  X(nvrtcCreateProgram, Handle*, const char*, const char*, int, const char* const*, const char* const*) \
  X(nvrtcDestroyProgram, Handle*)                                                                       \
  X(nvrtcCompileProgram, Handle, int, const char* const*)                                               \
  X(nvrtcGetProgramLogSize, Handle, size_t*)                                                            \
  X(nvrtcGetProgramLog, Handle, char*)                                                                  \
  X(nvrtcGetCUBINSize, Handle, size_t*)                                                                 \
  X(nvrtcGetCUBIN, Handle, char*)

struct Nvrtc {
#define SINTER_DECLARE(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  SINTER_NVRTC_FUNCTIONS(SINTER_DECLARE)
#undef SINTER_DECLARE
};

const Nvrtc& nvrtc() {
  static const Nvrtc loaded = [] {
    if (open_library({"libnvrtc.so.13", "libnvrtc.so.12"}) == nullptr) {
      fail("the cuda target needs NVRTC, which comes with PyTorch's CUDA wheels. Install one, or the CUDA toolkit.");
    }
    Nvrtc found;
#define SINTER_FIND(name, ...) find_function(found.name, #name);
    SINTER_NVRTC_FUNCTIONS(SINTER_FIND)
#undef SINTER_FIND
    return found;
  }();
  return loaded;
}

std::string fetch(Handle program, int (*get_size)(Handle, size_t*), int (*get)(Handle, char*)) {
  size_t size = 0;
  get_size(program, &size);
  std::string bytes(size, '\0');
  get(program, bytes.data());
  return bytes;
}

}  // namespace

std::string print(const kernel::gpu::Lowered& lowered) {
  return text(lowered.definitions,
#include "prelude.cu.inc"
              , "extern \"C\" __global__ void __launch_bounds__(THREADS, 1) ", kEntryPoint,
              "(const Arguments arguments) {\n", lowered.body, "}\n");
}

Compiler::Compiler(int architecture) : architecture_(text("--gpu-architecture=sm_", architecture)) { nvrtc(); }

std::string Compiler::identity() const {
  int major = 0;
  int minor = 0;
  nvrtc().nvrtcVersion(&major, &minor);
  return text("NVRTC ", major, '.', minor, ' ', architecture_);
}

std::string Compiler::compile(const std::string& source) const {
  const Nvrtc& api = nvrtc();
  Handle program = nullptr;
  if (api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr) != 0)
    fail("NVRTC cannot start");
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&program, api.nvrtcDestroyProgram);
  // Without contraction, a result has the same bits however its op is fused.
  const std::array options{architecture_.c_str(), "--fmad=false", "--disable-warnings"};
  if (api.nvrtcCompileProgram(program, options.size(), options.data()) != 0) {
    fail(identity(), " could not build a kernel. It said:\n",
         fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog).substr(0, 4000));
  }
  return fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

}  // namespace sinter::target::cuda
