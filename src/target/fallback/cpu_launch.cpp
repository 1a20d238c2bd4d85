#include "target/fallback/cpu_launch.h"

#include <algorithm>
#include <numeric>

namespace sinter::target::fallback {
namespace {

// The buffers of one item of a launch, in memory that the host can access.
class HostBuffers {
 public:
  HostBuffers(Target& gpu, std::span<const Address> buffers, std::span<const Reach> reaches)
      : gpu_(gpu), buffers_(buffers), reaches_(reaches), addresses_(buffers.size()) {
    gpu.wait();
    if (!gpu.capabilities().unified_memory) {
      download_buffers();
      return;
    }
    for (size_t i = 0; i < buffers.size(); ++i) set_host_address(i, gpu.on_host(get_begin(i)));
  }

  std::span<const Address> get_addresses() const { return addresses_; }

  void upload_buffer(size_t i) const {
    if (copies_.empty()) return;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    gpu_.copy_in(get_begin(i), reinterpret_cast<const void*>(addresses_[i] + reaches_[i].start), reaches_[i].bytes);
  }

 private:
  // A buffer's own address may lie outside its tensor, as that of a padded tensor does.
  Address get_begin(size_t i) const { return buffers_[i] + reaches_[i].start; }
  Address get_end(size_t i) const { return get_begin(i) + reaches_[i].bytes; }
  void set_host_address(size_t i, std::byte* begin) {
    addresses_[i] = reinterpret_cast<Address>(begin) - reaches_[i].start;
  }

  // Buffers that overlap share one copy, so they alias on the host as they do on the device.
  void download_buffers() {
    std::vector<size_t> order(buffers_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t i) { return get_begin(i); });
    for (auto first = order.begin(), last = first; first != order.end(); first = last) {
      const Address begin = get_begin(*first);
      Address end = get_end(*first);
      for (++last; last != order.end() && get_begin(*last) < end; ++last) end = std::max(end, get_end(*last));
      std::byte* copy = copies_.emplace_back(end - begin + kAlignment).data() + begin % kAlignment;
      gpu_.copy_out(copy, begin, end - begin);
      for (const size_t i : std::span(first, last)) set_host_address(i, copy + (get_begin(i) - begin));
    }
  }

  Target& gpu_;
  std::span<const Address> buffers_;
  std::span<const Reach> reaches_;
  std::vector<Address> addresses_;
  std::vector<std::vector<std::byte>> copies_;
};

}  // namespace

FallbackKernel::FallbackKernel(kernel::Spec gpu_spec) : spec(std::move(gpu_spec)) {
  is_on_cpu = true;
  spec.for_gpu = false;
  spec.math_library.float64 = true;
  spec.precision = kernel::Precision::Full;
  spec.variant = {};
}

double run_on_cpu(Target& gpu, Target& cpu, const Launch& launch, const Submission& submission) {
  auto& fallback = static_cast<FallbackKernel&>(*launch.kernel);
  const int64_t item_cost = launch.cost / std::ssize(launch.ends);
  double seconds = 0;
  for (size_t item = 0; item < launch.ends.size(); ++item) {
    const auto gpu_parameters =
        submission.parameters.subspan(launch.first_parameter + item * launch.parameters_each, launch.parameters_each);
    std::vector<int64_t> parameters(gpu_parameters.begin(), gpu_parameters.end());
    set_blocks(cpu, fallback.spec, parameters.data(), item_cost, submission.threads);
    const Launch cpu_launch{.kernel = fallback.cpu_kernel,
                            .ends = {fallback.cpu_kernel->instances(parameters.data())},
                            .parameters_each = launch.parameters_each,
                            .buffers_each = launch.buffers_each,
                            .cost = item_cost};
    const size_t first_buffer = launch.first_buffer + item * launch.buffers_each;
    const auto reaches = submission.reaches.subspan(first_buffer, launch.buffers_each);
    const HostBuffers buffers(gpu, submission.buffers.subspan(first_buffer, launch.buffers_each), reaches);
    std::unique_ptr<Recording> recording;
    seconds +=
        cpu.time({{&cpu_launch, 1}, parameters, buffers.get_addresses(), reaches, submission.threads, &recording});
    for (const kernel::Output& output : fallback.spec.outputs) buffers.upload_buffer(output.buffer);
  }
  return seconds;
}

}  // namespace sinter::target::fallback
