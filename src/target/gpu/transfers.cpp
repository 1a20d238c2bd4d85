#include "target/gpu/transfers.h"

#include <algorithm>
#include <cstring>

#include "base/dims.h"

namespace sinter::target::gpu {
namespace {

constexpr size_t kSectionBytes = size_t{16} << 20;
// The GPU copies one piece while the host fills the next.
constexpr size_t kPieceBytes = size_t{4} << 20;

}  // namespace

Device::Mapped Transfers::take(size_t& bytes) {
  if (ring_.host == nullptr) ring_ = device_.allocate_mapped(Device::kMarks * kSectionBytes);
  bytes = std::min(bytes, kPieceBytes);
  if (used_ + bytes > kSectionBytes) {
    device_.set_mark(section_);
    section_ = (section_ + 1) % Device::kMarks;
    device_.wait_for_mark(section_);
    used_ = 0;
  }
  const size_t start = section_ * kSectionBytes + used_;
  used_ += round_up(static_cast<int64_t>(bytes), kAlignment);
  return {ring_.host + start, ring_.address + start};
}

void Transfers::upload(Address destination, const void* source, size_t bytes) {
  if (std::byte* place = device_.on_host(destination); place != nullptr && device_.is_idle()) {
    std::memcpy(place, source, bytes);
    return;
  }
  for (size_t done = 0, size = 0; done < bytes; done += size) {
    const Device::Mapped piece = take(size = bytes - done);
    std::memcpy(piece.host, static_cast<const std::byte*>(source) + done, size);
    device_.copy(destination + done, piece.address, size);
  }
}

void Transfers::download(void* destination, Address source, size_t bytes) {
  if (const std::byte* place = device_.on_host(source)) {
    device_.wait();
    std::memcpy(destination, place, bytes);
    return;
  }
  for (size_t done = 0, size = 0; done < bytes; done += size) {
    const Device::Mapped piece = take(size = bytes - done);
    device_.copy(piece.address, source + done, size);
    device_.wait();
    std::memcpy(static_cast<std::byte*>(destination) + done, piece.host, size);
  }
}

}  // namespace sinter::target::gpu
