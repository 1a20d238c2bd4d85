#include "target/memory.h"

#include <algorithm>
#include <bit>

#include "base/bytes.h"
#include "base/dims.h"
#include "base/error.h"

namespace sinter::target {
namespace {

constexpr int64_t kSlabUnit = int64_t{2} << 20;
constexpr int64_t kLargestSharedSlab = int64_t{64} << 20;
// The end of each slab is never handed out, so that the free ranges of neighbouring slabs do not merge.
constexpr int64_t kFence = kAlignment;

}  // namespace

int64_t Memory::padded(size_t bytes) { return round_up(std::max<int64_t>(1, static_cast<int64_t>(bytes)), kAlignment); }

Memory::~Memory() {
  for (const auto& [address, size] : slabs_) target_.free(address, size);
}

// Slabs grow with the pool, so that a small program stays small. They stay small beside the limit, since one buffer
// keeps its whole slab from going back.
int64_t Memory::ample_slab(int64_t bytes) const {
  const auto unit = static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp(limit_ / 1024, kAlignment, kSlabUnit)));
  return round_up(std::max(bytes + kFence, std::min({reserved_ / 4, limit_ / 64, kLargestSharedSlab})), unit);
}

bool Memory::grow(int64_t size) {
  if (reserved_ + size > limit_) return false;
  const Address address = target_.allocate(size);
  if (address == 0) return false;
  slabs_[address] = size;
  free_.give(static_cast<int64_t>(address), size - kFence);
  reserved_ += size;
  peak_ = std::max(peak_, reserved_);
  return true;
}

Address Memory::try_take(size_t bytes, bool exactly) {
  const int64_t size = padded(bytes);
  if (in_use_ + size > limit_) return 0;
  std::optional<int64_t> start = free_.take(size);
  if (!start) {
    // Free slabs are too small for this, and when sizes keep growing they would never be used again.
    trim();
    if ((!exactly && grow(ample_slab(size))) || grow(size + kFence)) start = free_.take(size);
  }
  in_use_ += start ? size : 0;
  return start.value_or(0);
}

Address Memory::take(size_t bytes) {
  if (const Address address = try_take(bytes)) return address;
  throw Error(Error::Kind::OutOfMemory, text("out of memory. The device has no room for ", Bytes(bytes), '.'));
}

void Memory::give(Address address, size_t bytes) {
  free_.give(static_cast<int64_t>(address), padded(bytes));
  in_use_ -= padded(bytes);
}

void Memory::trim() {
  std::erase_if(slabs_, [&](const auto& slab) {
    const auto& [address, size] = slab;
    if (!free_.take_exactly(static_cast<int64_t>(address), size - kFence)) return false;
    target_.free(address, size);
    reserved_ -= size;
    return true;
  });
}

}  // namespace sinter::target
