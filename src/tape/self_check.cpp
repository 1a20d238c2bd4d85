#include "tape/self_check.h"

#include <iostream>

#include "base/settings.h"
#include "tape/battery.h"
#include "target/disk_cache.h"
#include "target/fallback/fallback.h"

namespace sinter::tape {
namespace {

// The verdict has a character for each trial.
std::string verdict_on(target::Target& target) {
  const target::DiskCache cache(target::cache_folder(target.name()));
  const Hash key = fingerprint(target);
  std::string verdict = cache.read(key);
  if (verdict.size() == trials().size()) return verdict;
  verdict.clear();
  for (const Outcome outcome : run_trials(target)) verdict += static_cast<char>(outcome);
  // A compiler error may be transient, so the next process repeats the trials.
  if (verdict.find(static_cast<char>(Outcome::Error)) == std::string::npos) cache.write(key, verdict);
  return verdict;
}

void apply_verdict(target::Target& target) {
  if (!target.capabilities().is_gpu()) return;
  const std::string verdict = verdict_on(target);
  for (size_t i = 0; i < verdict.size(); ++i) {
    const Trial& trial = trials()[i];
    const auto outcome = static_cast<Outcome>(verdict[i]);
    if (outcome == Outcome::Passed || outcome == Outcome::Absent) continue;
    const std::string finding = text(target.description(), " failed its self-check for ", trial.name);
    if (trial.turn_off == nullptr)
      fail(finding, ". A newer driver may help. Emptying ", settings().cache, " repeats the check.");
    trial.turn_off(target.capabilities());
    std::cerr << text("sinter: ", finding, ", so that is turned off.\n");
  }
}

}  // namespace

std::unique_ptr<target::Target> choose_target(const std::string& name) {
  const auto open = [&](const std::string& which) {
    std::unique_ptr<target::Target> target = target::open(which, !name.empty());
    apply_verdict(*target);
    return target::fallback::add_cpu_fallback(std::move(target));
  };
  if (!name.empty()) return open(name);
  for (const char* which : target::names().first(target::names().size() - 1)) {
    try {
      return open(which);
    } catch (const target::Absent&) {
      continue;
    } catch (const Error& error) {
      std::cerr << text(error.what(), " The ", which, " target is passed over.\n");
    }
  }
  return open(target::names().back());
}

}  // namespace sinter::tape
