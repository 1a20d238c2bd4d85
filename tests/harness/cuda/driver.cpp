// The driver's stand-in: one device like an H100, with one stream.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "stream.h"
#include "target/cuda/driver.h"

namespace harness {
namespace {

using sinter::target::cuda::Handle;
using sinter::target::cuda::KernelNode;

constexpr int kOutOfMemory = 2;
constexpr int kNotReady = 600;
constexpr int kLaunchFailed = 719;
constexpr size_t kPage = 4096;
constexpr unsigned kDefaultSharedBytes = 48 << 10;
constexpr int kMostSharedBytes = 227 << 10;

struct Module {
  const HostKernel* kernel = nullptr;  // null if kernels are not run
  unsigned allowed_shared_bytes = kDefaultSharedBytes;
};
struct Node {
  std::function<void()> work;
  std::vector<const Node*> after;
};
using Graph = std::deque<Node>;
struct Allocation {
  size_t bytes;
  bool is_host;
};

// Never destroyed, as the real driver's state is not.
struct State {
  std::map<uint64_t, Allocation> allocations;
  std::deque<std::function<void()>> stream;
  uint64_t done = 0;
  int64_t launches_left = std::stoll(option("lose_after").value_or("-1"));
  size_t room = std::stoull(option("memory").value_or("8000000000"));
};
State& state() {
  static State& only = *new State;
  return only;
}
thread_local Handle current_context = nullptr;

// The result of a call that needs the context.
int status() {
  require(current_context == &state(), "the calling thread needs a current context");
  return state().launches_left == 0 ? kLaunchFailed : 0;
}

int run_until(uint64_t position) {
  for (State& s = state(); s.done < position && !s.stream.empty(); ++s.done, s.stream.pop_front()) {
    if (s.launches_left != 0) s.stream.front()();
  }
  return status();
}

// The memory ends at a page that cannot be touched.
int allocate(uint64_t* address, size_t bytes, bool is_host) {
  if (status() != 0) return status();
  if (!is_host && bytes > state().room) return kOutOfMemory;
  require(bytes % 256 == 0, "memory comes in aligned pieces");
  const size_t gap = -bytes % kPage;
  auto* start = static_cast<char*>(mmap(nullptr, gap + bytes + kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  require(start != MAP_FAILED && mprotect(start, gap + bytes, PROT_READ | PROT_WRITE) == 0, "the host needs memory");
  start += gap;
  state().room -= is_host ? 0 : bytes;
  state().allocations[*address = reinterpret_cast<uint64_t>(start)] = {bytes, is_host};
  return 0;
}

void* pointer(uint64_t address) { return reinterpret_cast<void*>(address); }  // NOLINT(performance-no-int-to-ptr)

int release(uint64_t address, bool is_host) {
  const auto found = state().allocations.find(address);
  require(found != state().allocations.end() && found->second.is_host == is_host, "only an allocation can be freed");
  require(state().stream.empty(), "memory must not be freed while work is pending");
  munmap(pointer(address - address % kPage), address % kPage + found->second.bytes + kPage);
  state().room += is_host ? 0 : found->second.bytes;
  state().allocations.erase(found);
  return status();
}

std::function<void()> work_of(const KernelNode& node) {
  const auto* module = static_cast<const Module*>(node.function);
  require(node.grid[0] > 0 && node.grid[0] <= INT32_MAX && node.grid[1] * node.grid[2] == 1, "a grid is one row");
  require(node.block[0] % 32 == 0 && node.block[0] <= 1024 && node.block[1] * node.block[2] == 1,
          "a block is whole warps");
  require(node.shared_bytes <= module->allowed_shared_bytes, "more shared memory must be asked for first");
  const HostKernel* kernel = module->kernel;
  if (kernel == nullptr) return [] {};
  require(node.block[0] == kernel->threads && node.shared_bytes == kernel->shared_bytes,
          "a launch must fit its kernel");
  const auto* arguments = static_cast<const char*>(node.arguments[0]);
  return [kernel, instances = node.grid[0], copy = std::vector(arguments, arguments + kernel->argument_bytes)] {
    state().launches_left -= state().launches_left > 0 ? 1 : 0;
    run_instances(*kernel, instances, copy.data());
  };
}

}  // namespace

void enqueue(std::function<void()> work) { state().stream.push_back(std::move(work)); }

void require_device_memory(uint64_t address, size_t bytes) {
  const auto after = state().allocations.upper_bound(address);
  require(after != state().allocations.begin() &&
              address + bytes <= std::prev(after)->first + std::prev(after)->second.bytes,
          "the device reaches only its own memory and pinned memory");
}

// ---- The device

HARNESS_API cuInit(unsigned /*flags*/) { return 0; }
HARNESS_API cuDriverGetVersion(int* version) { return *version = 13000, 0; }
HARNESS_API cuGetErrorString(int error, const char** reason) {
  *reason = error == kLaunchFailed ? "unspecified launch failure" : "another error";
  return 0;
}
HARNESS_API cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
HARNESS_API cuDeviceGetName(char* name, int size, int /*device*/) {
  // A spoilt device is another device to the self-check.
  std::snprintf(name, size, "host harness%s%s", option("spoil_matrices") ? " M" : "",
                option("spoil_shuffles") ? " S" : "");
  return 0;
}
HARNESS_API cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  *value = std::map<int, int>{{16, 132}, {75, 9}, {76, 0}, {97, kMostSharedBytes}}.at(attribute);
  return 0;
}
HARNESS_API cuDeviceTotalMem_v2(size_t* bytes, int /*device*/) { return *bytes = size_t{80} << 30, 0; }
HARNESS_API cuDevicePrimaryCtxRetain(Handle* context, int /*device*/) { return *context = &state(), 0; }
HARNESS_API cuCtxSetCurrent(Handle context) { return current_context = context, 0; }

// ---- Memory

HARNESS_API cuMemAlloc_v2(uint64_t* address, size_t bytes) { return allocate(address, bytes, false); }
HARNESS_API cuMemFree_v2(uint64_t address) { return release(address, false); }
HARNESS_API cuMemHostAlloc(uint64_t* address, size_t bytes, unsigned /*flags*/) {
  return allocate(address, bytes, true);
}
HARNESS_API cuMemFreeHost(uint64_t address) { return release(address, true); }
HARNESS_API cuMemcpyAsync(uint64_t destination, uint64_t source, size_t bytes, Handle /*stream*/) {
  require_device_memory(destination, bytes);
  require_device_memory(source, bytes);
  static const bool kRuns = !option("compile_only");
  enqueue([=] {
    kRuns ? std::memcpy(pointer(destination), pointer(source), bytes) : std::memset(pointer(destination), 0, bytes);
  });
  return status();
}

// ---- The stream. An event is a position in it.

HARNESS_API cuStreamCreate(Handle* stream, unsigned /*flags*/) { return *stream = &state().stream, status(); }
HARNESS_API cuStreamDestroy_v2(Handle /*stream*/) { return status(); }
HARNESS_API cuStreamSynchronize(Handle /*stream*/) { return run_until(UINT64_MAX); }
HARNESS_API cuStreamQuery(Handle /*stream*/) { return state().stream.empty() ? status() : kNotReady; }
HARNESS_API cuEventCreate(uint64_t** event, unsigned /*flags*/) { return *event = new uint64_t(0), status(); }
HARNESS_API cuEventDestroy_v2(const uint64_t* event) { return delete event, status(); }
HARNESS_API cuEventRecord(uint64_t* event, Handle /*stream*/) {
  return *event = state().done + state().stream.size(), status();
}
HARNESS_API cuEventSynchronize(const uint64_t* event) { return run_until(*event); }
HARNESS_API cuEventElapsedTime(float* milliseconds, const uint64_t* start, const uint64_t* end) {
  *milliseconds = static_cast<float>(*end - *start);
  return *end > state().done ? kNotReady : status();
}

// ---- Kernels

HARNESS_API cuModuleLoadData(Module** module, const char* image) {
  uint64_t length = 0;
  std::memcpy(&length, image, sizeof length);
  *module = new Module;
  if (length == 0) return status();
  (*module)->kernel = static_cast<const HostKernel*>(dlsym(load({image + sizeof length, length}), "harness_kernel"));
  return status();
}
HARNESS_API cuModuleUnload(const Module* module) {
  require(state().stream.empty(), "a module must not be unloaded while work is pending");
  delete module;
  return status();
}
HARNESS_API cuModuleGetFunction(Module** function, Module* module, const char* name) {
  require(std::string(name) == "sinter_kernel", "a module has one function");
  *function = module;
  return status();
}
HARNESS_API cuFuncSetAttribute(Module* function, int attribute, int value) {
  require(attribute == 8 && value <= kMostSharedBytes, "shared memory is limited");
  function->allowed_shared_bytes = value;
  return status();
}
HARNESS_API cuLaunchKernel(Handle function, unsigned x, unsigned y, unsigned z, unsigned threads_x, unsigned threads_y,
                           unsigned threads_z, unsigned shared_bytes, Handle /*stream*/, void** arguments,
                           void** extra) {
  enqueue(work_of({function, {x, y, z}, {threads_x, threads_y, threads_z}, shared_bytes, arguments, extra}));
  return status();
}

// ---- Graphs

HARNESS_API cuGraphCreate(Graph** graph, unsigned /*flags*/) { return *graph = new Graph, status(); }
HARNESS_API cuGraphDestroy(const Graph* graph) { return delete graph, 0; }
HARNESS_API cuGraphAddKernelNode_v2(Node** node, Graph* graph, const Node* const* after, size_t count,
                                    const KernelNode* launch) {
  *node = &graph->emplace_back(Node{work_of(*launch), {after, after + count}});
  return status();
}
// The latest node that can run does, so that a missing dependency shows.
HARNESS_API cuGraphInstantiateWithFlags(std::vector<std::function<void()>>** executable, const Graph* graph,
                                        uint64_t /*flags*/) {
  *executable = new std::vector<std::function<void()>>;
  std::vector<const Node*> waiting;
  for (const Node& node : *graph) waiting.insert(waiting.begin(), &node);
  while (!waiting.empty()) {
    const auto next = std::ranges::find_if(waiting, [&](const Node* node) {
      return std::ranges::find_first_of(node->after, waiting) == node->after.end();
    });
    (*executable)->push_back((*next)->work);
    waiting.erase(next);
  }
  return status();
}
HARNESS_API cuGraphExecDestroy(const std::vector<std::function<void()>>* executable) { return delete executable, 0; }
HARNESS_API cuGraphLaunch(const std::vector<std::function<void()>>* executable, Handle /*stream*/) {
  std::ranges::for_each(*executable, enqueue);
  return status();
}

}  // namespace harness
