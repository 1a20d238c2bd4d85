#include "target/gpu/gpu.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <iostream>

#include "base/dims.h"
#include "base/settings.h"
#include "kernel/gpu/tiling.h"
#include "target/disk_cache.h"
#include "target/gpu/pacing.h"
#include "target/gpu/transfers.h"
#include "target/memory.h"
#include "target/parallel_for.h"

namespace sinter::target::gpu {
namespace {

constexpr int64_t kWord = sizeof(int64_t);

// Kernels read their arguments from a table in the device's memory, so a recording holds none that change.
struct Replay final : Recording {
  Replay(Memory& memory, size_t words) : memory(memory), bytes(words * kWord), table(memory.take(bytes)) {}
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;
  ~Replay() override { memory.give(table, bytes); }

  Memory& memory;
  size_t bytes;
  Address table;  // the buffers, the parameters and the ends
  std::vector<Address> buffers;
  std::vector<std::unique_ptr<Recording>> batches;
};

class Gpu final : public Target {
 public:
  explicit Gpu(std::unique_ptr<Device> device) : device_(std::move(device)) {
    capabilities_ = device_->facts().capabilities;
    // The smallest tiles must fit in shared memory: four queries and four keys, or else a fragment's eight.
    capabilities_.longest_head = capabilities_.fragment(kernel::Precision::Full).m > 0 ? 768 : 1024;
  }

  const char* name() const override { return device_->facts().name; }
  std::string description() const override { return device_->facts().description; }
  size_t total_memory() const override { return device_->facts().memory; }
  size_t get_max_allocation_bytes() const override { return device_->facts().max_allocation_bytes; }
  AxisSizes tile(kernel::Spec& spec, const AxisSizes& extents, int64_t /*cost*/, int /*threads*/) const override {
    return kernel::gpu::tile(spec, extents, capabilities_);
  }

  Address allocate(size_t bytes) override { return device().allocate(bytes); }
  void free(Address address, size_t /*bytes*/) override {
    if (owner_ == getpid()) device_->free(address);
  }
  void copy_in(Address destination, const void* source, size_t bytes) override {
    device();
    transfers_.upload(destination, source, bytes);
  }
  void copy_out(void* destination, Address source, size_t bytes) override {
    device();
    transfers_.download(destination, source, bytes);
  }
  std::byte* on_host(Address address) override { return device().on_host(address); }

  Kernels compile(Specs specs, int /*threads*/, int64_t& compiled) override {
    const size_t least = device().facts().least_batch;
    const size_t batch = least == 0 ? 1 : std::max(least, specs.size() / get_core_count() + 1);
    Kernels kernels(specs.size());
    std::atomic<int64_t> built = 0;
    parallel_for((specs.size() + batch - 1) / batch, [&](size_t batch_index) {
      const size_t first = batch_index * batch;
      built += compile_batch(specs.subspan(first, std::min(batch, specs.size() - first)), &kernels[first]);
    });
    if (built > 0 && !std::exchange(has_trimmed_, true)) cache_.trim();
    compiled += built;
    return kernels;
  }

  void submit(const Submission& submission) override {
    for (const auto& batch : prepare(submission).batches) device_->run(*batch);
  }
  double time(const Submission& submission) override {
    double seconds = 0;
    for (const auto& batch : prepare(submission).batches) seconds += device_->time(*batch);
    return seconds;
  }
  void wait() override { device().wait(); }

 private:
  Device& device() {
    if (owner_ != getpid()) {
      fail("the ", name(), " target cannot be used in a forked process. Start the process with the 'spawn' method.");
    }
    return *device_;
  }

  // Returns how many were not in the cache.
  int64_t compile_batch(Specs specs, std::shared_ptr<Kernel>* kernels) {
    std::vector<Build> builds;
    std::vector<kernel::Program> programs;
    std::vector<Hash> keys;
    std::vector<size_t> uncached;
    for (const kernel::Spec* spec : specs) {
      Build& build = builds.emplace_back();
      build.lowered = kernel::gpu::lower(programs.emplace_back(kernel::build(*spec)), capabilities_);
      build.source = device_->print(build.lowered);
      if (settings().debug(Debug::Source)) std::cerr << build.lowered.definitions + build.lowered.body;
      Hash& key = keys.emplace_back();
      key.add_text(device_->facts().compiler);
      key.add_text(build.source);
      build.binary = cache_.read(key);
      if (build.binary.empty()) uncached.push_back(builds.size() - 1);
    }
    device_->build(builds);
    for (const size_t i : uncached) cache_.write(keys[i], builds[i].binary);
    for (size_t i = 0; i < builds.size(); ++i) {
      kernels[i] = builds[i].kernel;
      kernels[i]->grid = programs[i].grid;
      kernels[i]->source_hash = keys[i];
    }
    return std::ssize(uncached);
  }

  Replay& prepare(const Submission& submission) {
    device();
    const size_t first = submission.launches.front().first_buffer;
    const auto buffers = submission.buffers.subspan(first, submission.launches.back().end_buffer() - first);
    if (!*submission.recording) *submission.recording = record(submission, buffers);
    auto& replay = static_cast<Replay&>(**submission.recording);
    if (!std::ranges::equal(buffers, replay.buffers)) {
      transfers_.upload(replay.table, buffers.data(), buffers.size_bytes());
      std::ranges::copy(buffers, replay.buffers.begin());
    }
    return replay;
  }

  std::unique_ptr<Replay> record(const Submission& submission, std::span<const Address> buffers) {
    std::vector<int64_t> words(buffers.begin(), buffers.end());
    for (const Launch& launch : submission.launches) {
      const auto parameters =
          submission.parameters.subspan(launch.first_parameter, launch.parameters_each * launch.ends.size());
      words.insert(words.end(), parameters.begin(), parameters.end());
      words.insert(words.end(), launch.ends.begin(), launch.ends.end());
    }
    auto replay = std::make_unique<Replay>(tables_, words.size());
    replay->buffers.assign(buffers.begin(), buffers.end());
    transfers_.upload(replay->table, words.data(), replay->bytes);

    Pacer pacer(capabilities_.most_effort, capabilities_.cores);
    Address next = replay->table + buffers.size_bytes();
    for (const Launch& launch : submission.launches) {
      const auto items = static_cast<uint32_t>(launch.ends.size());
      const size_t first_buffer = launch.first_buffer - submission.launches.front().first_buffer;
      const kernel::gpu::Arguments arguments{.parameters = next,
                                             .buffers = replay->table + first_buffer * kWord,
                                             .ends = next + kWord * items * launch.parameters_each,
                                             .items = items,
                                             .parameters_each = launch.parameters_each,
                                             .buffers_each = launch.buffers_each,
                                             .end = static_cast<uint32_t>(launch.ends.back())};
      pacer.add({launch.kernel, arguments, launch.waits, launch.product, &replay->buffers[first_buffer]},
                launch.effort());
      next = arguments.ends + kWord * items;
    }
    for (auto& batch : std::move(pacer).batches()) replay->batches.push_back(device_->record(std::move(batch)));
    return replay;
  }

  std::unique_ptr<Device> device_;
  pid_t owner_ = getpid();
  DiskCache cache_{cache_folder(device_->facts().name)};
  bool has_trimmed_ = false;
  Transfers transfers_{*device_};
  Memory tables_{*this};
};

}  // namespace

std::unique_ptr<Target> open(std::unique_ptr<Device> device) { return std::make_unique<Gpu>(std::move(device)); }

}  // namespace sinter::target::gpu
