// Keeps copies of buffers outside the device's memory: in the host's if the GPU has its own, and then in a file.
//
// The file is the user's alone and has no name, so the system removes it when the process ends, however it ends.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>

#include "base/range_allocator.h"
#include "tape/buffer.h"

namespace sinter::tape {

class Spill {
 public:
  // Either may be empty.
  Spill(int64_t host_bytes, std::filesystem::path folder);
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;
  ~Spill();

  bool exists() const { return host_capacity_ > 0 || !folder_.empty(); }
  // How much it could hold in all, with the disk as full as it is now.
  int64_t capacity() const;
  // The end of an error's message: what the user can do about the lack of room.
  std::string remedy() const;

  // These two throw an OutOfMemory error if there is no room. The first gives the buffer a copy, with no values yet.
  void place(Buffer& buffer);
  void write(Buffer& buffer, size_t offset, const void* source, size_t bytes);
  // For finishing a step that cannot be undone: the room that is kept for other programs may be used.
  void set_greedy(bool is_greedy) { is_greedy_ = is_greedy; }

  void read(const Buffer& buffer, size_t offset, void* destination, size_t bytes);
  // Asks the system to start reading.
  void expect_read(const Buffer& buffer) const;
  // The copy where it lies in the file, to be read only.
  std::shared_ptr<const std::byte> map(const Buffer& buffer);

  // A copy in the host's memory gives way to those that are needed. One in the file keeps its place.
  void note_unneeded(Buffer& buffer, bool is_stale);
  void drop(Buffer& buffer) noexcept;
  // Gives the file's unused end back to the disk.
  void trim() noexcept;

  struct Counts {
    int64_t held = 0;
    int64_t written = 0, written_to_disk = 0, read = 0;
  };
  const Counts& counts() const { return counts_; }

 private:
  int64_t room_on_disk() const;
  void expect_owner() const;
  [[noreturn]] void fail_to_write(int error) const;

  int64_t host_capacity_, host_bytes_ = 0;
  std::filesystem::path folder_;
  int file_ = -1;
  pid_t owner_ = 0;  // of the file
  int64_t file_bytes_ = 0;
  RangeAllocator free_;
  bool is_greedy_ = false;
  Counts counts_;
};

}  // namespace sinter::tape
