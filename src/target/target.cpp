#include "target/target.h"

#include <dlfcn.h>
#include <sys/utsname.h>

#include <filesystem>

#include "base/dims.h"
#include "target/cpu/cpu.h"
#include "target/cuda/cuda.h"
#include "target/gpu/gpu.h"
#include "target/metal/metal.h"
#include "target/vulkan/vulkan.h"

namespace sinter::target {

int64_t Kernel::instances(const int64_t* parameters) const {
  int64_t count = 1;
  for (const kernel::Axis axis : grid) {
    count *= ceil_div(parameters[extent_parameter(axis)], parameters[block_parameter(axis)]);
  }
  return count;
}

void set_blocks(const Target& target, kernel::Spec& spec, int64_t* parameters, int64_t cost, int threads) {
  AxisSizes extents;
  for (int axis = 0; axis < kernel::kAxes; ++axis) extents[axis] = parameters[extent_parameter(kernel::Axis(axis))];
  const AxisSizes blocks = target.tile(spec, extents, cost, threads);
  for (int axis = 0; axis < kernel::kAxes; ++axis) parameters[block_parameter(kernel::Axis(axis))] = blocks[axis];
}

Hash fingerprint(const Target& target) {
  utsname system{};
  uname(&system);
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&fingerprint), &library);
  std::error_code unknown;
  Hash key;
  key.add_text(text(target.description(), system.release, system.version));
  key.add(
      static_cast<uint64_t>(std::filesystem::last_write_time(library.dli_fname, unknown).time_since_epoch().count()));
  return key;
}

std::span<const char* const> names() {
  static constexpr std::array kNames{"metal", "cuda", "vulkan", "cpu"};
  return kNames;
}

std::unique_ptr<Target> open(const std::string& name, [[maybe_unused]] bool asked_for) {
  if (name == "cpu") return cpu::open();
  if (name == "metal") return gpu::open(metal::open(asked_for));
  if (name == "cuda") return gpu::open(cuda::open());
  if (name != "vulkan") fail("SINTER_TARGET is \"", name, "\", but the targets are cpu, cuda, metal and vulkan");
#ifdef SINTER_VULKAN
  return gpu::open(vulkan::open(asked_for));
#else
  throw Absent("this build has no vulkan target. Install Vulkan's headers and shaderc, and build Sinter again.");
#endif
}

}  // namespace sinter::target
