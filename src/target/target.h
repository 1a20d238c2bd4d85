// What the planner and the tape need from a piece of hardware.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "kernel/ir.h"
#include "kernel/spec.h"

namespace sinter::target {

// An address in the target's memory, which the host may not be able to read.
using Address = uint64_t;
// Allocations, and temporaries in an arena, start at a multiple of this.
constexpr int64_t kAlignment = 256;

using kernel::AxisSizes;

// A compiled program.
struct Kernel {
  virtual ~Kernel() = default;
  // How many instances one use of it has.
  int64_t instances(const int64_t* parameters) const;

  SmallVector<kernel::Axis, 4> grid;
  bool is_on_cpu = false;
  Hash source_hash;  // of a GPU kernel: its source and its compiler
};
using Kernels = std::vector<std::shared_ptr<Kernel>>;
using Specs = std::span<const kernel::Spec* const>;

// The whole of the tensor that one of a launch's buffers lies in.
struct Reach {
  int64_t start = 0, bytes = 0;  // it starts this many bytes from the buffer's address
  DType dtype = DType::F32;
};

// A product with no fused work but a bias for each column, as a vendor's library takes it.
struct PlainProduct {
  struct Matrix {
    int32_t buffer = -1;
    DType dtype = DType::F32;
    int64_t batch = 0, row = 0, column = 0;  // strides, of which one of the last two is 1
  };
  int64_t batch, m, n, k;
  Matrix left, right, result, bias;
  kernel::Precision precision;
};

// Uses of one kernel that do not depend on one another. Each item's parameters and buffers follow the last one's.
struct Launch {
  std::shared_ptr<Kernel> kernel;
  std::vector<int64_t> ends;  // for each item, the number of instances up to its last
  uint32_t first_parameter = 0, parameters_each = 0;
  uint32_t first_buffer = 0, buffers_each = 0;
  int64_t cost = 0;   // in arithmetic operations on single elements, roughly
  int64_t bytes = 0;  // that it must move
  bool waits = true;  // otherwise it may run beside those before it, back to the last one that waits
  std::shared_ptr<const PlainProduct> product;  // what the kernel computes, if a library may do it instead

  // In multiply-adds, of which hardware does about 16 in the time that it moves a byte.
  int64_t effort() const { return cost + 16 * bytes; }
  size_t end_buffer() const { return first_buffer + buffers_each * ends.size(); }
};

// A failed check writes its number, which is never zero, and the value that failed it. Later checks leave it alone.
struct Status {
  int64_t check = 0;
  int64_t culprit = 0;
};

// What a target keeps of a submission, so as to run it again with less work.
class Recording {
 public:
  virtual ~Recording() = default;
};

struct Submission {
  std::span<const Launch> launches;
  std::span<const int64_t> parameters;
  std::span<const Address> buffers;
  std::span<const Reach> reaches;  // one for each buffer
  int threads = 1;                 // of the host's processor, at most
  // Empty at first, and then kept for submissions that differ in nothing but their buffers.
  std::unique_ptr<Recording>* recording = nullptr;
};

// Copies and submissions take effect in the order of the calls, but only copy_out and wait need wait for them.
class Target {
 public:
  virtual ~Target() = default;

  virtual const char* name() const = 0;
  // Names the hardware, and its driver if it has one.
  virtual std::string description() const = 0;
  virtual size_t total_memory() const = 0;
  // A self-check may turn features off before the first plan.
  kernel::Capabilities& capabilities() { return capabilities_; }
  // The length of a block of each axis, for a kernel of these extents. It may choose a variant of the spec. Results
  // must not depend on `threads`.
  virtual AxisSizes tile(kernel::Spec& spec, const AxisSizes& extents, int64_t cost, int threads) const = 0;

  // Returns 0 if there is no room.
  virtual Address allocate(size_t bytes) = 0;
  virtual void free(Address address, size_t bytes) = 0;
  virtual void copy_in(Address destination, const void* source, size_t bytes) = 0;
  virtual void copy_out(void* destination, Address source, size_t bytes) = 0;
  // Where the processor sees this address. Null on a GPU that has memory of its own.
  virtual std::byte* on_host(Address /*address*/) { return nullptr; }

  // Adds to `compiled` the number of kernels that were not in the cache on disk.
  virtual Kernels compile(Specs specs, int threads, int64_t& compiled) = 0;
  // Throws before the first launch, or not at all, unless the device is lost.
  virtual void submit(const Submission& submission) = 0;
  // Submits and waits. Returns the seconds that the device took.
  virtual double time(const Submission& submission) = 0;
  virtual void wait() = 0;
  // Hands launches to other threads, if there are any. Copies and other submissions overtake them, and the submission
  // must stay valid, until `finish` has been called with their number.
  virtual bool start(const Submission& /*submission*/) { return false; }
  // Returns when this many of the started launches are done.
  virtual void finish(size_t /*launches*/) {}

  // The cpu target, working in this one's memory and in its order. Null unless the two share their memory.
  virtual Target* processor() { return nullptr; }
  // The driver's limit on one call of allocate, which may be far below total_memory().
  virtual size_t get_max_allocation_bytes() const { return SIZE_MAX; }

 protected:
  kernel::Capabilities capabilities_;
};

// Sets the blocks among one use's parameters from their extents.
void set_blocks(const Target& target, kernel::Spec& spec, int64_t* parameters, int64_t cost, int threads);
// Changes when the hardware, its driver, the system or Sinter does.
Hash fingerprint(const Target& target);

// The targets of this build, best first.
std::span<const char* const> names();
// Throws if the target cannot start. Software that poses as a GPU is used only if the target was `asked_for`.
std::unique_ptr<Target> open(const std::string& name, bool asked_for);

// The error of a target that this machine simply lacks, which is nothing to tell the user about.
struct Absent : Error {
  explicit Absent(const std::string& message) : Error(Kind::Runtime, message) {}
};

}  // namespace sinter::target
