#include "harness.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>

#include "base/error.h"
#include "base/process.h"

namespace harness {
namespace fs = std::filesystem;

std::optional<std::string> option(const std::string& word) {
  const char* all = std::getenv("HARNESS");
  std::istringstream words(all != nullptr ? all : "");
  for (std::string next; words >> next;) {
    if (next == word || next.starts_with(word + '=')) return next.substr(std::min(next.size(), word.size() + 1));
  }
  return std::nullopt;
}

void require(bool condition, const char* rule) {
  if (condition) return;
  std::cerr << "harness: " << rule << '\n';
  std::abort();
}

std::string compile_for_host(std::vector<std::string> command, const std::string& source, std::string& log) {
  std::string folder = fs::temp_directory_path() / "harness-XXXXXX";
  require(mkdtemp(folder.data()) != nullptr, "there must be a temporary folder");
  std::ofstream(folder + "/kernel.cpp") << source;
  command.insert(
      command.end(),
      {"-w", "-shared", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-strict-aliasing",
       "-fsanitize=alignment,bounds,integer-divide-by-zero,shift-exponent", "-fsanitize-undefined-trap-on-error", "-I",
       HARNESS_FOLDER, folder + "/kernel.cpp", "-o", folder + "/kernel.so"});
  sinter::Process compiler(command, folder + "/log");
  compiler.succeeded();
  log = compiler.output();
  std::ifstream library(folder + "/kernel.so", std::ios::binary);
  std::string binary(std::istreambuf_iterator<char>(library), {});
  fs::remove_all(folder);
  return binary;
}

void* load(std::string_view binary) {
  static std::atomic<int> count = 0;
  const fs::path file = fs::temp_directory_path() / sinter::text("harness-", getpid(), '-', ++count);
  std::ofstream(file, std::ios::binary) << binary;
  void* library = dlopen(file.c_str(), RTLD_NOW);
  fs::remove(file);
  require(library != nullptr, "a binary is what the harness compiled");
  return library;
}

}  // namespace harness
