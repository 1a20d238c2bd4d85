#include "torch/allocator.h"

#include <ATen/Parallel.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <pthread.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "base/bytes.h"
#include "tape/tape.h"
#include "torch/tensor.h"

namespace sinter::aten {
namespace {

// No process has these addresses mapped, even where the processor ignores a pointer's top byte.
constexpr uintptr_t kFirstAddress = uintptr_t{1} << 55;
constexpr uintptr_t kEndAddress = uintptr_t{1} << 56;
constexpr int64_t kAlignment = 512;
// Smaller requests are not compared with the device's memory, because asking for its size takes the tape's lock.
constexpr size_t kSurelyFits = size_t{64} << 20;
constexpr auto kTotal = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);

// With a gap at the end, so that no range's end is the start of another.
uintptr_t addresses_for(size_t bytes) { return round_up(static_cast<int64_t>(bytes) + 1, kAlignment); }

// A DataPtr's context.
struct Allocation {
  tape::Buffer* buffer;
  size_t bytes;
  std::map<uintptr_t, Allocation>::iterator entry;
};

class Allocator final : public c10::DeviceAllocator {
 public:
  // Never destroyed: tensors may outlive static destructors.
  static Allocator& instance() {
    static Allocator& only = *new Allocator();
    return only;
  }

  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, the_device()};
    if (bytes > kSurelyFits) check_fits(bytes);
    tape::Buffer* buffer = translating_errors([&] { return tape::create(bytes); });
    const std::scoped_lock lock(mutex_);
    const auto entry = claim_addresses({buffer, bytes, {}});
    entry->second.entry = entry;
    stats_.allocation[kTotal].increase(1);
    stats_.allocated_bytes[kTotal].increase(bytes);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address is only a name
    return {reinterpret_cast<void*>(entry->first), &entry->second, free, the_device()};
  }

  static void free(void* context) {
    const Allocation allocation = *static_cast<Allocation*>(context);
    tape::release(allocation.buffer);
    Allocator& self = instance();
    const std::scoped_lock lock(self.mutex_);
    self.live_.erase(allocation.entry);
    self.stats_.allocation[kTotal].decrease(1);
    self.stats_.allocated_bytes[kTotal].decrease(allocation.bytes);
  }

  // Pickling, slices of storages and DLPack all build storages over raw addresses.
  Place find(const void* pointer, size_t bytes) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    const std::scoped_lock lock(mutex_);
    const auto after = live_.upper_bound(address);
    if (after != live_.begin()) {
      const auto& [start, allocation] = *std::prev(after);
      if (address - start + bytes <= allocation.bytes) return {allocation.buffer, address - start};
    }
    TORCH_CHECK(false, "sinter: the address ", pointer, " is not inside a live storage of the device");
  }

  void copy_data(void* /*destination*/, const void* /*source*/, size_t /*bytes*/) const override {
    // Only copy-on-write storages need this, and _lazy_clone makes none.
    TORCH_CHECK_NOT_IMPLEMENTED(false, "sinter: storages cannot be copy-on-write");
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override { translating_errors(tape::empty_cache); }
  void recordStream(const c10::DataPtr& /*pointer*/, c10::Stream /*stream*/) override {}

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*index*/) override {
    const tape::Stats device = translating_errors(tape::stats);
    const std::scoped_lock lock(mutex_);
    auto stats = stats_;
    stats.active = stats.allocation;
    stats.active_bytes = stats.requested_bytes = stats.allocated_bytes;
    stats.reserved_bytes[kTotal].current = device.reserved_bytes;
    stats.reserved_bytes[kTotal].peak = device.peak_reserved_bytes;
    return stats;
  }

  void resetAccumulatedStats(c10::DeviceIndex /*index*/) override {
    const std::scoped_lock lock(mutex_);
    stats_.allocation[kTotal].reset_accumulated();
    stats_.allocated_bytes[kTotal].reset_accumulated();
    stats_.num_ooms = 0;
  }

  void resetPeakStats(c10::DeviceIndex /*index*/) override {
    translating_errors(tape::reset_peak_stats);
    const std::scoped_lock lock(mutex_);
    stats_.allocation[kTotal].reset_peak();
    stats_.allocated_bytes[kTotal].reset_peak();
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex /*index*/) override {
    const tape::Stats device = translating_errors(tape::stats);
    return {std::max<int64_t>(device.budget_bytes - device.reserved_bytes, 0), device.total_bytes};
  }

 private:
  Allocator() {
    // A forked child frees the tensors that it inherits, so it must not inherit a held lock.
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
    tape::follow_threads(at::get_num_threads);
  }

  void check_fits(size_t bytes) {
    const auto total = static_cast<size_t>(translating_errors(tape::stats).total_bytes);
    if (bytes <= total) return;
    const std::scoped_lock lock(mutex_);
    ++stats_.num_ooms;
    raise(
        Error(Error::Kind::OutOfMemory, text("out of memory. An op tried to allocate ", Bytes(bytes),
                                             ", but the device has ", Bytes(total), " in all. Use a smaller batch.")));
  }

  // Addresses only rise, so a new entry goes at the map's end with no search. They last for 32 PiB of allocations;
  // after that they start over, and step around the ranges that are still alive.
  std::map<uintptr_t, Allocation>::iterator claim_addresses(const Allocation& allocation) {
    const uintptr_t length = addresses_for(allocation.bytes);
    for (;;) {
      if (next_ + length > kEndAddress) next_ = kFirstAddress;
      const auto after = live_.empty() || live_.rbegin()->first < next_ ? live_.end() : live_.lower_bound(next_);
      if (after == live_.end() || next_ + length <= after->first) {
        return live_.emplace_hint(after, std::exchange(next_, next_ + length), allocation);
      }
      next_ = after->first + addresses_for(after->second.bytes);
    }
  }

  std::mutex mutex_;
  std::map<uintptr_t, Allocation> live_;
  uintptr_t next_ = kFirstAddress;
  c10::CachingDeviceAllocator::DeviceStats stats_;
};

}  // namespace

void check_device(c10::Device device) {
  TORCH_CHECK(device.index() <= 0, "sinter: there is one device, sinter:0, but ", device, " was asked for");
}

c10::Allocator* allocator() { return &Allocator::instance(); }

Place place_of(const void* address) { return Allocator::instance().find(address, 0); }

Place place_of(const c10::Storage& storage) {
  const c10::DataPtr& pointer = storage.data_ptr();
  if (pointer.get_deleter() == Allocator::free) [[likely]] {
    return {static_cast<const Allocation*>(pointer.get_context())->buffer, 0};
  }
  return storage.nbytes() == 0 ? Place() : Allocator::instance().find(pointer.get(), storage.nbytes());
}

}  // namespace sinter::aten
