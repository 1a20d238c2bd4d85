// The SINTER_* environment variables.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace sinter {

enum class Debug : uint8_t { Tape, Fusion, Ir, Source, Time, Sync, NoFuse, Nan };

struct Settings {
  std::string target;  // empty: the best one
  bool places = true;  // where memory is unified, small plans run on the processor
  bool fallback_is_error = false;
  std::filesystem::path cache;
  std::filesystem::path state;  // for what is measured once, and must outlast the cache; empty if there is no home
  int64_t memory = 0;           // the budget in bytes, or 0 for the default
  std::filesystem::path spill;  // empty: nothing goes to disk
  uint32_t debug_topics = 0;

  bool debug(Debug topic) const { return (debug_topics >> static_cast<int>(topic) & 1) != 0; }
};

// Reads the environment now. Throws if a value is not understood.
Settings read_settings();
// The environment as it was at the first call.
const Settings& settings();

}  // namespace sinter
