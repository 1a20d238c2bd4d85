#include "tape/examine.h"

#include <map>

#include "base/settings.h"
#include "tape/battery.h"
#include "tape/crossover.h"
#include "target/fallback/fallback.h"

namespace sinter::tape {
namespace {

void describe(target::Target& target, std::ostream& out) {
  const kernel::Capabilities& can = target.capabilities();
  out << "device: " << target.description() << "\nmemory: " << (target.total_memory() >> 20) << " MiB"
      << (can.unified_memory ? ", unified\n" : "\n");
  if (!can.is_gpu()) return;
  out << "cores: " << can.cores << ", with subgroups of " << can.subgroup << " threads and " << can.shared_bytes
      << " bytes of shared memory\nproducts: tiles up to " << can.largest_tile << " wide"
      << (can.least_library_product < INT64_MAX ? ", and a vendor's library\n" : "\n");
}

// Returns whether the target is of use.
bool check(target::Target& target, std::ostream& out) {
  const std::vector<Outcome> outcomes = run_trials(target);
  std::map<Outcome, std::string> lists;
  bool is_of_use = true;
  for (size_t i = 0; i < outcomes.size(); ++i) {
    std::string& list = lists[outcomes[i]];
    list += text(list.empty() ? "" : ", ", trials()[i].name);
    is_of_use = is_of_use && (outcomes[i] != Outcome::Failed || trials()[i].turn_off != nullptr);
  }
  for (const auto& [outcome, list] : lists) {
    out << (outcome == Outcome::Passed   ? "passes"
            : outcome == Outcome::Failed ? "FAILS"
            : outcome == Outcome::Error  ? "FAILS to compile"
                                         : "lacks")
        << ": " << list << '\n';
  }
  return is_of_use;
}

}  // namespace

std::string examine(const std::string& name, int threads) {
  std::ostringstream out;
  try {
    std::unique_ptr<target::Target> target = target::open(name, name == settings().target);
    describe(*target, out);
    if (!check(*target, out)) return out.str() + "passed over: it fails its self-check\n";
    target = target::fallback::add_cpu_fallback(std::move(target));
    if (target->processor() != nullptr) {
      const Crossover c = Crossover::of(*target, threads);
      out.precision(3);
      out << "crossover: " << c.gpu_round_trip * 1e6 << " us for a round trip and " << c.gpu_launch * 1e6
          << " us for a launch, against " << 1e-9 / c.cpu_flop << " GFLOP/s and " << 1e-9 / c.cpu_byte << " GB/s on "
          << threads << " threads\n";
    }
  } catch (const Error& error) {
    out << "passed over: " << error.message() << '\n';
  }
  return out.str();
}

}  // namespace sinter::tape
