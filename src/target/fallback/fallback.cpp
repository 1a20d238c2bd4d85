#include "target/fallback/fallback.h"

#include <algorithm>
#include <iostream>

#include "target/cpu/cpu.h"
#include "target/fallback/cpu_launch.h"
#include "target/fallback/shared_memory_cpu.h"
#include "target/parallel_for.h"
#include "target/validation/validator.h"

namespace sinter::target::fallback {
namespace {

bool is_on_cpu(const Launch& launch) { return launch.kernel->is_on_cpu; }

// For a submission with launches on the CPU: the GPU's recording of each run of other launches, at its first index.
struct SplitRecording final : Recording {
  explicit SplitRecording(size_t launch_count) : recordings(launch_count) {}
  std::vector<std::unique_ptr<Recording>> recordings;
};

class GpuWithFallback final : public ForwardingTarget {
 public:
  explicit GpuWithFallback(std::unique_ptr<Target> gpu) : ForwardingTarget(*gpu), owned_gpu_(std::move(gpu)) {
    capabilities_ = gpu_.capabilities();
    capabilities_.float64 = capabilities_.float64 || capabilities_.unified_memory;
  }

  const char* name() const override { return gpu_.name(); }
  std::string description() const override { return gpu_.description(); }
  Target* processor() override { return capabilities_.unified_memory ? &shared_memory_cpu_ : nullptr; }

  AxisSizes tile(kernel::Spec& spec, const AxisSizes& extents, int64_t cost, int threads) const override {
    if (needs_missing_float64(spec) && !std::exchange(has_reported_float64_, true)) {
      std::cerr << text("sinter: ", description(), " has no float64, so such work runs on the cpu target.\n");
    }
    return gpu_.tile(spec, extents, cost, threads);
  }

  Kernels compile(Specs specs, int threads, int64_t& compiled) override {
    std::vector<Candidate> candidates;
    for (const kernel::Spec* spec : specs) candidates.push_back({spec});
    std::vector<Candidate*> supported;
    for (Candidate& candidate : candidates) {
      if (!needs_missing_float64(*candidate.spec)) supported.push_back(&candidate);
    }
    compile_for_gpu(supported, threads, compiled);
    parallel_for(supported.size(), [&](size_t i) { validate_candidate(*supported[i]); });

    Kernels kernels;
    std::vector<FallbackKernel*> fallbacks;
    std::vector<const kernel::Spec*> cpu_specs;
    for (auto& [spec, kernel, failure] : candidates) {
      if (!failure.empty()) report_failure(*spec, failure);
      if (!kernel || !failure.empty()) {
        auto fallback = std::make_shared<FallbackKernel>(*spec);
        cpu_specs.push_back(&fallbacks.emplace_back(fallback.get())->spec);
        kernel = std::move(fallback);
      }
      kernels.push_back(kernel);
    }
    if (fallbacks.empty()) return kernels;
    const Kernels cpu_kernels = cpu_->compile(cpu_specs, threads, compiled);
    for (size_t i = 0; i < fallbacks.size(); ++i) {
      fallbacks[i]->cpu_kernel = cpu_kernels[i];
      fallbacks[i]->grid = cpu_kernels[i]->grid;
    }
    return kernels;
  }

  void submit(const Submission& submission) override {
    if (std::ranges::none_of(submission.launches, is_on_cpu)) return gpu_.submit(submission);
    run_split(submission, /*is_timed=*/false);
  }
  double time(const Submission& submission) override {
    if (std::ranges::none_of(submission.launches, is_on_cpu)) return gpu_.time(submission);
    return run_split(submission, /*is_timed=*/true);
  }

 private:
  struct Candidate {
    const kernel::Spec* spec;
    std::shared_ptr<Kernel> kernel;  // null unless it has compiled for the GPU
    std::string failure;
  };

  bool needs_missing_float64(const kernel::Spec& spec) const {
    return !gpu_.capabilities().float64 && spec.uses(DType::F64);
  }

  // Bisects a batch that fails, to find the kernels at fault. The failure may be transient, so it is not cached.
  void compile_for_gpu(std::span<Candidate* const> batch, int threads, int64_t& compiled) {
    if (batch.empty()) return;
    std::vector<const kernel::Spec*> specs;
    for (const Candidate* candidate : batch) specs.push_back(candidate->spec);
    try {
      const Kernels kernels = gpu_.compile(specs, threads, compiled);
      for (size_t i = 0; i < batch.size(); ++i) batch[i]->kernel = kernels[i];
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::Runtime) throw;
      gpu_.wait();  // throws if the device is lost
      if (batch.size() == 1) {
        batch.front()->failure = "it does not compile: " + error.message();
        return;
      }
      compile_for_gpu(batch.first(batch.size() / 2), threads, compiled);
      compile_for_gpu(batch.subspan(batch.size() / 2), threads, compiled);
    }
  }

  void validate_candidate(Candidate& candidate) {
    if (!candidate.kernel) return;
    const validation::Result result = validator_.validate(*candidate.spec, candidate.kernel);
    if (result.outcome == validation::Outcome::Rejected) {
      candidate.failure = "its results differ from the CPU reference: " + result.mismatch;
    }
  }

  void report_failure(const kernel::Spec& spec, const std::string& failure) const {
    std::cerr << text("sinter: one ", name_of(spec.builder), " kernel runs on the cpu target, since on ", name(), ' ',
                      failure, "\nPlease report this, with the output of `python -m torch_sinter doctor`.\n");
  }

  // Returns the seconds that the launches took, if `is_timed`.
  double run_split(const Submission& submission, bool is_timed) {
    const std::span<const Launch> launches = submission.launches;
    if (!*submission.recording) *submission.recording = std::make_unique<SplitRecording>(launches.size());
    auto& recordings = static_cast<SplitRecording&>(**submission.recording).recordings;
    double seconds = 0;
    for (auto first = launches.begin(); first != launches.end();) {
      if (is_on_cpu(*first)) {
        seconds += run_on_cpu(gpu_, *cpu_, *first++, submission);
        continue;
      }
      Submission part = submission;
      part.launches = {first, std::find_if(first, launches.end(), is_on_cpu)};
      part.recording = &recordings[first - launches.begin()];
      is_timed ? void(seconds += gpu_.time(part)) : gpu_.submit(part);
      first += std::ssize(part.launches);
    }
    return seconds;
  }

  std::unique_ptr<Target> owned_gpu_;
  std::unique_ptr<Target> cpu_ = cpu::open();
  SharedMemoryCpu shared_memory_cpu_{gpu_, *cpu_};
  validation::Validator validator_{gpu_};
  mutable bool has_reported_float64_ = false;
};

}  // namespace

std::unique_ptr<Target> add_cpu_fallback(std::unique_ptr<Target> gpu) {
  if (!gpu->capabilities().is_gpu()) return gpu;
  return std::make_unique<GpuWithFallback>(std::move(gpu));
}

}  // namespace sinter::target::fallback
