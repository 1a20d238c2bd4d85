// The stand-in for Apple's compiler. It reads each kernel's attributes, and has clang build the rest for the host.
#include <dlfcn.h>
#include <unistd.h>

#include <fstream>
#include <regex>

#include "base/error.h"
#include "metal.h"
#include "store_faults.h"
#include "target/disk_cache.h"

namespace harness {
namespace {

using sinter::text;
using namespace sinter::target::metal;

struct MTLCompileOptions final : Object {
  uint64_t language = 0;
  bool is_safe = false, is_precise = false;
};

struct Entry {
  unsigned most_threads, shared_bytes;
  std::map<uint64_t, uint64_t> needs;
};
struct MTLLibrary final : Object {
  void* code = nullptr;
  std::map<std::string, Entry> entries;
};
struct MTLFunction final : Object {
  void* enter = nullptr;
  Entry entry{};
};

// What the host passes for a parameter with this attribute.
std::string argument_for(const std::string& type, const std::string& attribute, const std::string& index,
                         Entry& entry) {
  if (attribute == "buffer") {
    require(std::stoull(index) < kBufferSlots, "a kernel has 31 buffers at most");
    const bool is_reference = type.ends_with('&');
    entry.needs[std::stoull(index)] = is_reference ? 48 : 8;
    return text(is_reference ? "*(" : "(", type.substr(0, type.size() - 1), "*)(ulong)bound[", index, ']');
  }
  if (attribute == "threadgroup") return text('(', type, ")(ulong)bound[", kBufferSlots, ']');
  static const std::map<std::string, std::string> kPlaces{{"threadgroup_position_in_grid", "own->instance"},
                                                          {"simdgroup_index_in_threadgroup", "host::subgroup()"},
                                                          {"thread_index_in_simdgroup", "host::lane()"}};
  return kPlaces.at(attribute);
}

// One kernel's source without its attributes, and with a function that calls it.
std::string translate(std::string source, MTLLibrary& library) {
  const auto first = [&](const char* pattern) {
    std::smatch match;
    require(std::regex_search(source, match, std::regex(pattern)), pattern);
    return match[1].str();
  };
  const std::string name = first(R"(#define NAME (\w+))");
  Entry& entry = library.entries[name];
  entry.most_threads =
      has_fault("few_threads", source) ? 32 : std::stoi(first(R"(max_total_threads_per_threadgroup\((\d+))"));
  entry.shared_bytes = std::stoi(first(R"(SHARED_BYTES (\d+))"));

  const size_t body = source.find("]]) {\n") + 2;
  const std::string head = source.substr(0, body);
  std::string arguments;
  const std::regex parameter(R"(\n(.*) \w+ \[\[(\w+)\(?(\d*)\)?\]\])");
  for (std::sregex_iterator at(head.begin(), head.end(), parameter), end; at != end; ++at) {
    arguments += (arguments.empty() ? "" : ", ") + argument_for((*at)[1], (*at)[2], (*at)[3], entry);
  }
  if (has_fault("reject", source)) source += "#error this kernel is rejected\n";
  if (has_fault("miscompile", source))
    source = std::regex_replace(source, std::regex(R"((EXACT f32 \w+ = \w+) \* )"), "$1 + ");
  return text(std::regex_replace(head, std::regex(R"(\[\[.*?\]\])"), ""), source.substr(body),
              R"(extern "C" __attribute__((visibility("default"))) void enter_)", name,
              "(Group* own, const void* const* bound) { host::group = own; ", name, '(', arguments, "); }\n");
}

// Like macOS, it keeps what it has compiled.
std::string compiled(const std::string& source, std::string& log) {
  static const sinter::target::DiskCache kCache(std::filesystem::temp_directory_path() /
                                                text("sinter-harness-", geteuid()));
  sinter::Hash key;
  key.add_text(text(std::ifstream(HARNESS_FOLDER "/metal/metal_stdlib").rdbuf(),
                    std::ifstream(HARNESS_FOLDER "/group.h").rdbuf(), source));
  std::string binary = kCache.read(key);
  if (!binary.empty()) return binary;
  binary = compile_for_host(
      {HARNESS_COMPILER, "-std=c++17", "-O0", "-nostdinc", std::string("-I") + HARNESS_FOLDER + "/metal"}, source, log);
  kCache.write(key, binary);
  return binary;
}

Id new_library(const std::string& source, const MTLCompileOptions& options, Id* error) {
  require(options.language == kMTLLanguageVersion3_1, "the language's version must be pinned");
  require(options.is_safe && options.is_precise, "fast math must be off");
  if (const auto folder = option("sources"))
    std::ofstream(text(*folder, '/', std::hash<std::string>()(source), ".metal")) << source;
  const std::shared_ptr<MTLLibrary> library(new MTLLibrary, release);
  constexpr const char* kStart = "#define NAME ";
  std::string translated = source.substr(0, source.find(kStart));
  for (size_t at = source.find(kStart), next = 0; at != std::string::npos; at = next) {
    next = source.find(kStart, at + 1);
    translated += translate(inject_store_faults(source.substr(at, next - at)), *library);
  }
  std::string log;
  const std::string binary = compiled(translated, log);
  if (binary.empty()) return *error = autorelease(new NSError(log)), nullptr;
  library->code = load(binary);
  return ++library->retains, library.get();
}

[[gnu::constructor]] void add_compiler() {
  on("new", [](Class& self) -> Id {
    require(self.name == "MTLCompileOptions", "only the compiler's options are made with new");
    return new MTLCompileOptions;
  });
  on("respondsToSelector:", [](MTLCompileOptions& /*self*/, const void* selector) {
    return !option("m1") || !static_cast<const Selector*>(selector)->name.starts_with("setMath");
  });
  on("setLanguageVersion:", [](MTLCompileOptions& self, uint64_t version) { self.language = version; });
  on("setFastMathEnabled:", [](MTLCompileOptions& self, bool fast) { self.is_safe = self.is_precise = !fast; });
  on("setMathMode:", [](MTLCompileOptions& self, int64_t mode) {
    require(!option("m1"), "macOS 14 has no setMathMode:");
    self.is_safe = mode == kMTLMathModeSafe;
  });
  on("setMathFloatingPointFunctions:", [](MTLCompileOptions& self, int64_t functions) {
    require(!option("m1"), "macOS 14 has no setMathFloatingPointFunctions:");
    self.is_precise = functions == kMTLMathFloatingPointFunctionsPrecise;
  });
  on("newLibraryWithSource:options:error:", [](MTLDevice& /*self*/, Id source, Id options, Id* error) {
    return new_library(as<NSString>(source).text, as<MTLCompileOptions>(options), error);
  });
  on("newFunctionWithName:", [](MTLLibrary& self, Id name) -> Id {
    const auto found = self.entries.find(as<NSString>(name).text);
    if (found == self.entries.end()) return nullptr;
    auto* function = new MTLFunction;
    function->enter = dlsym(self.code, ("enter_" + found->first).c_str());
    function->entry = found->second;
    return function;
  });
  on("newComputePipelineStateWithFunction:error:", [](MTLDevice& /*self*/, Id of, Id* /*error*/) -> Id {
    const MTLFunction& function = as<MTLFunction>(of);
    require(function.entry.most_threads <= 1024, "a group has 1,024 threads at most");
    auto* pipeline = new MTLComputePipelineState;
    pipeline->kernel = {.enter = reinterpret_cast<decltype(HostKernel::enter)>(function.enter),
                        .threads = function.entry.most_threads,
                        .shared_bytes = function.entry.shared_bytes};
    pipeline->needs = function.entry.needs;
    return pipeline;
  });
  on("maxTotalThreadsPerThreadgroup", [](MTLComputePipelineState& self) -> uint64_t { return self.kernel.threads; });
  on("threadExecutionWidth", [](MTLComputePipelineState& /*self*/) -> uint64_t { return 32; });
}

}  // namespace
}  // namespace harness
