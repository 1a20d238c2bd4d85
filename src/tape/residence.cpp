#include "tape/residence.h"

#include <algorithm>
#include <memory>

#include "base/bytes.h"
#include "base/settings.h"
#include "base/system.h"

namespace sinter::tape {
namespace {

// Long copies go piece by piece, so that the host holds little of them at a time.
constexpr size_t kPieceBytes = size_t{8} << 20;
// Asking which pages are a file's takes about as long as copying a tenth of this.
constexpr size_t kLeastMappedBytes = size_t{1} << 20;

void for_each_piece(size_t bytes, auto visit) {
  for (size_t done = 0; done < bytes; done += kPieceBytes) visit(done, std::min(kPieceBytes, bytes - done));
}

bool is_discrete(target::Target& target) {
  return target.capabilities().is_gpu() && !target.capabilities().unified_memory;
}

int64_t size_of(const Buffer& buffer) { return target::Memory::padded(buffer.bytes); }

// No budget and no eviction makes room for a buffer that the driver refuses as one allocation.
void check_allocation_limit(const target::Target& target, const Buffer& buffer) {
  // The pool adds one unit of alignment to each slab.
  const size_t max_bytes = (target.get_max_allocation_bytes() / target::kAlignment - 1) * target::kAlignment;
  if (buffer.bytes <= max_bytes) return;
  throw Error(Error::Kind::OutOfMemory,
              text("out of memory. One tensor needs ", Bytes(buffer.bytes), ", but the largest allocation that the ",
                   target.name(), " driver allows is ", Bytes(max_bytes), " (", max_bytes,
                   " bytes). Use a smaller batch, or split the tensor."));
}

}  // namespace

Residence::Residence(target::Target& target)
    : target_(target), spill_(is_discrete(target) ? usable_host_memory() / 3 * 2 : 0, settings().spill) {
  const auto all = static_cast<int64_t>(target.total_memory());
  // The rest of a GPU's own memory is for its driver and the screen.
  const int64_t usable = is_discrete(target) ? all / 10 * 9 : usable_host_memory();
  memory_.set_limit(std::min(all, settings().memory > 0 ? settings().memory : usable));
}

void Residence::set_budget(int64_t bytes) {
  memory_.set_limit(bytes);
  memory_.trim();
  if (!spill_.exists()) return;
  for (Buffer* buffer : evictable()) {
    if (memory_.reserved() <= bytes) break;
    evict(*buffer);
    memory_.trim();
  }
  notice_.note(budget(), /*is_steady=*/false);
}

bool Residence::try_bring(Buffer& buffer, bool exactly) {
  if (buffer.address != 0) return true;
  check_allocation_limit(target_, buffer);
  backlog_.make_room(buffer.bytes);
  buffer.address = memory_.try_take(buffer.bytes, exactly);
  if (buffer.address == 0) return false;
  buffer.resident_index = resident_.size();
  resident_.push_back(&buffer);
  note_use(buffer);
  if (!buffer.copy) return true;
  try {
    load(buffer);
  } catch (...) {
    leave_memory(buffer);
    throw;
  }
  absent_bytes_ -= size_of(buffer);
  spill_.note_unneeded(buffer, /*is_stale=*/false);
  return true;
}

void Residence::bring(Buffer& buffer) {
  if (try_bring(buffer)) return;
  if (size_of(buffer) > budget()) throw shortage("One tensor needs", size_of(buffer), /*could_spill=*/false);
  for (Buffer* other : evictable()) {
    if (other->is_unsaved && !spill_.exists()) continue;
    evict(*other);
    notice_.note(budget(), /*is_steady=*/false);
    if (try_bring(buffer)) return;
  }
  throw shortage(text("With a new one of ", Bytes(buffer.bytes), ", the tensors need"), live_bytes() + size_of(buffer),
                 /*could_spill=*/true);
}

void Residence::leave_memory(Buffer& buffer) {
  resident_.back()->resident_index = buffer.resident_index;
  resident_[buffer.resident_index] = resident_.back();
  resident_.pop_back();
  backlog_.give_back(buffer);
  buffer.is_unsaved = false;
}

void Residence::evict(Buffer& buffer) {
  if (buffer.is_unsaved && !buffer.copy) spill_.place(buffer);
  if (buffer.is_unsaved) save(buffer);
  leave_memory(buffer);
  if (buffer.copy) absent_bytes_ += size_of(buffer);
}

void Residence::vacate(Buffer& buffer) noexcept {
  if (buffer.address != 0) {
    leave_memory(buffer);
  } else if (buffer.copy) {
    absent_bytes_ -= size_of(buffer);
  }
  if (buffer.copy) spill_.drop(buffer);
}

void Residence::load(Buffer& buffer) {
  if (std::byte* memory = target_.on_host(buffer.address)) {
    if (!is_paging_) target_.wait();
    return spill_.read(buffer, 0, memory, buffer.bytes);
  }
  std::vector<std::byte> piece(std::min(kPieceBytes, buffer.bytes));
  for_each_piece(buffer.bytes, [&](size_t offset, size_t bytes) {
    spill_.read(buffer, offset, piece.data(), bytes);
    target_.copy_in(buffer.address + offset, piece.data(), bytes);
  });
}

void Residence::save(Buffer& buffer) {
  if (const std::byte* memory = target_.on_host(buffer.address)) return spill_.write(buffer, 0, memory, buffer.bytes);
  std::vector<std::byte> piece(std::min(kPieceBytes, buffer.bytes));
  for_each_piece(buffer.bytes, [&](size_t offset, size_t bytes) {
    target_.copy_out(piece.data(), buffer.address + offset, bytes);
    spill_.write(buffer, offset, piece.data(), bytes);
  });
}

bool Residence::belongs_in_spill(const Buffer& buffer) const {
  return buffer.address == 0 && (buffer.copy || (spill_.exists() && size_of(buffer) > budget() / 2));
}

void Residence::write(Buffer& buffer, size_t offset, const void* source, size_t bytes, bool may_be_mapped) {
  if (buffer.address != 0) {
    note_change(buffer);
  } else if (!buffer.copy) {
    spill_.place(buffer);
    absent_bytes_ += size_of(buffer);
  }
  for_each_piece(bytes, [&](size_t done, size_t size) {
    const std::byte* piece = static_cast<const std::byte*>(source) + done;
    buffer.address != 0 ? target_.copy_in(buffer.address + offset + done, piece, size)
                        : spill_.write(buffer, offset + done, piece, size);
    if (may_be_mapped && bytes >= kLeastMappedBytes) let_go_of_file_pages(piece, size);
  });
  if (buffer.address == 0) notice_.note(budget(), /*is_steady=*/false);
}

void Residence::read(Buffer& buffer, size_t offset, void* destination, size_t bytes) {
  buffer.address != 0 ? target_.copy_out(destination, buffer.address + offset, bytes)
                      : spill_.read(buffer, offset, destination, bytes);
}

std::vector<Buffer*> Residence::evictable() const {
  std::vector<Buffer*> buffers = resident_;
  std::erase_if(buffers, [](const Buffer* buffer) { return !buffer->loan.expired(); });
  std::ranges::sort(buffers, {}, &Buffer::last_use);
  return buffers;
}

Error Residence::shortage(const std::string& what, int64_t bytes, bool could_spill) const {
  const std::string sizes = text("out of memory. ", what, ' ', Bytes(bytes), ", and the budget is ", Bytes(budget()),
                                 " of the device's ", Bytes(target_.total_memory()), ". ");
  return {Error::Kind::OutOfMemory,
          sizes + (could_spill ? "Use a smaller batch, raise SINTER_MEMORY, or " + spill_.remedy()
                               : "Use a smaller batch, or raise SINTER_MEMORY.")};
}

}  // namespace sinter::tape
