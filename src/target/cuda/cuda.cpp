#include "target/cuda/cuda.h"

#include <algorithm>
#include <optional>

#include "target/cuda/blas.h"
#include "target/cuda/compiler.h"
#include "target/cuda/driver.h"

namespace sinter::target::cuda {
namespace {

using gpu::Dispatch;

// More than this would leave room for only one instance on a multiprocessor.
constexpr int kMostUsefulSharedBytes = 96 << 10;
// A shorter run of kernels is launched faster without a graph.
constexpr size_t kLeastGraphed = 4;

struct Function final : Kernel {
  std::shared_ptr<void> module;
  Handle handle = nullptr;
  unsigned threads = 0, shared_bytes = 0;
};

// Kernels between two of the library's calls, whose addresses a graph would freeze.
struct Run {
  std::span<Dispatch> dispatches;
  std::shared_ptr<void> graph;
};

struct Commands final : Recording {
  std::vector<Dispatch> dispatches;
  std::vector<Run> runs;
  bool has_run = false;
};

int first_device() {
  int device = 0;
  constexpr int kNoDevice = 100;
  const int result = driver().cuInit(0);
  if (result == kNoDevice) throw Absent("the cuda target found no GPU");
  check(result);
  check(driver().cuDeviceGet(&device, 0));
  return device;
}

class Cuda final : public gpu::Device {
 public:
  Cuda() : device_(first_device()), compiler_(10 * attribute(kMajor) + attribute(kMinor)) {
    check(api_.cuDevicePrimaryCtxRetain(&context_, device_));
    check(api().cuStreamCreate(&stream_, kNonBlockingStream));
    for (Handle& mark : marks_) check(api_.cuEventCreate(&mark, kUntimedEvent));
    for (Handle& clock : clocks_) check(api_.cuEventCreate(&clock, 0));

    std::array<char, 256> name{};
    int version = 0;
    check(api_.cuDeviceGetName(name.data(), name.size() - 1, device_));
    check(api_.cuDriverGetVersion(&version));
    facts_ = {"cuda", text(name.data(), ", CUDA ", version / 1000, '.', version % 1000 / 10), compiler_.identity()};
    check(api_.cuDeviceTotalMem_v2(&facts_.memory, device_));
    kernel::Capabilities& can = facts_.capabilities;
    can = {.cores = attribute(kMultiprocessors),
           .subgroup = 32,
           .shared_bytes = std::min(attribute(kMostSharedBytes), kMostUsefulSharedBytes)};
    if (attribute(kMajor) >= 8) can.fragments = {{{}, {16, 16, 8}, {16, 16, 16}, {16, 16, 16}}};
    if (Blas::is_present()) can.least_library_product = int64_t{1} << 30;
  }

  ~Cuda() override {
    settle();
    blas_.reset();
    for (Handle mark : marks_) api_.cuEventDestroy_v2(mark);
    for (Handle clock : clocks_) api_.cuEventDestroy_v2(clock);
    for (void* host : mapped_) api_.cuMemFreeHost(host);
    api_.cuStreamDestroy_v2(stream_);
  }

  Address allocate(size_t bytes) override {
    Address address = 0;
    const int result = api().cuMemAlloc_v2(&address, bytes);
    if (result == kOutOfMemory) return 0;
    check(result);
    return address;
  }
  void free(Address address) noexcept override {
    settle();
    api_.cuMemFree_v2(address);
  }
  Mapped allocate_mapped(size_t bytes) override {
    void* host = nullptr;
    check(api().cuMemHostAlloc(&host, bytes, 0));
    mapped_.push_back(host);
    return {static_cast<std::byte*>(host), reinterpret_cast<Address>(host)};
  }
  std::byte* on_host(Address /*address*/) override { return nullptr; }
  void copy(Address destination, Address source, size_t bytes) override {
    check(api().cuMemcpyAsync(destination, source, bytes, stream_));
  }

  void set_mark(int mark) override { check(api().cuEventRecord(marks_.at(mark), stream_)); }
  void wait_for_mark(int mark) override { check(api().cuEventSynchronize(marks_.at(mark))); }
  void wait() override { check(api().cuStreamSynchronize(stream_)); }
  bool is_idle() override { return api().cuStreamQuery(stream_) == 0; }

  std::string print(const kernel::gpu::Lowered& lowered) const override { return cuda::print(lowered); }

  void build(std::span<gpu::Build> builds) override {
    for (auto& [lowered, source, binary, kernel] : builds) {
      if (binary.empty()) binary = compiler_.compile(source);
      kernel = load(lowered, binary);
    }
  }

