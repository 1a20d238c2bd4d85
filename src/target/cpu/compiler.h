// Turns C into loaded functions, through the system's compiler and the kernel cache.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/hash.h"
#include "target/cpu/processor.h"
#include "target/disk_cache.h"

namespace sinter::target::cpu {

// C that follows the prelude, and defines one function called NAME.
struct Source {
  std::string text;
  std::vector<std::string> flags;  // sources with the same flags may share a file
};

struct Function {
  std::shared_ptr<void> library;  // keeps the code loaded
  void* address = nullptr;
  bool was_cached = false;
};

// The prelude, which every file starts with.
const char* prelude();

class Compiler {
 public:
  // Throws if there is no compiler.
  explicit Compiler(const InstructionSet& instructions);

  // Runs at most `jobs` compilers at once, each on many sources.
  std::vector<Function> build(std::span<const Source> sources, int jobs);

 private:
  Hash key_of(const Source& source) const;

  std::vector<std::string> command_;
  Hash identity_;
  DiskCache cache_;
  int64_t published_ = 0;
};

}  // namespace sinter::target::cpu
