// Copies between the host and a GPU. An upload goes through a ring of mapped memory, so it waits for the GPU only when
// the ring is full. Where memory is unified, an idle GPU's is written in place, and any is read in place.
#pragma once

#include "target/gpu/device.h"

namespace sinter::target::gpu {

class Transfers {
 public:
  explicit Transfers(Device& device) : device_(device) {}

  void upload(Address destination, const void* source, size_t bytes);
  void download(void* destination, Address source, size_t bytes);

 private:
  // The next piece of the ring: at most `bytes`, which is then set to its size.
  Device::Mapped take(size_t& bytes);

  Device& device_;
  Device::Mapped ring_;
  int section_ = 0;
  size_t used_ = 0;  // of the current section
};

}  // namespace sinter::target::gpu
