#include "tape/crossover.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <optional>

#include "base/settings.h"
#include "tape/probe.h"
#include "target/disk_cache.h"

namespace sinter::tape {
namespace {

namespace fs = std::filesystem;

// The least time from submitting `function` of a square matrix until it is done.
double seconds_for(target::Target& target, int threads, int64_t side, Value (*function)(Value)) {
  plan::Graph graph(target.capabilities());
  const Value x = plan::input(Probe::kInput, {side, side}, {side, 1}, DType::F32);
  plan::bind_output(function(x), Probe::kOutput, {side, 1});
  const std::vector<float> zeros(side * side);
  Probe probe(target, graph, threads, zeros.size() * sizeof(float));
  target.copy_in(probe.input(), zeros.data(), zeros.size() * sizeof(float));
  std::chrono::duration<double> least = std::chrono::hours(1);
  for (int round = 0; round < 12; ++round) {
    const auto start = std::chrono::steady_clock::now();
    probe.submit();
    target.wait();
    least = std::min<decltype(least)>(least, std::chrono::steady_clock::now() - start);
  }
  return least.count();
}

constexpr int kChain = 32;
Value incremented(Value x) { return x + 1; }
Value chained(Value x) {
  for (int i = 0; i < kChain; ++i) x = arrange(x + 1, {0, 1});
  return x;
}

Crossover measure(target::Target& gpu, int threads) {
  constexpr int64_t kProduct = 256;
  constexpr int64_t kSweep = 1024;
  target::Target& cpu = *gpu.processor();
  const double round_trip = seconds_for(gpu, threads, 8, incremented);
  return {round_trip, std::max(0.0, seconds_for(gpu, threads, 8, chained) - round_trip) / kChain,
          seconds_for(cpu, threads, kProduct, [](Value x) { return contract(x, x); }) /
              (2 * kProduct * kProduct * kProduct),
          seconds_for(cpu, threads, kSweep, incremented) / (2 * sizeof(float) * kSweep * kSweep)};
}

std::optional<Crossover> read(const fs::path& file) {
  Crossover c;
  std::ifstream in(file);
  in.imbue(std::locale::classic());
  return in >> c.gpu_round_trip >> c.gpu_launch >> c.cpu_flop >> c.cpu_byte ? std::optional(c) : std::nullopt;
}

}  // namespace

Crossover Crossover::of(target::Target& gpu, int threads) {
  if (settings().state.empty()) return {};
  Hash machine;
  machine.add_text(text(gpu.description(), gpu.processor()->description(), threads));
  const fs::path file = settings().state / ("crossover-" + target::to_hex(machine));
  if (const auto stored = read(file)) return *stored;

  std::error_code error;
  fs::create_directories(settings().state, error);
  if (access(settings().state.c_str(), W_OK) != 0) return {};
  const Crossover c = measure(gpu, threads);
  const fs::path draft = text(file.string(), '.', getpid());
  std::ofstream(draft) << text(c.gpu_round_trip, ' ', c.gpu_launch, ' ', c.cpu_flop, ' ', c.cpu_byte, '\n');
  // Among processes that measure at once the first one wins, and all go by what was stored.
  if (!read(file)) fs::remove(file, error);
  fs::create_hard_link(draft, file, error);
  fs::remove(draft, error);
  return read(file).value_or(Crossover());
}

bool Crossover::is_small(const plan::Draft& draft) const {
  double on_cpu = 0;
  for (const plan::Step& step : draft.steps) {
    on_cpu += std::max(2 * static_cast<double>(step.cost) * cpu_flop, static_cast<double>(step.bytes) * cpu_byte);
  }
  return on_cpu < 2 * (gpu_round_trip + gpu_launch * static_cast<double>(draft.launches.size()));
}

}  // namespace sinter::tape
