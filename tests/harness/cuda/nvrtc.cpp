// NVRTC's stand-in. The machine code that it gives is a length, and a shared library for the host.
#include <dlfcn.h>

#include <fstream>
#include <regex>
#include <utility>
#include <vector>

#include "base/error.h"
#include "harness.h"
#include "store_faults.h"

namespace harness {
namespace {

using sinter::text;

struct Program {
  std::string source, log, binary;
};

template <class... Arguments>
int real(const char* name, Arguments... arguments) {
  static void* const kLibrary = dlopen("libnvrtc.so.13", RTLD_NOW);
  require(kLibrary != nullptr, "the real NVRTC must be on the library path");
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(kLibrary, name))(arguments...);
}

std::string fetch(void* program, const std::string& what) {
  size_t size = 0;
  real(text("nvrtcGet", what, "Size").c_str(), program, &size);
  std::string bytes(size, '\0');
  real(text("nvrtcGet", what).c_str(), program, bytes.data());
  return bytes;
}

std::string first_match(const std::string& in, const char* pattern) {
  std::smatch match;
  return std::regex_search(in, match, std::regex(pattern)) ? match[1].str() : "?";
}

bool compile_for_gpu(Program& program, std::vector<const char*> options, const std::string& architecture) {
  const std::string flag = "--gpu-architecture=" + architecture;
  options.front() = flag.c_str();
  // Its cache would go through the driver.
  options.insert(options.end(), {"--ptxas-options=-v", "--no-cache"});
  void* handle = nullptr;
  real("nvrtcCreateProgram", &handle, program.source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const bool succeeded = real("nvrtcCompileProgram", handle, static_cast<int>(options.size()), options.data()) == 0;
  program.log = fetch(handle, "ProgramLog");
  if (const auto file = option("log"); file && succeeded) {
    const std::string name = first_match(program.source.substr(program.source.find("__launch_bounds__")), "// (\\w+)");
    const bool is_narrow = program.source.find("F16 1\n") != std::string::npos;
    std::ofstream(*file, std::ios::app) << text(architecture, ' ', name, is_narrow ? "16 " : " ",
                                                first_match(program.log, "(\\d+) registers"), ' ',
                                                first_match(program.log, "(\\d+) bytes spill stores"), ' ',
                                                fetch(handle, "PTX").find("mma.sync") != std::string::npos, '\n');
  }
  real("nvrtcDestroyProgram", &handle);
  return succeeded;
}

bool compile_for_host(Program& program) {
  const std::string source = "#include \"group.h\"\n#include \"cuda/cuda_on_host.h\"\n" + program.source + R"(
uint4 shared_memory[SHARED_BYTES / 8 + 1];
static void enter(Group* own, const void* arguments) { group = own; sinter_kernel(*(const Arguments*)arguments); }
struct HostKernel { decltype(enter)* entry; unsigned threads, argument_bytes, shared_bytes; void* shared; };
__attribute__((visibility("default"))) HostKernel harness_kernel{enter, THREADS, sizeof(Arguments), SHARED_BYTES, shared_memory};
)";
  program.binary = harness::compile_for_host({HARNESS_COMPILER, "-Og"}, source, program.log);
  return !program.binary.empty();
}

int give(const std::string& bytes, char* destination) {
  bytes.copy(destination, bytes.size());
  return 0;
}

}  // namespace

// No real version is like these, so the kernel cache keeps the two kinds of machine code apart.
HARNESS_API nvrtcVersion(int* major, int* minor) {
  *major = 0;
  *minor = option("compile_only") ? 0 : 1;
  return 0;
}

HARNESS_API nvrtcCreateProgram(Program** program, const char* source, const char* /*name*/, int headers,
                               const char* const* /*texts*/, const char* const* /*names*/) {
  require(headers == 0, "a kernel needs no headers");
  *program = new Program{inject_store_faults(source)};
  return 0;
}

HARNESS_API nvrtcDestroyProgram(Program** program) {
  delete std::exchange(*program, nullptr);
  return 0;
}

HARNESS_API nvrtcCompileProgram(Program* program, int count, const char* const* options) {
  constexpr int kCompilationError = 6;
  require(count > 0 && std::string(options[0]) == "--gpu-architecture=sm_90", "a kernel is built for its device");
  for (const char* architecture : {"sm_80", "sm_90"}) {
    if (!compile_for_gpu(*program, {options, options + count}, architecture)) return kCompilationError;
  }
  if (!option("compile_only") && !compile_for_host(*program)) return kCompilationError;
  const uint64_t length = program->binary.size();
  program->binary.insert(0, reinterpret_cast<const char*>(&length), sizeof length);
  return 0;
}

HARNESS_API nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size(), 0; }
HARNESS_API nvrtcGetProgramLog(Program* program, char* log) { return give(program->log, log); }
HARNESS_API nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->binary.size(), 0; }
HARNESS_API nvrtcGetCUBIN(Program* program, char* binary) { return give(program->binary, binary); }

}  // namespace harness
