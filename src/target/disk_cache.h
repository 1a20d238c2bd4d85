// The kernel cache: a folder of files named by hash, private to the user, and bounded.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "base/hash.h"

namespace sinter::target {

std::string to_hex(const Hash& hash);
// The part of the kernel cache that is this user's, for the target of that name.
std::filesystem::path cache_folder(const std::string& target);

class DiskCache {
 public:
  // A folder inside the cache to build files in. It is removed with this object.
  class Workshop {
   public:
    explicit Workshop(const DiskCache& cache);
    Workshop(const Workshop&) = delete;
    Workshop& operator=(const Workshop&) = delete;
    ~Workshop();
    const std::filesystem::path& path() const { return path_; }

   private:
    std::filesystem::path path_;
  };

  // Creates the folder if need be. Throws if another user could write to it, since its files are run as code.
  explicit DiskCache(std::filesystem::path folder, uintmax_t capacity = uintmax_t{1} << 30);

  std::optional<std::filesystem::path> find(const Hash& key) const;
  // Files the finished `file`, which is in a workshop, under each key. Others see all of it or none.
  void publish_file(const std::filesystem::path& file, std::span<const Hash> keys) const;
  // What `publish_file` filed under the key, unless it is damaged.
  std::optional<std::filesystem::path> find_file(const Hash& key) const;
  // The bytes that `write` filed under the key. They are empty if there are none, or if they are damaged.
  std::string read(const Hash& key) const;
  void write(const Hash& key, const std::string& bytes) const;
  // Removes the entries used longest ago, until the rest fit.
  void trim() const;
  // Throws if the disk is full, which would explain a failure to build.
  void expect_room() const;

 private:
  void prepare() const;
  void publish(const std::filesystem::path& file, const Hash& key) const;

  std::filesystem::path folder_;
  uintmax_t capacity_;
};

}  // namespace sinter::target
