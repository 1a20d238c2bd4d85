#include "base/bytes.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <iomanip>
#include <sstream>

#include "base/error.h"

namespace sinter {

std::ostream& operator<<(std::ostream& out, Bytes bytes) {
  constexpr std::array kUnits{"bytes", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; bytes.count >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes.count /= 1024;
  return out << text(std::fixed, std::setprecision(unit == 0 ? 0 : 1), bytes.count, ' ', kUnits.at(unit));
}

std::optional<int64_t> parse_bytes(const std::string& size) {
  // The unit is split off first, since some libraries would read its B as a digit.
  const size_t end = std::min(size.find_first_not_of(" \t0123456789."), size.size());
  std::istringstream digits(size.substr(0, end));
  digits.imbue(std::locale::classic());
  double count = 0;
  if (std::string rest; !(digits >> count) || digits >> rest) return std::nullopt;
  std::string unit;
  for (const unsigned char c : size.substr(end)) {
    if (std::isspace(c) == 0) unit += static_cast<char>(std::tolower(c));
  }
  constexpr std::array<const char*, 5> kPrefixes{"", "k", "m", "g", "t"};
  for (const std::string prefix : kPrefixes) {
    if (unit == prefix || unit == prefix + "b" || unit == prefix + "i" || unit == prefix + "ib") {
      return std::llround(std::min(count, 0x1p62));
    }
    count *= 1024;
  }
  return std::nullopt;
}

}  // namespace sinter
