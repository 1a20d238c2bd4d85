#include "target/disk_cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "base/settings.h"

namespace sinter::target {
namespace fs = std::filesystem;
namespace {

constexpr const char* kRemedy = "; set SINTER_CACHE to a folder of your own";

Hash checksum_of(const std::string& bytes, Hash key = {}) {
  key.add_text(bytes);
  return key;
}

Hash checksum_of_file(const fs::path& file) { return checksum_of(text(std::ifstream(file, std::ios::binary).rdbuf())); }

}  // namespace

std::string to_hex(const Hash& hash) {
  return text(std::hex, std::setfill('0'), std::setw(16), hash.high, std::setw(16), hash.low);
}

fs::path cache_folder(const std::string& target) { return settings().cache / text(target, '-', geteuid()); }

DiskCache::DiskCache(fs::path folder, uintmax_t capacity) : folder_(std::move(folder)), capacity_(capacity) {
  prepare();
}

void DiskCache::prepare() const {
  std::error_code error;
  fs::create_directories(folder_.parent_path().parent_path(), error);
  mkdir(folder_.parent_path().c_str(), S_IRWXU | S_IRWXG | S_IROTH | S_IXOTH);  // safe under any umask
  if (error) fail("cannot create the kernel cache ", folder_, ": ", error.message(), kRemedy);
  struct stat status{};
  if ((mkdir(folder_.c_str(), S_IRWXU) != 0 && errno != EEXIST) || lstat(folder_.c_str(), &status) != 0) {
    fail("cannot create the kernel cache ", folder_, ": ", std::strerror(errno), kRemedy);
  }
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    fail("the kernel cache ", folder_, " must be a folder that only you can write to", kRemedy);
  }
  // Unless it is sticky, as /tmp is, whoever can write to the parent can put another folder in this one's place.
  if (stat(folder_.parent_path().c_str(), &status) == 0 && (status.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH) {
    fail("the kernel cache ", folder_.parent_path(), " must be a folder that only you can write to", kRemedy);
  }
}

DiskCache::Workshop::Workshop(const DiskCache& cache) {
  cache.prepare();  // it may have been deleted meanwhile
  std::string name = cache.folder_ / "building-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    fail("cannot write to the kernel cache ", cache.folder_, ": ", std::strerror(errno), kRemedy);
  }
  path_ = name;
}

DiskCache::Workshop::~Workshop() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::optional<fs::path> DiskCache::find(const Hash& key) const {
  const fs::path file = folder_ / to_hex(key);
  std::error_code error;
  fs::last_write_time(file, fs::file_time_type::clock::now(), error);
  return !error || fs::exists(file, error) ? std::optional(file) : std::nullopt;
}

// A whole file is also linked under its own checksum.
std::optional<fs::path> DiskCache::find_file(const Hash& key) const {
  const std::optional<fs::path> file = find(key);
  return file && find(checksum_of_file(*file)) ? file : std::nullopt;
}

void DiskCache::publish_file(const fs::path& file, std::span<const Hash> keys) const {
  publish(file, checksum_of_file(file));
  for (const Hash& key : keys) publish(file, key);
}

void DiskCache::expect_room() const {
  constexpr uintmax_t kLeastRoom = uintmax_t{4} << 20;
  std::error_code error;
  if (fs::space(folder_, error).available < kLeastRoom) {
    fail("the disk of the kernel cache ", folder_,
         " is full. Make room there, or name another folder in SINTER_CACHE.");
  }
}

void DiskCache::publish(const fs::path& file, const Hash& key) const {
  // One file may hold many kernels, so each key is a link to it. A cache that takes no entry only costs time.
  const fs::path link = file.parent_path() / to_hex(key);
  std::error_code error;
  fs::create_hard_link(file, link, error);
  if (!error) fs::rename(link, folder_ / to_hex(key), error);
}

std::string DiskCache::read(const Hash& key) const {
  std::ifstream in(find(key).value_or(""), std::ios::binary);
  std::string checksum;
  std::getline(in, checksum);
  std::string bytes(std::istreambuf_iterator<char>(in), {});
  return checksum == to_hex(checksum_of(bytes, key)) ? bytes : "";
}

void DiskCache::write(const Hash& key, const std::string& bytes) const {
  const Workshop workshop(*this);
  const fs::path file = workshop.path() / "entry";
  if (std::ofstream(file, std::ios::binary) << to_hex(checksum_of(bytes, key)) << '\n' << bytes << std::flush)
    publish(file, key);
}

void DiskCache::trim() const {
  const auto abandoned = fs::file_time_type::clock::now() - std::chrono::hours(24);
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  uintmax_t total = 0;
  // Other processes may remove files at any time, so errors are passed over.
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, error)) {
    const auto used = entry.last_write_time(error);
    if (error) continue;
    if (entry.is_directory(error)) {
      if (used < abandoned) fs::remove_all(entry.path(), error);
      continue;
    }
    const uintmax_t share = entry.file_size(error) / std::max<uintmax_t>(1, entry.hard_link_count(error));
    if (error) continue;
    entries.emplace_back(used, share, entry.path());
    total += share;
  }
  std::ranges::sort(entries);
  for (const auto& [used, share, path] : entries) {
    if (total <= capacity_) break;
    fs::remove(path, error);
    total -= share;
  }
}

}  // namespace sinter::target
