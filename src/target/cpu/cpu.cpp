#include "target/cpu/cpu.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <optional>

#include "base/dims.h"
#include "base/error.h"
#include "base/settings.h"
#include "base/system.h"
#include "target/cpu/blocks.h"
#include "target/cpu/compiler.h"
#include "target/cpu/printer.h"
#include "target/cpu/workers.h"

namespace sinter::target::cpu {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
// For the packed operands of dot.c.
constexpr size_t kWorkspaceBytes = size_t{512} << 10;

// It is never written, so it takes no memory.
alignas(64) std::array<double, kLongestRun> zeros;

// As in prelude.h.
struct Context {
  void* dot_f32;
  void* dot_f64;
  Blas blas;
  void* workspace;
  void* variables;
  const void* zeros;
};
int64_t pitch(int64_t length) {
  const int64_t padded = round_up(length + 15, 16);
  return padded % 256 == 0 ? padded + 16 : padded;
}

struct CpuKernel final : Kernel {
  Function function;
  std::vector<kernel::Variable> variables;

  size_t variable_bytes(const int64_t* parameters) const {
    int64_t bytes = 2 * kAlignment;  // the last vector of a row is read whole
    for (const kernel::Variable& variable : variables) {
      const int64_t rows = variable.axes.size() == 2 ? parameters[block_parameter(variable.axes.front())] : 1;
      bytes += rows * pitch(parameters[block_parameter(variable.axes.back())]) * lane_bytes(variable.dtype);
    }
    return bytes;
  }

  void run(const int64_t* parameters, const Address* buffers, int64_t instance, const Context& context) const {
    using Signature = void(const int64_t*, const Address*, int64_t, const Context*);
    reinterpret_cast<Signature*>(function.address)(parameters, buffers, instance, &context);
  }
};

// What a submission needs besides its launches.
struct Schedule final : Recording {
  explicit Schedule(const Submission& submission) {
    for (const Launch& launch : submission.launches) {
      const auto& kernel = static_cast<const CpuKernel&>(*launch.kernel);
      for (size_t item = 0; item < launch.ends.size(); ++item) {
        const int64_t* parameters = &submission.parameters[launch.first_parameter + item * launch.parameters_each];
        scratch_bytes = std::max(scratch_bytes, kWorkspaceBytes + kernel.variable_bytes(parameters));
      }
      phases.push_back(launch.cost < kLeastParallelCost ? 1 : launch.ends.back());
      is_parallel = is_parallel || phases.back() > 1;
    }
  }
  static const Schedule& of(const Submission& submission) {
    if (!*submission.recording) *submission.recording = std::make_unique<Schedule>(submission);
    return static_cast<const Schedule&>(**submission.recording);
  }

  std::vector<int64_t> phases;  // 1 for a launch that one thread runs whole
  size_t scratch_bytes = kWorkspaceBytes;
  bool is_parallel = false;
};

void run(const Submission& submission, const Launch& launch, int64_t begin, int64_t end, const Context& context) {
  const auto& kernel = static_cast<const CpuKernel&>(*launch.kernel);
  const std::vector<int64_t>& ends = launch.ends;
  for (int64_t instance = begin; instance < end; ++instance) {
    const auto item = std::ranges::upper_bound(ends, instance) - ends.begin();
    kernel.run(&submission.parameters[launch.first_parameter + item * launch.parameters_each],
               &submission.buffers[launch.first_buffer + item * launch.buffers_each],
               item == 0 ? instance : instance - ends[item - 1], context);
  }
}

void* pointer(Address address) { return reinterpret_cast<void*>(address); }  // NOLINT(performance-no-int-to-ptr)

class Cpu final : public Target {
 public:
  Cpu(InstructionSet instructions, Blas blas) : instructions_(std::move(instructions)), blas_(blas) {
    capabilities_.reads_tables = blas.sgemm == nullptr;  // a BLAS needs its operands copied out
  }
  ~Cpu() override {
    for (const Scratch& scratch : scratches_) free(scratch.address, scratch.bytes);
  }

  const char* name() const override { return "cpu"; }
  size_t total_memory() const override { return host_memory(); }
  std::string description() const override {
    return text("the processor, with ", instructions_.name, blas_.sgemm != nullptr ? " and a BLAS" : "");
  }
  AxisSizes tile(kernel::Spec& spec, const AxisSizes& extents, int64_t cost, int threads) const override {
    return choose_blocks(spec, extents, cost, threads, instructions_.lanes, blas_.sgemm != nullptr);
  }

  Address allocate(size_t bytes) override {
    // Mapped with room to spare, and then trimmed so that it starts on a huge page.
    bytes = round_up(static_cast<int64_t>(bytes), getpagesize());
    void* mapped = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return 0;
    const auto start = reinterpret_cast<Address>(mapped);
    const Address aligned = round_up(static_cast<int64_t>(start), kHugePage);
    if (aligned > start) munmap(mapped, aligned - start);
    munmap(pointer(aligned + bytes), start + kHugePage - aligned);
#ifdef MADV_HUGEPAGE
    madvise(pointer(aligned), bytes, MADV_HUGEPAGE);
#endif
    return aligned;
  }
  void free(Address address, size_t bytes) override { munmap(pointer(address), bytes); }
  void copy_in(Address destination, const void* source, size_t bytes) override {
    std::memcpy(pointer(destination), source, bytes);
  }
  void copy_out(void* destination, Address source, size_t bytes) override {
    std::memcpy(destination, pointer(source), bytes);
  }
  std::byte* on_host(Address address) override { return static_cast<std::byte*>(pointer(address)); }

