// The device's streams and events. Every stream is the tape, so work is in order and no stream waits for another.
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/headeronly/version.h>

#include <chrono>

#include "tape/tape.h"
#include "torch/explain.h"
#include "torch/tensor.h"

namespace sinter::aten {
namespace {

using Clock = std::chrono::steady_clock;

struct Event {
  Clock::time_point time;
};

c10::Stream the_stream() { return c10::Stream(c10::Stream::DEFAULT, the_device()); }

// Work starts only when something waits for it, so a query has to finish it too, or a polling loop would never end.
bool finish() {
  reading([] { tape::synchronize(); });
  return true;
}

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return c10::DeviceType::PrivateUse1; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return the_device(); }
  void setDevice(c10::Device device) const override { check_device(device); }
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}
  c10::Device exchangeDevice(c10::Device device) const override {
    check_device(device);
    return the_device();
  }
  void synchronizeDevice(c10::DeviceIndex /*index*/) const override { finish(); }

  c10::DeviceCapability getDeviceCapability(c10::Device /*device*/) const override {
    c10::DeviceCapability capability;
    capability.capability_data.capability_bits = 0;
    for (size_t type = 0; type < c10::NUMBER_OF_DEVICE_CAPABILITIES; ++type) {
      if (kernel_dtype(static_cast<ScalarType>(type))) capability.capability_data.capability_bits |= 1ULL << type;
    }
    return capability;
  }

  c10::Stream getStream(c10::Device /*device*/) const override { return the_stream(); }
  c10::Stream getDefaultStream(c10::Device /*device*/) const override { return the_stream(); }
  c10::Stream getNewStream(c10::Device /*device*/, int /*priority*/) const override { return the_stream(); }
  c10::Stream getStreamFromGlobalPool(c10::Device /*device*/, bool /*urgent*/) const override { return the_stream(); }
  c10::Stream exchangeStream(c10::Stream /*stream*/) const override { return the_stream(); }
  bool queryStream(const c10::Stream& /*stream*/) const override { return finish(); }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { finish(); }
  void* getStreamNativeHandle(c10::Stream /*stream*/) const override { return nullptr; }
#if TORCH_VERSION_MINOR >= 12
  bool isStreamCapturing(const c10::Stream& /*stream*/) const override { return false; }
#endif
#if TORCH_VERSION_MINOR >= 16
  void waitStream(const c10::Stream& /*waiter*/, const c10::Stream& /*source*/) const override {}
#endif

  // An event that measures time cuts the tape, since fused work has no point between two ops.
  void record(void** event, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag flag) const override {
    if (flag != c10::EventFlag::PYTORCH_DEFAULT) finish();
    if (*event == nullptr) *event = new Event();
    static_cast<Event*>(*event)->time = Clock::now();
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return finish(); }
  void synchronizeEvent(void* /*event*/) const override { finish(); }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*index*/) const override {
    const Clock::duration elapsed = static_cast<Event*>(end)->time - static_cast<Event*>(start)->time;
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

}  // namespace
}  // namespace sinter::aten
