#include "torch/pinned.h"

#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>

#include <map>
#include <mutex>

namespace sinter::aten {
namespace {

class PinnedAllocator final : public at::HostAllocator {
 public:
  // Never destroyed: tensors may outlive static destructors.
  static PinnedAllocator& instance() {
    static PinnedAllocator& only = *new PinnedAllocator();
    return only;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* memory = c10::alloc_cpu(bytes);
    const std::scoped_lock lock(mutex_);
    if (memory != nullptr) sizes_.emplace(reinterpret_cast<uintptr_t>(memory), bytes);
    return {memory, memory, free, at::kCPU};
  }

  bool owns(const void* pointer) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    const std::scoped_lock lock(mutex_);
    const auto after = sizes_.upper_bound(address);
    return after != sizes_.begin() && address - std::prev(after)->first < std::prev(after)->second;
  }

  void copy_data(void* destination, const void* source, size_t bytes) const override {
    default_copy_data(destination, source, bytes);
  }

  // No copy is ever in flight and nothing is cached, so there is nothing to wait for, release or count.
  bool record_event(void* pointer, void* /*context*/, c10::Stream /*stream*/) override { return owns(pointer); }
  void empty_cache() override {}
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}

 private:
  PinnedAllocator() {
    // A DataLoader forks its workers while another loader's thread is pinning.
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  static void free(void* memory) {
    const std::scoped_lock lock(instance().mutex_);
    instance().sizes_.erase(reinterpret_cast<uintptr_t>(memory));
    c10::free_cpu(memory);
  }

  std::mutex mutex_;
  std::map<uintptr_t, size_t> sizes_;
};

}  // namespace

at::HostAllocator* pinned_allocator() { return &PinnedAllocator::instance(); }

bool is_pinned(const void* pointer) { return PinnedAllocator::instance().owns(pointer); }

}  // namespace sinter::aten
