// The cpu target as it runs whole plans in the unified memory of a GPU.
#pragma once

#include "target/target.h"

namespace sinter::target::fallback {

// A target whose memory is that of a GPU.
class ForwardingTarget : public Target {
 public:
  explicit ForwardingTarget(Target& gpu) : gpu_(gpu) {}

  size_t total_memory() const override { return gpu_.total_memory(); }
  size_t get_max_allocation_bytes() const override { return gpu_.get_max_allocation_bytes(); }
  Address allocate(size_t bytes) override { return gpu_.allocate(bytes); }
  void free(Address address, size_t bytes) override { gpu_.free(address, bytes); }
  void copy_in(Address destination, const void* source, size_t bytes) override {
    gpu_.copy_in(destination, source, bytes);
  }
  void copy_out(void* destination, Address source, size_t bytes) override { gpu_.copy_out(destination, source, bytes); }
  std::byte* on_host(Address address) override { return gpu_.on_host(address); }
  void wait() override { gpu_.wait(); }

 protected:
  Target& gpu_;
};

class SharedMemoryCpu final : public ForwardingTarget {
 public:
  SharedMemoryCpu(Target& gpu, Target& cpu) : ForwardingTarget(gpu), cpu_(cpu) {
    capabilities_ = cpu.capabilities();
    // An elementwise op then has the same bits on both.
    capabilities_.math_library.float32 = gpu.capabilities().math_library.float32;
  }

  const char* name() const override { return cpu_.name(); }
  std::string description() const override { return cpu_.description(); }
  AxisSizes tile(kernel::Spec& spec, const AxisSizes& extents, int64_t cost, int threads) const override {
    return cpu_.tile(spec, extents, cost, threads);
  }
  Kernels compile(Specs specs, int threads, int64_t& compiled) override {
    return cpu_.compile(specs, threads, compiled);
  }
  void submit(const Submission& submission) override { cpu_.submit(map_to_host(submission)); }
  double time(const Submission& submission) override { return cpu_.time(map_to_host(submission)); }

 private:
  // Waits for the GPU, and replaces its addresses by the host's.
  Submission map_to_host(Submission submission);

  Target& cpu_;
  std::vector<Address> addresses_;
};

}  // namespace sinter::target::fallback
