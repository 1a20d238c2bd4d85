// The stand-in's queue, command buffers and encoders. A command buffer runs only once something waits for it.
#include <cstring>
#include <deque>
#include <fstream>
#include <functional>
#include <vector>

#include "base/error.h"
#include "metal.h"

namespace harness {
namespace {

using namespace sinter::target::metal;

constexpr uint64_t kNotEnqueued = 0;
constexpr uint64_t kCommitted = 2;
constexpr size_t kMostCommitted = 64;

struct MTLCommandBuffer;

struct MTLCommandQueue final : Object {
  std::deque<std::shared_ptr<MTLCommandBuffer>> committed;
  int64_t left = std::stoll(option("lose_after").value_or("-1"));
  double clock = 0;

  void run_next();
};

struct MTLCommandBuffer final : Object {
  MTLCommandQueue* queue = nullptr;
  std::vector<std::function<void()>> work;
  std::string log;
  uint64_t status = kNotEnqueued;
  bool is_encoding = false;
  double start = 0, end = 0;
};

void MTLCommandQueue::run_next() {
  MTLCommandBuffer& commands = *committed.front();
  // Only one fails, so a caller that looks at the last one alone misses it.
  const bool fails = left-- == 0;
  for (const auto& work : commands.work) fails ? void() : work();
  commands.work.clear();
  commands.status = fails ? kMTLCommandBufferStatusError : kMTLCommandBufferStatusCompleted;
  commands.start = clock;
  commands.end = clock += 1e-3;
  if (const auto file = option("log")) std::ofstream(*file, std::ios::app) << commands.log << '\n';
  committed.pop_front();
}

struct MTLCommandEncoder : Object {
  explicit MTLCommandEncoder(MTLCommandBuffer& commands) : commands(retained(commands)) {
    require(commands.status == kNotEnqueued && !commands.is_encoding, "a command buffer has one encoder at a time");
    commands.is_encoding = true;
  }
  ~MTLCommandEncoder() override { require(!commands, "an encoder must be ended"); }

  MTLCommandBuffer& open() const {
    require(commands != nullptr, "an encoder takes nothing after its end");
    return *commands;
  }

  std::shared_ptr<MTLCommandBuffer> commands;
};

struct MTLBlitCommandEncoder final : MTLCommandEncoder {
  using MTLCommandEncoder::MTLCommandEncoder;
};

struct MTLComputeCommandEncoder final : MTLCommandEncoder {
  using MTLCommandEncoder::MTLCommandEncoder;

  struct Slot {
    std::shared_ptr<void> owner;
    const char* start;
    uint64_t length;
  };
  std::shared_ptr<MTLComputePipelineState> pipeline;
  std::map<uint64_t, Slot> slots;
  std::vector<Id> resources;  // which this does not retain
  uint64_t shared_bytes = 0;

