#include "target/metal/metal.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

#include "target/metal/compiler.h"
#include "target/metal/queue.h"
#include "target/metal/working_set.h"

namespace sinter::target::metal {
namespace {

using gpu::Dispatch;
using kernel::Precision;

const pid_t kLoader = getpid();

// Without this, the driver kills a command buffer that delays the display, and all tensors are lost. It reads the
// variable when the device is first opened. A value that the user has set stays.
void relax_watchdog() { setenv("AGX_RELAX_CDM_CTXSTORE_TIMEOUT", "1", /*overwrite=*/0); }

#ifdef __APPLE__
// PyTorch may open the device before Sinter does, as in torch.backends.mps.is_available().
[[gnu::constructor]] void relax_watchdog_on_load() { relax_watchdog(); }
#endif

// For the argument tables, the ring of uploads and the scratch memory of validation.
constexpr uint64_t kSetAside = uint64_t{96} << 20;

struct Block {
  Owned buffer;
  std::byte* host;
  size_t bytes;
};

// Metal has no reusable command buffers that are safe on every chip, so each run encodes these again.
struct Commands final : Recording {
  std::vector<Dispatch> dispatches;
};

Owned first_device() {
  runtime();
  if (getpid() != kLoader) fail("Metal cannot start in a forked process. Start the process with the 'spawn' method.");
  relax_watchdog();
  const Pool pool;
  const Owned devices(runtime().MTLCopyAllDevices());
  Id device = devices ? kFirstObject(devices.get()) : nullptr;
  if (device == nullptr) throw Absent("the metal target found no GPU");
  return Owned(kRetain(device));
}

// Metal does not tell the number of cores, but the chip's name gives about it.
int cores_of(const std::string& name) {
  if (name.ends_with("Ultra")) return 64;
  if (name.ends_with("Max")) return 32;
  return name.ends_with("Pro") ? 16 : 8;
}

kernel::Capabilities capabilities_of(Id device, const std::string& name) {
  kernel::Capabilities can{.cores = cores_of(name),
                           .subgroup = 32,
                           .shared_bytes = static_cast<int>(kMostSharedBytes(device)),
                           .largest_tile = 64,
                           // Before M3 an instance's shared memory is set aside whole, so less of it lets more run.
                           .staged_bytes = kSupportsFamily(device, kMTLGPUFamilyApple9) ? 128 : 64,
                           .float64 = false,
                           .unified_memory = true,
                           .math_library = kernel::kNoMathLibrary,
                           .most_effort = int64_t{cores_of(name)} << 30};
  if (!kSupportsFamily(device, kMTLGPUFamilyApple7)) return can;
  for (const Precision precision : {Precision::Full, Precision::Bf16, Precision::F16})
    can.fragment(precision) = {8, 8, 8};
  return can;
}

// Buffers are tracked and encoders are serial, so Metal runs everything in the order in which it is encoded.
class Metal final : public gpu::Device {
 public:
  Metal(Owned device, bool asked_for)
      : device_(std::move(device)), queue_(device_.get()), working_set_(kWorkingSet(device_.get()) / 100 * 95) {
    Id own = device_.get();
    const std::string name = to_text(kName(own));
    if (!kHasUnifiedMemory(own) || (!asked_for && !kSupportsFamily(own, kMTLGPUFamilyApple7))) {
      throw Absent(text("the metal target needs the GPU of Apple Silicon, but this is ", name));
    }
    const uint64_t limit = working_set_.get_limit_bytes();
    facts_ = {"metal", name, prelude(), limit - std::min(limit, kSetAside), capabilities_of(own, name)};
    facts_.least_batch = 16;
    facts_.max_allocation_bytes = kLongestBuffer(own);
  }
  ~Metal() override { settle(); }

