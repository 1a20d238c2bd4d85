// The Metal dialect, and Apple's compiler for it.
#pragma once

#include "target/gpu/device.h"
#include "target/metal/objc.h"

namespace sinter::target::metal {

// Where a kernel takes its arguments.
enum Slot : uint8_t { kArgumentsSlot, kTablesSlot };

struct Pipeline final : Kernel {
  Owned state;
  uint64_t threads = 0, shared_bytes = 0;
};

// A kernel called NAME, for after the prelude. It leaves no macro behind, so many can share a library.
std::string print(const kernel::gpu::Lowered& lowered);
const char* prelude();
// Compiles all in one call. macOS keeps the machine code in a cache of its own, so a binary only marks that it is
// there.
void build(Id device, std::span<gpu::Build> builds);

}  // namespace sinter::target::metal
