// The device's allocator. A storage holds a range of addresses that is never mapped, and that names a tape buffer.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>

#include <cstddef>

#include "tape/instruction.h"

namespace sinter::aten {

// There is one device.
inline c10::Device the_device() { return {c10::DeviceType::PrivateUse1, 0}; }
void check_device(c10::Device device);

c10::Allocator* allocator();

struct Place {
  tape::Buffer* buffer = nullptr;  // null for a storage of no bytes
  size_t offset = 0;               // in bytes; not 0 only for a storage that was built over another's address
};
Place place_of(const c10::Storage& storage);
Place place_of(const void* address);

}  // namespace sinter::aten
