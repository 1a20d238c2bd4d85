#include "base/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <numeric>
#include <sstream>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): macOS has it in no header

namespace sinter {
namespace {

constexpr std::array<std::string_view, 6> kNames{"SINTER_TARGET", "SINTER_FALLBACK", "SINTER_CACHE",
                                                 "SINTER_MEMORY", "SINTER_SPILL",    "SINTER_DEBUG"};
// Less is surely a number without its unit.
constexpr int64_t kLeastBudget = int64_t{1} << 20;
// In the order of enum Debug.
constexpr std::array<std::string_view, 8> kTopics{"tape", "fusion", "ir", "source", "time", "sync", "nofuse", "nan"};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// The variable's words in lower case, separated by commas or spaces.
std::vector<std::string> words_of(const char* name) {
  std::string value = variable(name);
  for (char& c : value) c = c == ',' ? ' ' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  std::istringstream in(value);
  return {std::istream_iterator<std::string>(in), {}};
}

std::string one_word(const char* name) {
  const auto words = words_of(name);
  if (words.size() > 1) fail(name, " takes one word, but is \"", variable(name), '"');
  return words.empty() ? "" : words.front();
}

// Empty if there is none.
std::filesystem::path home() {
  if (std::string path = variable("HOME"); !path.empty()) return path;
  const passwd* user = getpwuid(getuid());
  return user != nullptr ? user->pw_dir : "";
}

// Sinter's folder in one of the XDG base directories.
std::filesystem::path own_folder(const char* base, const char* in_home) {
  if (const std::filesystem::path chosen = variable(base); chosen.is_absolute()) return chosen / "sinter";
  return home().empty() ? "" : home() / in_home / "sinter";
}

// Empty if the variable is.
std::filesystem::path path_in(const char* name) {
  const std::string chosen = variable(name);
  if (!home().empty() && (chosen == "~" || chosen.starts_with("~/"))) return home().string() + chosen.substr(1);
  return chosen.empty() ? "" : std::filesystem::absolute(chosen);
}

std::filesystem::path cache_folder() {
  if (std::filesystem::path chosen = path_in("SINTER_CACHE"); !chosen.empty()) return chosen;
  std::filesystem::path folder = own_folder("XDG_CACHE_HOME", ".cache");
  if (folder.empty()) fail("there is no home folder for the kernel cache; set SINTER_CACHE to a folder of your own");
  return folder;
}

std::filesystem::path spill_folder() {
  const std::vector<std::string> words = words_of("SINTER_SPILL");
  const auto is_one_of = [&](std::initializer_list<std::string_view> values) {
    return words.size() == 1 && std::ranges::count(values, words[0]) > 0;
  };
  if (words.empty() || is_one_of({"0", "off", "false", "no", "none", "disable", "disabled"})) return {};
  if (is_one_of({"1", "on", "true", "yes", "auto", "enable", "enabled"})) {
    fail("SINTER_SPILL takes a directory, such as ~/spill, or off, but is \"", variable("SINTER_SPILL"), '"');
  }
  std::filesystem::path folder = path_in("SINTER_SPILL");
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) != 0) error.assign(errno, std::generic_category());
  if (error) fail("SINTER_SPILL must name a folder that you can write to, but is ", folder, ": ", error.message());
  return folder;
}

int64_t memory_budget() {
  if (words_of("SINTER_MEMORY").empty()) return 0;
  const std::optional<int64_t> bytes = parse_bytes(variable("SINTER_MEMORY"));
  if (bytes.value_or(0) < kLeastBudget) {
    fail("SINTER_MEMORY must be a size of 1M or more, such as 700M or 6.5G, but is \"", variable("SINTER_MEMORY"), '"');
  }
  return bytes.value_or(0);
}

// How many letters must be added, dropped or changed to turn one word into the other.
size_t edits_between(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t changed = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({changed, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

// Other names that start with SINTER_ may be the user's own.
void refuse_misspelt_names() {
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string typed(*entry, std::strcspn(*entry, "="));
    if (std::ranges::count(kNames, typed) > 0) continue;
    std::string name = typed;
    for (char& c : name) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
    if (!name.starts_with("SI")) continue;
    for (const std::string_view known : kNames) {
      const bool is_cut_short = name.size() >= sizeof("SINTER_ME") && known.starts_with(name);
      if (is_cut_short || name.starts_with(known) || edits_between(name, known) <= 2) {
        fail("there is no setting ", typed, ". Did you mean ", known, '?');
      }
    }
  }
}

}  // namespace

Settings read_settings() {
  refuse_misspelt_names();
  Settings read;
  const std::vector<std::string> targets = words_of("SINTER_TARGET");
  if (targets.size() > 2 || (targets.size() == 2 && targets.back() != "cpu")) {
    fail("SINTER_TARGET takes one target, or a GPU and cpu as in metal,cpu, but is \"", variable("SINTER_TARGET"), '"');
  }
  read.target = targets.empty() ? "" : targets.front();
  read.places = targets.size() != 1;
  read.cache = cache_folder();
  read.memory = memory_budget();
  read.spill = spill_folder();
  read.state = own_folder("XDG_STATE_HOME", ".local/state");

  const std::string fallback = one_word("SINTER_FALLBACK");
  read.fallback_is_error = fallback == "error";
  if (!fallback.empty() && fallback != "warn" && fallback != "error") {
    fail("SINTER_FALLBACK must be warn or error, but is \"", fallback, '"');
  }

  for (const std::string& word : words_of("SINTER_DEBUG")) {
    const auto* topic = std::ranges::find(kTopics, word);
    if (topic == kTopics.end()) {
      std::string known;
      for (const std::string_view name : kTopics) known += text(' ', name);
      fail("SINTER_DEBUG has no topic \"", word, "\"; the topics are", known);
    }
    read.debug_topics |= 1U << (topic - kTopics.begin());
  }
  return read;
}

const Settings& settings() {
  static const Settings& first = *new Settings(read_settings());  // plans may outlast static destructors
  return first;
}

}  // namespace sinter
