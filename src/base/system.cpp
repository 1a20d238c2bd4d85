#include "base/system.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

namespace sinter {
namespace fs = std::filesystem;

int64_t container_memory(const fs::path& root) {
  int64_t least = INT64_MAX;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    // Version 2 names no controllers.
    if (!controllers.empty() && controllers != "memory") continue;
    fs::path folder = root / "sys/fs/cgroup" / controllers;
    for (const fs::path& part : fs::path(path)) {
      folder /= part.relative_path();
      for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
        if (int64_t limit = 0; std::ifstream(folder / file) >> limit) least = std::min(least, limit);
      }
    }
  }
  return least;
}

int64_t host_memory() {
  static const int64_t kBytes = std::min<int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), container_memory());
  return kBytes;
}

int64_t usable_host_memory() {
  constexpr int64_t kGibibyte = int64_t{1} << 30;
  const int64_t all = host_memory();
  return all - std::clamp(all / 4, std::min(all / 2, kGibibyte), 8 * kGibibyte);
}

// macOS does not charge a process for such pages.
void let_go_of_file_pages([[maybe_unused]] const void* start, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const uintptr_t first = (reinterpret_cast<uintptr_t>(start) + page - 1) / page;
  std::vector<uint64_t> pages(std::max((reinterpret_cast<uintptr_t>(start) + bytes) / page, first) - first);
  const int map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (map < 0) return;
  const ssize_t got =
      pread(map, pages.data(), pages.size() * sizeof(uint64_t), static_cast<off_t>(first * sizeof(uint64_t)));
  close(map);
  if (got < 0) return;
  // A private mapping's page loses this bit when it is written.
  const auto is_the_files = [](uint64_t entry) { return (entry >> 61 & 1) != 0; };
  for (auto end = pages.begin(); end != pages.end();) {
    const auto begin = std::find_if(end, pages.end(), is_the_files);
    end = std::find_if_not(begin, pages.end(), is_the_files);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    madvise(reinterpret_cast<void*>((first + (begin - pages.begin())) * page), (end - begin) * page, MADV_DONTNEED);
  }
#endif
}

}  // namespace sinter
