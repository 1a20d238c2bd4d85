// Passes calls on to the real Vulkan loader and shaderc, but loses the device after `lose_after` submissions, and
// injects the store faults of harness.h.
#include <dlfcn.h>

#include <string_view>

#include "harness.h"
#include "store_faults.h"

namespace harness {
namespace {

using Submit = int(void* queue, uint32_t count, const void* submissions, void* fence);
Submit* real_submit = nullptr;

int submit(void* queue, uint32_t count, const void* submissions, void* fence) {
  constexpr int kDeviceLost = -4;
  static int64_t left = std::stoll(option("lose_after").value_or("-1"));
  if (left == 0) return kDeviceLost;
  --left;
  return real_submit(queue, count, submissions, fence);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) void* vkGetInstanceProcAddr(void* instance, const char* name) {
  static void* const kReal = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr");
  void* function = reinterpret_cast<decltype(&vkGetInstanceProcAddr)>(kReal)(instance, name);
  if (std::string_view(name) != "vkQueueSubmit") return function;
  real_submit = reinterpret_cast<Submit*>(function);
  return reinterpret_cast<void*>(submit);
}

extern "C" __attribute__((visibility("default"))) void* shaderc_compile_into_spv(void* compiler, const char* source,
                                                                                 size_t length, int kind,
                                                                                 const char* file_name,
                                                                                 const char* entry_point,
                                                                                 void* options) {
  const auto compile =
      reinterpret_cast<decltype(&shaderc_compile_into_spv)>(dlsym(RTLD_NEXT, "shaderc_compile_into_spv"));
  const std::string edited = inject_store_faults({source, length});
  return compile(compiler, edited.data(), edited.size(), kind, file_name, entry_point, options);
}

}  // namespace harness