  Address allocate(size_t bytes) override {
    if (bytes > facts_.max_allocation_bytes || !working_set_.try_reserve(bytes)) return 0;
    const Pool pool;
    Owned buffer(kNewBuffer(device_.get(), bytes, kMTLResourceStorageModeShared));
    if (!buffer) {
      working_set_.release(bytes);
      return 0;
    }
    Id made = resources_.emplace_back(buffer.get());
    return blocks_.emplace(kGpuAddress(made), Block{std::move(buffer), static_cast<std::byte*>(kContents(made)), bytes})
        .first->first;
  }
  void free(Address address) noexcept override {
    settle();
    const auto block = blocks_.find(address);
    working_set_.release(block->second.bytes);
    std::erase(resources_, block->second.buffer.get());
    blocks_.erase(block);
  }
  Mapped allocate_mapped(size_t bytes) override {
    const Address address = allocate(bytes);
    if (address == 0) throw Error(Error::Kind::OutOfMemory, "out of memory: there is no room for uploads.");
    return {on_host(address), address};
  }
  std::byte* on_host(Address address) override {
    const auto [block, offset] = find(address);
    return block.host + offset;
  }
  void copy(Address destination, Address source, size_t bytes) override {
    // macOS copies only whole words.
    if ((destination | source | bytes) % 4 != 0) {
      wait();
      std::memcpy(on_host(destination), on_host(source), bytes);
      return;
    }
    const Pool pool;
    const auto [from, from_offset] = find(source);
    const auto [to, to_offset] = find(destination);
    Id encoder = expect_encoder(kBlitEncoder(queue_.current()));
    kCopy(encoder, from.buffer.get(), from_offset, to.buffer.get(), to_offset, bytes);
    kEndEncoding(encoder);
  }

  void set_mark(int mark) override {
    const Pool pool;
    marks_.at(mark) = queue_.send();
  }
  void wait_for_mark(int mark) override {
    const Pool pool;
    queue_.wait_for(marks_.at(mark));
  }
  void wait() override {
    const Pool pool;
    queue_.wait_for(queue_.send());
  }
  bool is_idle() override {
    const Pool pool;
    return queue_.is_idle();
  }

  std::string print(const kernel::gpu::Lowered& lowered) const override { return metal::print(lowered); }
  void build(std::span<gpu::Build> builds) override { metal::build(device_.get(), builds); }

  std::unique_ptr<Recording> record(std::vector<Dispatch> dispatches) override {
    auto commands = std::make_unique<Commands>();
    commands->dispatches = std::move(dispatches);
    return commands;
  }

  void run(Recording& recording) override {
    const Pool pool;
    const std::vector<Dispatch>& dispatches = static_cast<Commands&>(recording).dispatches;
    // The tables are bound as constants, which all threads read at once. They lie together, the buffers' first.
    const Address tables = dispatches.front().arguments.buffers;
    const auto [block, offset] = find(tables);
    const uint64_t skew = offset % kAlignment;
    Id encoder = expect_encoder(kComputeEncoder(queue_.current()));
    kSetBuffer(encoder, block.buffer.get(), offset - skew, kTablesSlot);
    // Kernels reach all other memory by its address, so Metal has to be told of it.
    kUseResources(encoder, resources_.data(), resources_.size(), kMTLResourceUsageRead | kMTLResourceUsageWrite);
    for (const Dispatch& dispatch : dispatches) {
      const auto& pipeline = static_cast<const Pipeline&>(*dispatch.kernel);
      kernel::gpu::Arguments arguments = dispatch.arguments;
      for (uint64_t* address : {&arguments.parameters, &arguments.buffers, &arguments.ends}) *address -= tables - skew;
      kSetPipeline(encoder, pipeline.state.get());
      kSetBytes(encoder, &arguments, sizeof arguments, kArgumentsSlot);
      kSetSharedBytes(encoder, pipeline.shared_bytes, 0);
      kDispatch(encoder, {dispatch.instances(), 1, 1}, {pipeline.threads, 1, 1});
    }
    kEndEncoding(encoder);
    queue_.send();
  }

  double time(Recording& recording) override {
    wait();
    const Pool pool;
    const Owned commands(kRetain(queue_.current()));
    run(recording);
    wait();
    return kEndTime(commands.get()) - kStartTime(commands.get());
  }

 private:
  static Id expect_encoder(Id encoder) {
    if (encoder == nullptr) fail("Metal made no encoder.");
    return encoder;
  }

  std::pair<const Block&, uint64_t> find(Address address) const {
    const auto& [start, block] = *std::prev(blocks_.upper_bound(address));
    return {block, address - start};
  }

  void settle() noexcept {
    try {
      Metal::wait();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the queue says so again at the next read
    }
  }

  Owned device_;
  Queue queue_;
  WorkingSet working_set_;
  std::map<Address, Block> blocks_;
  std::vector<Id> resources_;
  std::array<uint64_t, kMarks> marks_{};
};

}  // namespace

std::unique_ptr<gpu::Device> open(bool asked_for) {
  Owned device = first_device();
  const Pool pool;
  return std::make_unique<Metal>(std::move(device), asked_for);
}

}  // namespace sinter::target::metal