  std::unique_ptr<Recording> record(std::vector<Dispatch> dispatches) override {
    auto commands = std::make_unique<Commands>();
    commands->dispatches = std::move(dispatches);
    for (auto at = commands->dispatches.begin(), end = commands->dispatches.end(); at != end;) {
      const auto next =
          at->product ? at + 1 : std::find_if(at, end, [](const Dispatch& d) { return d.product != nullptr; });
      commands->runs.push_back({{at, next}, nullptr});
      at = next;
    }
    return commands;
  }

  // Only what runs a second time is worth a graph.
  void run(Recording& recording) override {
    auto& commands = static_cast<Commands&>(recording);
    api();
    for (Run& run : commands.runs) {
      if (commands.has_run && !run.graph && run.dispatches.size() >= kLeastGraphed)
        run.graph = graph_of(run.dispatches);
      if (run.graph) {
        check(api_.cuGraphLaunch(run.graph.get(), stream_));
        continue;
      }
      for (Dispatch& dispatch : run.dispatches) launch(dispatch);
    }
    commands.has_run = true;
  }

  double time(Recording& recording) override {
    check(api().cuEventRecord(clocks_[0], stream_));
    run(recording);
    check(api_.cuEventRecord(clocks_[1], stream_));
    wait();
    float milliseconds = 0;
    check(api_.cuEventElapsedTime(&milliseconds, clocks_[0], clocks_[1]));
    return milliseconds / 1e3;
  }

 private:
  // Any thread may call, and each has a current context of its own.
  const Driver& api() const {
    check(api_.cuCtxSetCurrent(context_));
    return api_;
  }
  void settle() const noexcept {
    api_.cuCtxSetCurrent(context_);
    api_.cuStreamSynchronize(stream_);
  }
  int attribute(int which) const {
    int value = 0;
    check(api_.cuDeviceGetAttribute(&value, which, device_));
    return value;
  }

  std::shared_ptr<Kernel> load(const kernel::gpu::Lowered& lowered, const std::string& binary) {
    Handle module = nullptr;
    check(api().cuModuleLoadData(&module, binary.data()));
    auto function = std::make_shared<Function>();
    function->module.reset(module, [this](Handle unused) {
      settle();
      api_.cuModuleUnload(unused);
    });
    function->threads = lowered.threads;
    function->shared_bytes = lowered.shared_bytes;
    check(api_.cuModuleGetFunction(&function->handle, module, kEntryPoint));
    check(api_.cuFuncSetAttribute(function->handle, kDynamicSharedBytes, lowered.shared_bytes));
    return function;
  }

  void launch(Dispatch& dispatch) {
    if (dispatch.product && !blas_) blas_.emplace(stream_);
    if (dispatch.product && blas_->multiply(*dispatch.product, dispatch.buffers)) return;
    const auto& function = static_cast<const Function&>(*dispatch.kernel);
    void* arguments = &dispatch.arguments;
    check(api_.cuLaunchKernel(function.handle, dispatch.instances(), 1, 1, function.threads, 1, 1,
                              function.shared_bytes, stream_, &arguments, nullptr));
  }

  std::shared_ptr<void> graph_of(std::span<Dispatch> dispatches) {
    Handle graph = nullptr;
    check(api_.cuGraphCreate(&graph, 0));
    const std::shared_ptr<void> owner(graph, api_.cuGraphDestroy);
    std::vector<Handle> before;
    std::vector<Handle> beside;
    for (Dispatch& dispatch : dispatches) {
      if (dispatch.waits) before = std::exchange(beside, {});
      const auto& function = static_cast<const Function&>(*dispatch.kernel);
      void* arguments = &dispatch.arguments;
      const KernelNode node{
          function.handle, {dispatch.instances(), 1, 1}, {function.threads, 1, 1}, function.shared_bytes, &arguments};
      check(api_.cuGraphAddKernelNode_v2(&beside.emplace_back(), graph, before.data(), before.size(), &node));
    }
    Handle executable = nullptr;
    check(api_.cuGraphInstantiateWithFlags(&executable, graph, 0));
    return {executable, api_.cuGraphExecDestroy};
  }

  const Driver& api_ = driver();
  int device_;
  Compiler compiler_;
  Handle context_ = nullptr;
  Handle stream_ = nullptr;
  std::array<Handle, kMarks> marks_{};
  std::array<Handle, 2> clocks_{};
  std::vector<void*> mapped_;
  std::optional<Blas> blas_;
};

}  // namespace

std::unique_ptr<gpu::Device> open() { return std::make_unique<Cuda>(); }

}  // namespace sinter::target::cuda
