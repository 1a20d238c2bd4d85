#include "target/metal/working_set.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "base/error.h"

namespace sinter::target::metal {
namespace {

constexpr int kUnitCount = 256;

int open_lock_file(uint64_t limit_bytes) {
  std::error_code error;
  const auto directory = std::filesystem::temp_directory_path(error);
  const auto path = directory / text("sinter-metal-", geteuid(), '-', limit_bytes, ".lock");
  return error ? -1 : ::open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
}

}  // namespace

WorkingSet::WorkingSet(uint64_t limit_bytes) : limit_bytes_(limit_bytes), lock_file_(open_lock_file(limit_bytes)) {}

WorkingSet::~WorkingSet() {
  if (lock_file_ >= 0) close(lock_file_);
}

size_t WorkingSet::get_unit_count(uint64_t bytes) const {
  return (bytes * kUnitCount + limit_bytes_ - 1) / limit_bytes_;
}

// Returns false only if another process holds the unit.
bool WorkingSet::set_lock(int unit, short type) const {
  struct flock lock{};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = unit;
  lock.l_len = 1;
  return fcntl(lock_file_, F_SETLK, &lock) == 0 || (errno != EAGAIN && errno != EACCES);
}

bool WorkingSet::try_reserve(uint64_t bytes) {
  if (bytes > limit_bytes_ - reserved_bytes_) return false;
  reserved_bytes_ += bytes;
  const size_t unit_count = get_unit_count(reserved_bytes_);
  for (int unit = 0; unit < kUnitCount && locked_units_.size() < unit_count; ++unit) {
    if (std::ranges::count(locked_units_, unit) == 0 && set_lock(unit, F_WRLCK)) locked_units_.push_back(unit);
  }
  if (locked_units_.size() == unit_count) return true;
  release(bytes);
  return false;
}

void WorkingSet::release(uint64_t bytes) {
  reserved_bytes_ -= bytes;
  for (; locked_units_.size() > get_unit_count(reserved_bytes_); locked_units_.pop_back()) {
    set_lock(locked_units_.back(), F_UNLCK);
  }
}

}  // namespace sinter::target::metal