  Kernels compile(Specs specs, int threads, int64_t& compiled) override {
    if (!compiler_) compiler_.emplace(instructions_);
    std::vector<kernel::Program> programs;
    std::vector<Source> sources;
    std::vector<DType> products;
    for (const kernel::Spec* spec : specs) {
      const kernel::Program& program = programs.emplace_back(kernel::build(*spec));
      sources.push_back(print(program, instructions_.lanes));
      if (settings().debug(Debug::Source)) std::cerr << sources.back().text;
      const auto type = product_type(program);
      if (type && dot(*type).address == nullptr && std::ranges::count(products, *type) == 0) products.push_back(*type);
    }
    for (const DType type : products) sources.push_back(dot_source(type, instructions_.lanes));

    std::vector<Function> functions = compiler_->build(sources, threads);
    for (size_t i = 0; i < products.size(); ++i) dot(products[i]) = functions[programs.size() + i];
    Kernels kernels;
    for (size_t i = 0; i < programs.size(); ++i) {
      compiled += functions[i].was_cached ? 0 : 1;
      auto kernel = std::make_shared<CpuKernel>();
      kernel->function = std::move(functions[i]);
      kernel->grid = programs[i].grid;
      kernel->is_on_cpu = true;
      kernel->variables = programs[i].variables;
      kernels.push_back(std::move(kernel));
    }
    return kernels;
  }

  void submit(const Submission& submission) override {
    const Schedule& schedule = Schedule::of(submission);
    if (schedule.is_parallel && !is_started_ && start(submission)) {
      return finish(submission.launches.size());
    }
    equip(0, schedule.scratch_bytes);
    for (const Launch& launch : submission.launches)
      run(submission, launch, 0, launch.ends.back(), scratches_[0].context);
  }
  bool start(const Submission& submission) override {
    if (submission.threads == 1) return false;
    // A forked child has none of its parent's threads, so it must not join them.
    if (workers_ && owner_ != getpid()) std::ignore = workers_.release();
    if (!workers_ || workers_->threads() != submission.threads) {
      workers_ = std::make_unique<Workers>(submission.threads, std::bind_front(&Cpu::run_started, this));
      owner_ = getpid();
    }
    const Schedule& schedule = Schedule::of(submission);
    for (int thread = 0; thread < submission.threads; ++thread) equip(thread, schedule.scratch_bytes);
    started_ = submission;
    is_started_ = true;
    workers_->start(phases_ = schedule.phases);
    return true;
  }
  void finish(size_t launches) override {
    if (!is_started_) return;
    workers_->finish(launches);
    if (launches == phases_.size()) is_started_ = false;
  }
  double time(const Submission& submission) override {
    const auto start = std::chrono::steady_clock::now();
    submit(submission);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  void wait() override {}

 private:
  // One thread's memory.
  struct Scratch {
    Address address = 0;
    size_t bytes = 0;
    Context context;
  };

  Function& dot(DType type) { return type == DType::F32 ? dot_f32_ : dot_f64_; }

  void equip(size_t thread, size_t bytes) {
    if (thread == scratches_.size() || bytes > scratches_[thread].bytes) {
      bytes = round_up(static_cast<int64_t>(bytes), kHugePage);
      const Address grown = allocate(bytes);
      if (grown == 0) throw Error(Error::Kind::OutOfMemory, text("out of memory. Kernels need ", bytes, " bytes."));
      thread == scratches_.size() ? void(scratches_.emplace_back())
                                  : free(scratches_[thread].address, scratches_[thread].bytes);
      scratches_[thread] = {grown, bytes};
    }
    auto& [address, held, context] = scratches_[thread];
    context = {dot_f32_.address, dot_f64_.address, blas_, pointer(address), pointer(address + kWorkspaceBytes),
               zeros.data()};
  }

  void run_started(int thread, size_t phase, int64_t instance) const {
    const Launch& launch = started_.launches[phase];
    run(started_, launch, instance, phases_[phase] == 1 ? launch.ends.back() : instance + 1,
        scratches_[thread].context);
  }

  InstructionSet instructions_;
  Blas blas_;
  std::optional<Compiler> compiler_;
  Function dot_f32_, dot_f64_;
  std::vector<Scratch> scratches_;
  Submission started_;
  bool is_started_ = false;  // and not yet known to be done
  std::span<const int64_t> phases_;
  std::unique_ptr<Workers> workers_;
  pid_t owner_ = 0;
};

}  // namespace

std::unique_ptr<Target> open(const InstructionSet& instructions, Blas blas) {
  return std::make_unique<Cpu>(instructions, blas);
}

}  // namespace sinter::target::cpu
