// Makes the device known to PyTorch when the library is loaded. Nothing here reads a setting or starts a target, since
// an error during loading could only abort.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/AutogradState.h>

#include "torch/generator.h"
#include "torch/pinned.h"
#include "torch/storage.h"

namespace sinter::aten {
namespace {

c10::Device device_at(c10::DeviceIndex index) { return {c10::DeviceType::PrivateUse1, index}; }

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }

  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  void setCurrentDevice(c10::DeviceIndex index) const override { check_device(device_at(index)); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    setCurrentDevice(index);
    return 0;
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override { return exchangeDevice(index); }
  c10::Device getDeviceFromPtr(void* /*pointer*/) const override { return the_device(); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    check_device(device_at(index));
    return default_generator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    check_device(device_at(index));
    return new_generator();
  }

  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  bool isPinnedPtr(const void* pointer) const override { return is_pinned(pointer); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

bool register_device() {
  c10::register_privateuse1_backend("sinter");
  c10::SetAllocator(c10::DeviceType::PrivateUse1, allocator());
  at::setHostAllocator(c10::DeviceType::PrivateUse1, pinned_allocator());
  at::RegisterPrivateUse1HooksInterface(new Hooks());
  // A backward pass only records, so handing it to another thread gains nothing and costs two wake-ups.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  return true;
}

[[maybe_unused]] const bool kRegistered = register_device();

}  // namespace
}  // namespace sinter::aten
