#include "tape/spill.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/bytes.h"
#include "base/dims.h"

namespace sinter::tape {
namespace {

// A full disk stops every other program too.
constexpr int64_t kMostLeftFree = int64_t{1} << 30;
// Linux reads no more ahead for one piece of advice.
constexpr int64_t kAdvisedBytes = int64_t{512} << 10;
// macOS refuses 2 GiB at once.
constexpr size_t kMostBytesAtOnce = size_t{1} << 30;

// Whole pages, so that the system need not read one to write a part of it, and so that a copy can be mapped.
int64_t extent_of(const Buffer& buffer) { return round_up(static_cast<int64_t>(buffer.bytes), getpagesize()); }

// Repeats pread or pwrite until all is moved. Gives the error's number, or 0.
int move_all(auto move, int file, auto* memory, size_t bytes, int64_t place) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t moved =
        move(file, memory + done, std::min(bytes - done, kMostBytesAtOnce), place + static_cast<int64_t>(done));
    if (moved == 0) return EIO;
    if (moved < 0 && errno != EINTR) return errno;
    done += std::max<ssize_t>(moved, 0);
  }
  return 0;
}

}  // namespace

Spill::Spill(int64_t host_bytes, std::filesystem::path folder)
    : host_capacity_(host_bytes), folder_(std::move(folder)) {}

Spill::~Spill() {
  if (file_ >= 0) close(file_);
}

int64_t Spill::room_on_disk() const {
  std::error_code error;
  const std::filesystem::space_info disk = std::filesystem::space(folder_, error);
  if (folder_.empty() || error) return 0;
  const int64_t left_free = is_greedy_ ? 0 : std::min(kMostLeftFree, static_cast<int64_t>(disk.capacity / 20));
  return std::max<int64_t>(static_cast<int64_t>(disk.available) - left_free, 0);
}

int64_t Spill::capacity() const { return host_capacity_ + file_bytes_ + room_on_disk(); }

std::string Spill::remedy() const {
  if (folder_.empty()) return "name a folder in SINTER_SPILL to keep the rest on disk.";
  return text("make room on the disk of ", folder_, ", which has ", Bytes(room_on_disk()), " to spare.");
}

void Spill::expect_owner() const {
  if (file_ < 0 || owner_ == getpid()) return;
  fail("a forked process cannot use its parent's spill file. Start the process with the 'spawn' method.");
}

void Spill::fail_to_write(int error) const {
  throw Error(Error::Kind::OutOfMemory,
              text("out of memory. The spill folder ", folder_, " takes no more: ", std::strerror(error),
                   ". Make room there, use a smaller batch, or raise SINTER_MEMORY."));
}

void Spill::place(Buffer& buffer) {
  const int64_t extent = extent_of(buffer);
  if (host_capacity_ > 0 && (host_bytes_ + extent <= host_capacity_ || (is_greedy_ && folder_.empty()))) {
    buffer.copy.on_host = static_cast<std::byte*>(std::malloc(buffer.bytes));
    host_bytes_ += buffer.copy ? extent : 0;
  }
  if (!buffer.copy && folder_.empty()) {
    throw Error(Error::Kind::OutOfMemory, text("out of memory. The host's memory is full too, with ",
                                               Bytes(host_bytes_), ". Use a smaller batch, or ", remedy()));
  }
  if (!buffer.copy) {
    expect_owner();
    if (file_ < 0) {
      std::string name = folder_ / "sinter-spill-XXXXXX";
      file_ = mkostemp(name.data(), O_CLOEXEC);
      if (file_ < 0) fail_to_write(errno);
      unlink(name.c_str());
      owner_ = getpid();
    }
    std::optional<int64_t> start = free_.take(extent);
    if (!start) {
      trim();
      if (extent > room_on_disk()) fail_to_write(ENOSPC);
      if (ftruncate(file_, file_bytes_ + extent) != 0) fail_to_write(errno);
      start = std::exchange(file_bytes_, file_bytes_ + extent);
    }
    buffer.copy.in_file = *start;
  }
  counts_.held += extent;
}

void Spill::write(Buffer& buffer, size_t offset, const void* source, size_t bytes) {
  if (buffer.copy.on_host != nullptr) {
    std::memcpy(buffer.copy.on_host + offset, source, bytes);
  } else {
    expect_owner();
    const int64_t place = buffer.copy.in_file + static_cast<int64_t>(offset);
    if (const int error = move_all(pwrite, file_, static_cast<const std::byte*>(source), bytes, place))
      fail_to_write(error);
    counts_.written_to_disk += static_cast<int64_t>(bytes);
  }
  counts_.written += static_cast<int64_t>(bytes);
}

void Spill::read(const Buffer& buffer, size_t offset, void* destination, size_t bytes) {
  if (buffer.copy.on_host != nullptr) {
    std::memcpy(destination, buffer.copy.on_host + offset, bytes);
  } else {
    expect_owner();
    const int64_t place = buffer.copy.in_file + static_cast<int64_t>(offset);
    if (const int error = move_all(pread, file_, static_cast<std::byte*>(destination), bytes, place))
      fail("cannot read from the spill folder ", folder_, ": ", std::strerror(error));
  }
  counts_.read += static_cast<int64_t>(bytes);
}

void Spill::expect_read(const Buffer& buffer) const {
  if (buffer.copy.in_file < 0) return;
  for (int64_t done = 0, all = extent_of(buffer); done < all; done += kAdvisedBytes) {
    const int64_t bytes = std::min(kAdvisedBytes, all - done);
#ifdef __APPLE__
    radvisory advice{buffer.copy.in_file + done, static_cast<int>(bytes)};
    fcntl(file_, F_RDADVISE, &advice);
#else
    posix_fadvise(file_, buffer.copy.in_file + done, bytes, POSIX_FADV_WILLNEED);
#endif
  }
}

std::shared_ptr<const std::byte> Spill::map(const Buffer& buffer) {
  expect_owner();
  const int64_t extent = extent_of(buffer);
  void* start = mmap(nullptr, extent, PROT_READ, MAP_SHARED, file_, buffer.copy.in_file);
  if (start == MAP_FAILED) fail("cannot read from the spill folder ", folder_, ": ", std::strerror(errno));
  counts_.read += static_cast<int64_t>(buffer.bytes);
  return {static_cast<const std::byte*>(start), [start, extent](const std::byte* /*same*/) { munmap(start, extent); }};
}

void Spill::note_unneeded(Buffer& buffer, bool is_stale) {
  if (buffer.copy.on_host != nullptr && (is_stale || host_bytes_ > host_capacity_ / 2)) {
    drop(buffer);
    buffer.is_unsaved = true;
  }
}

void Spill::drop(Buffer& buffer) noexcept {
  if (!buffer.copy) return;
  const Copy copy = std::exchange(buffer.copy, {});
  counts_.held -= extent_of(buffer);
  if (copy.on_host == nullptr) return free_.give(copy.in_file, extent_of(buffer));
  std::free(copy.on_host);
  host_bytes_ -= extent_of(buffer);
}

void Spill::trim() noexcept {
  if (file_ < 0 || owner_ != getpid()) return;
  const int64_t end = free_.take_ending_at(file_bytes_);
  if (end < file_bytes_) std::ignore = ftruncate(file_, file_bytes_ = end);
}

}  // namespace sinter::tape
