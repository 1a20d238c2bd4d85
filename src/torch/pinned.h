// Pinned host memory. Every upload copies its source at the call, so this is ordinary memory that is known as pinned.
#pragma once

#include <ATen/core/CachingHostAllocator.h>

namespace sinter::aten {

at::HostAllocator* pinned_allocator();
bool is_pinned(const void* pointer);

}  // namespace sinter::aten
