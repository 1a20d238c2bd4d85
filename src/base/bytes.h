// Sizes as people read and type them.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>

namespace sinter {

// Prints as "1.5 GiB".
struct Bytes {
  explicit Bytes(auto bytes) : count(static_cast<double>(bytes)) {}
  double count;
};
std::ostream& operator<<(std::ostream& out, Bytes bytes);

// Takes "700M", "6.5 GB" or "2gib". All units are powers of 1024.
std::optional<int64_t> parse_bytes(const std::string& size);

}  // namespace sinter
