#include "target/cpu/compiler.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <iterator>
#include <map>
#include <sstream>

#include "base/error.h"
#include "base/process.h"
#include "base/settings.h"

namespace sinter::target::cpu {
namespace fs = std::filesystem;
namespace {

constexpr const char* kRemedy =
    "Please install a C compiler (Debian or Ubuntu: apt install gcc; Fedora: dnf install gcc; macOS: xcode-select "
    "--install), or name one in CC.";
// A compiler takes about as long to start as to build this much source.
constexpr size_t kLeastBytesPerFile = 8000;
constexpr int64_t kKernelsBetweenTrims = 4096;

// The compiler and its own arguments, as in CC="ccache gcc -m64".
std::vector<std::string> find_compiler() {
  const char* chosen = std::getenv("CC");
  if (chosen != nullptr && *chosen != '\0') {
    if (const auto path = find_program(chosen)) return {*path};
    std::istringstream words(chosen);
    std::vector<std::string> command{std::istream_iterator<std::string>(words), {}};
    const auto path = command.empty() ? std::nullopt : find_program(command.front());
    if (!path) fail("CC is \"", chosen, "\", but there is no such compiler. ", kRemedy);
    command.front() = *path;
    return command;
  }
  for (const char* name : {"cc", "gcc", "clang", "c++", "g++", "clang++"}) {
    if (const auto path = find_program(name)) return {*path};
  }
  fail("kernels are compiled as a program runs, but there is no compiler on the PATH. ", kRemedy);
}

std::string symbol_of(const Hash& key) { return "kernel_" + to_hex(key); }

Function load(const fs::path& file, const Hash& key) {
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return {};
  return {std::shared_ptr<void>(handle, dlclose), dlsym(handle, symbol_of(key).c_str())};
}

// Sources that go into one file.
struct Batch {
  std::vector<size_t> members;
  size_t bytes = 0;
};

std::vector<Batch> divide(std::span<const Source> sources, const std::vector<size_t>& wanted, int jobs) {
  std::map<std::vector<std::string>, Batch> alike;
  size_t total = 0;
  for (const size_t i : wanted) {
    Batch& batch = alike[sources[i].flags];
    batch.members.push_back(i);
    total += sources[i].text.size();
  }
  const size_t share = std::max(kLeastBytesPerFile, total / jobs + 1);
  std::vector<Batch> batches;
  for (const auto& [flags, all] : alike) {
    batches.emplace_back();
    for (const size_t i : all.members) {
      if (batches.back().bytes >= share) batches.emplace_back();
      batches.back().members.push_back(i);
      batches.back().bytes += sources[i].text.size();
    }
  }
  std::ranges::sort(batches, std::greater(), &Batch::bytes);
  return batches;
}

}  // namespace

const char* prelude() {
  return
#include "prelude.h.inc"
      ;
}

Compiler::Compiler(const InstructionSet& instructions) : command_(find_compiler()), cache_(cache_folder("cpu")) {
  const fs::path program = fs::canonical(command_.front());
  identity_.add(fs::file_size(program));
  identity_.add(static_cast<uint64_t>(fs::last_write_time(program).time_since_epoch().count()));
  command_.insert(command_.end(), {"-x", "c", "-std=gnu11", "-shared", "-fPIC", "-pipe", "-w", "-fwrapv",
                                   "-fno-strict-aliasing", "-fno-math-errno", "-fno-stack-protector",
                                   "-fno-asynchronous-unwind-tables", "-fvisibility=hidden"});
  command_.insert(command_.end(), instructions.flags.begin(), instructions.flags.end());
  for (const std::string& word : command_) identity_.add_text(word);
  identity_.add_text(instructions.name);
  identity_.add_text(prelude());
}

Hash Compiler::key_of(const Source& source) const {
  Hash key = identity_;
  for (const std::string& flag : source.flags) key.add_text(flag);
  key.add_text(source.text);
  return key;
}

std::vector<Function> Compiler::build(std::span<const Source> sources, int jobs) {
  std::vector<Function> functions(sources.size());
  std::vector<Hash> keys;
  std::vector<size_t> wanted;
  for (size_t i = 0; i < sources.size(); ++i) {
    const Hash key = key_of(sources[i]);
    if (const auto file = cache_.find_file(key)) functions[i] = load(*file, key);
    functions[i].was_cached = functions[i].address != nullptr;
    if (!functions[i].was_cached && std::ranges::find(keys, key) == keys.end()) wanted.push_back(i);
    keys.push_back(key);
  }
  if (wanted.empty()) return functions;

  const DiskCache::Workshop workshop(cache_);
  const std::vector<Batch> batches = divide(sources, wanted, jobs);
  const auto file = [&](size_t batch, const char* suffix) {
    return workshop.path() / (to_hex(keys[batches[batch].members.front()]) + suffix);
  };
  std::deque<Process> running;
  for (size_t started = 0, finished = 0; finished < batches.size(); ++finished) {
    for (; started < batches.size() && std::ssize(running) < jobs; ++started) {
      std::ofstream out(file(started, ".c"));
      out << prelude();
      for (const size_t i : batches[started].members) {
        out << "#undef NAME\n#define NAME " << symbol_of(keys[i]) << '\n' << sources[i].text;
      }
      if (!out.flush()) fail("cannot write ", file(started, ".c"), "; is the disk full?");
      std::vector<std::string> command = command_;
      const auto& flags = sources[batches[started].members.front()].flags;
      command.insert(command.end(), flags.begin(), flags.end());
      command.insert(command.end(), {file(started, ".c"), "-o", file(started, ".so"), "-lm"});
      running.emplace_back(command, file(started, ".log"));
    }
    if (!running.front().succeeded()) {
      cache_.expect_room();
      fail(command_.front(), " could not build a kernel. ", kRemedy, " It said:\n",
           running.front().output().substr(0, 4000));
    }
    running.pop_front();
    std::vector<Hash> built;
    for (const size_t member : batches[finished].members) {
      const Function function = load(file(finished, ".so"), built.emplace_back(keys[member]));
      if (function.address == nullptr) fail("cannot load a kernel from the cache ", settings().cache, ": ", dlerror());
      for (size_t i = 0; i < keys.size(); ++i) {
        if (keys[i] == keys[member]) functions[i] = function;
      }
      if (published_++ % kKernelsBetweenTrims == 0) cache_.trim();
    }
    cache_.publish_file(file(finished, ".so"), built);
  }
  return functions;
}

}  // namespace sinter::target::cpu
