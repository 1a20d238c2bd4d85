// A 128-bit hash over words, wide enough to stand in for the key itself in the plan and kernel caches.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace sinter {

struct Hash {
  uint64_t low = 0x243f6a8885a308d3;
  uint64_t high = 0x13198a2e03707344;

  void add(uint64_t word) {
    low = fold(low ^ word, 0x9e3779b97f4a7c15) + high;
    high = fold(high + word, 0xd6e8feb86659fd93) ^ low;
  }
  void add(const Hash& other) {
    add(other.low);
    add(other.high);
  }
  template <class Words>
  void add_all(const Words& words) {
    add(words.size());
    for (const auto word : words) add(static_cast<uint64_t>(word));
  }
  void add_text(std::string_view text) {
    add(text.size());
    for (size_t at = 0; at < text.size(); at += sizeof(uint64_t)) {
      uint64_t word = 0;
      text.copy(reinterpret_cast<char*>(&word), sizeof word, at);
      add(word);
    }
  }
  bool operator==(const Hash&) const = default;

  struct Hasher {
    size_t operator()(const Hash& hash) const { return hash.low; }
  };

 private:
  static uint64_t fold(uint64_t a, uint64_t b) {
    const __uint128_t wide = static_cast<__uint128_t>(a) * b;
    return static_cast<uint64_t>(wide) ^ static_cast<uint64_t>(wide >> 64);
  }
};

}  // namespace sinter