  void dispatch(Size groups, Size threads) const {
    require(pipeline != nullptr, "a dispatch needs a pipeline");
    require(groups.width > 0 && groups.width <= UINT32_MAX && groups.height * groups.depth == 1, "a grid is one row");
    require(threads.width % 32 == 0 && threads.height * threads.depth == 1, "a group is whole subgroups");
    require(threads.width <= pipeline->kernel.threads, "Metal would drop a dispatch with too many threads");
    require(shared_bytes > 0 && shared_bytes >= pipeline->kernel.shared_bytes, "a kernel needs its shared memory");
    for (const auto& [slot, length] : pipeline->needs) {
      require(slots.contains(slot) && slots.at(slot).length >= length, "a kernel needs all its buffers");
    }
    open().log += sinter::text(groups.width, ' ');
    open().work.emplace_back([pipeline = pipeline, slots = slots, resources = resources, groups, threads] {
      alignas(16) static unsigned char shared[2 * kMostSharedBytes];
      HostKernel kernel = pipeline->kernel;
      kernel.threads = threads.width;
      kernel.shared = shared;
      Bound bound{.shared = shared};
      for (const auto& [index, slot] : slots) bound.buffers[index] = slot.start;
      for (Id resource : resources) as<MTLBuffer>(resource).set_resident(true);
      run_instances(kernel, groups.width, &bound);
      for (Id resource : resources) as<MTLBuffer>(resource).set_resident(false);
    });
  }
};

void add_queue() {
  on("newCommandQueue", [](MTLDevice& /*self*/) -> Id { return new MTLCommandQueue; });
  on("commandBuffer", [](MTLCommandQueue& self) {
    if (self.committed.size() == kMostCommitted) self.run_next();
    auto* commands = new MTLCommandBuffer;
    commands->queue = &self;
    return autorelease(commands);
  });
  on("commit", [](MTLCommandBuffer& self) {
    require(self.status == kNotEnqueued && !self.is_encoding, "a command buffer is committed once, after its encoders");
    self.status = kCommitted;
    as<MTLCommandQueue>(self.queue).committed.push_back(retained(self));
  });
  on("waitUntilCompleted", [](MTLCommandBuffer& self) {
    require(self.status != kNotEnqueued, "waiting for a command buffer that was not committed never ends");
    while (self.status == kCommitted) as<MTLCommandQueue>(self.queue).run_next();
  });
  on("status", [](MTLCommandBuffer& self) { return self.status; });
  on("error", [](MTLCommandBuffer& self) {
    return self.status == kMTLCommandBufferStatusError ? autorelease(new NSError("Impacting Interactivity")) : nullptr;
  });
  on("GPUStartTime", [](MTLCommandBuffer& self) { return self.start; });
  on("GPUEndTime", [](MTLCommandBuffer& self) { return self.end; });
}

void add_copies() {
  on("blitCommandEncoder", [](MTLCommandBuffer& self) { return autorelease(new MTLBlitCommandEncoder(self)); });
  on("copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:",
     [](MTLBlitCommandEncoder& self, Id source, uint64_t from, Id destination, uint64_t to, uint64_t size) {
       const auto a = retained(as<MTLBuffer>(source));
       const auto b = retained(as<MTLBuffer>(destination));
       require((from | to | size) % 4 == 0, "macOS copies only whole words");
       require(from + size <= a->length && to + size <= b->length, "a copy stays inside its buffers");
       self.open().work.emplace_back([=] { std::memcpy(b->host + to, a->host + from, size); });
     });
}

void add_dispatches() {
  using Encoder = MTLComputeCommandEncoder;
  on("computeCommandEncoder", [](MTLCommandBuffer& self) { return autorelease(new Encoder(self)); });
  on("setComputePipelineState:",
     [](Encoder& self, Id pipeline) { self.pipeline = retained(as<MTLComputePipelineState>(pipeline)); });
  on("setBytes:length:atIndex:", [](Encoder& self, const void* bytes, uint64_t length, uint64_t index) {
    require(length <= 4096 && index < kBufferSlots, "setBytes takes 4 KiB at most, in one of 31 slots");
    const auto copy = std::make_shared<std::string>(static_cast<const char*>(bytes), length);
    self.slots[index] = {copy, copy->data(), length};
  });
  on("setBuffer:offset:atIndex:", [](Encoder& self, Id of, uint64_t offset, uint64_t index) {
    const auto buffer = retained(as<MTLBuffer>(of));
    require(offset % 256 == 0 && offset < buffer->length && index < kBufferSlots,
            "constants start at a multiple of 256 bytes, in one of 31 slots");
    self.slots[index] = {buffer, buffer->host + offset, buffer->length - offset};
  });
  on("setThreadgroupMemoryLength:atIndex:", [](Encoder& self, uint64_t length, uint64_t index) {
    require(length % 16 == 0 && length <= kMostSharedBytes && index == 0,
            "shared memory is 16-byte units, up to 32 KiB");
    self.shared_bytes = length;
  });
  on("useResources:count:usage:", [](Encoder& self, const Id* resources, uint64_t count, uint64_t usage) {
    require(usage == (kMTLResourceUsageRead | kMTLResourceUsageWrite), "kernels read and write their resources");
    self.resources.insert(self.resources.end(), resources, resources + count);
  });
  on("dispatchThreadgroups:threadsPerThreadgroup:",
     [](Encoder& self, Size groups, Size threads) { self.dispatch(groups, threads); });
}

[[gnu::constructor]] void add_commands() {
  add_queue();
  add_copies();
  add_dispatches();
  on("endEncoding", [](MTLCommandEncoder& self) {
    self.open().is_encoding = false;
    self.commands.reset();
  });
}

}  // namespace
}  // namespace harness
