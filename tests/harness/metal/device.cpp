// The stand-in's device and its buffers.
#include <sys/mman.h>
#include <unistd.h>

#include "metal.h"

namespace harness {
namespace {

using namespace sinter::target::metal;

constexpr uint64_t kPage = 16384;

struct NSArray final : Object {
  std::shared_ptr<MTLDevice> only{new MTLDevice, release};
};

uint64_t working_set() { return std::stoull(option("memory").value_or("12000000000")); }
uint64_t longest_buffer() { return working_set() / 4 * 3; }
uint64_t allocated = 0;

[[gnu::constructor]] void add_device() {
  on("firstObject", [](NSArray& self) -> Id { return self.only.get(); });
  on("name", [](MTLDevice& /*self*/) {
    // A spoilt device is another device to the self-check.
    std::string name = "host harness";
    for (const char* fault : {"spoil_matrices", "spoil_shuffles", "spoil_layout", "miscompile"}) {
      if (option(fault)) name.append(" with ").append(fault);
    }
    return autorelease(new NSString(name + (option("m1") ? " M1" : " M3 Max")));
  });
  on("supportsFamily:", [](MTLDevice& /*self*/, int64_t family) {
    return family > 1000 && family <= (option("m1") ? kMTLGPUFamilyApple7 : kMTLGPUFamilyApple9);
  });
  on("hasUnifiedMemory", [](MTLDevice& /*self*/) { return true; });
  on("recommendedMaxWorkingSetSize", [](MTLDevice& /*self*/) { return working_set(); });
  on("maxBufferLength", [](MTLDevice& /*self*/) { return longest_buffer(); });
  on("maxThreadgroupMemoryLength", [](MTLDevice& /*self*/) { return kMostSharedBytes; });
  on("newBufferWithLength:options:", [](MTLDevice& /*self*/, uint64_t length, uint64_t options) -> Id {
    require(length > 0 && length <= longest_buffer(), "a buffer's length is limited");
    require(options == kMTLResourceStorageModeShared, "buffers are shared and tracked");
    return new MTLBuffer(length);
  });
  on("contents", [](MTLBuffer& self) -> void* { return self.host; });
  on("gpuAddress", [](MTLBuffer& self) { return reinterpret_cast<uint64_t>(self.gpu); });
}

}  // namespace

// The GPU's mapping ends at a page that is never resident.
MTLBuffer::MTLBuffer(uint64_t length) : length(length) {
  require((allocated += length) <= working_set(), "macOS panics beyond the recommended working set");
  const int file = memfd_create("MTLBuffer", 0);
  require(ftruncate(file, static_cast<off_t>(length)) == 0, "the host needs memory");
  host = static_cast<char*>(mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  gpu = static_cast<char*>(mmap(nullptr, length + kPage, PROT_NONE, MAP_SHARED, file, 0));
  close(file);
  require(host != MAP_FAILED && gpu != MAP_FAILED, "the host needs memory");
}

MTLBuffer::~MTLBuffer() {
  allocated -= length;
  munmap(host, length);
  munmap(gpu, length + kPage);
}

void MTLBuffer::set_resident(bool resident) const {
  mprotect(gpu, length, resident ? PROT_READ | PROT_WRITE : PROT_NONE);
}

extern "C" __attribute__((visibility("default"))) Id MTLCopyAllDevices() {
  const auto lock = enter();
  require(std::getenv("AGX_RELAX_CDM_CTXSTORE_TIMEOUT") != nullptr, "the watchdog is relaxed before the device opens");
  return new NSArray;
}

}  // namespace harness
