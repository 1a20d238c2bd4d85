// What differs from one GPU's interface to another's: memory, a compiler, and one queue that works in order.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernel/gpu/lower.h"
#include "target/target.h"

namespace sinter::target::gpu {

struct Dispatch {
  std::shared_ptr<Kernel> kernel;
  kernel::gpu::Arguments arguments;
  bool waits;
  std::shared_ptr<const PlainProduct> product;
  const Address* buffers;  // on the host, and up to date at each run

  uint32_t instances() const { return arguments.end - arguments.first; }
};

// A kernel on its way through a compiler.
struct Build {
  kernel::gpu::Lowered lowered;
  std::string source;
  std::string binary;  // from the kernel cache, or else empty
  std::shared_ptr<Kernel> kernel;
};

// Its functions throw when the device is lost, except `free` and the destructors of what it makes.
class Device {
 public:
  struct Facts {
    const char* name;
    std::string description;
    std::string compiler;  // tells apart everything that makes cached kernels differ, but for their source
    size_t memory = 0;
    kernel::Capabilities capabilities;
    size_t least_batch = 0;  // if not zero, the compiler is slow to start, and gets at least this many kernels at once
    size_t max_allocation_bytes = SIZE_MAX;
  };
  struct Mapped {
    std::byte* host = nullptr;
    Address address = 0;
  };
  // How many marks can be in the queue.
  static constexpr int kMarks = 4;

  virtual ~Device() = default;
  const Facts& facts() const { return facts_; }

  // Returns 0 if there is no room.
  virtual Address allocate(size_t bytes) = 0;
  // Waits for the queue.
  virtual void free(Address address) noexcept = 0;
  // Memory of the host that `copy` can reach. It lasts as long as the device.
  virtual Mapped allocate_mapped(size_t bytes) = 0;
  // Where the host sees this address, if memory is unified. Otherwise null.
  virtual std::byte* on_host(Address address) = 0;
  virtual void copy(Address destination, Address source, size_t bytes) = 0;

  virtual void set_mark(int mark) = 0;
  virtual void wait_for_mark(int mark) = 0;
  virtual void wait() = 0;
  virtual bool is_idle() = 0;

  // The whole text of the kernel, in the device's dialect.
  virtual std::string print(const kernel::gpu::Lowered& lowered) const = 0;
  // Makes each kernel, and each binary that is empty. Many threads call it at once.
  virtual void build(std::span<Build> builds) = 0;

  virtual std::unique_ptr<Recording> record(std::vector<Dispatch> dispatches) = 0;
  virtual void run(Recording& recording) = 0;
  // Runs and waits. Returns the seconds that the device took.
  virtual double time(Recording& recording) = 0;

 protected:
  Facts facts_;
};

}  // namespace sinter::target::gpu
