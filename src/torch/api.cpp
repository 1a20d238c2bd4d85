// The C interface.
#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>
#include <sinter.h>

#include <cmath>
#include <cstring>
#include <map>
#include <string>

#include "base/settings.h"
#include "tape/examine.h"
#include "tape/tape.h"
#include "target/target.h"
#include "torch/explain.h"
#include "torch/fallback.h"
#include "torch/generator.h"
#include "torch/signals.h"
#include "torch/tensor.h"

namespace sinter::aten {
namespace {

thread_local std::string last_text;

// No exception may cross the C interface.
template <class Body>
SinterStatus guarded(const Body& body) {
  try {
    last_text.clear();
    const IgnoringSignals ignoring;
    translating_errors(body);
    return kSinterOk;
  } catch (const c10::Error& error) {
    last_text = error.what_without_backtrace();
    if (dynamic_cast<const c10::IndexError*>(&error) != nullptr) return kSinterIndexError;
    if (dynamic_cast<const c10::ValueError*>(&error) != nullptr) return kSinterValueError;
    if (dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr) return kSinterOutOfMemory;
  } catch (const std::exception& error) {
    last_text = error.what();
  }
  return kSinterRuntimeError;
}

// The keys are identifiers and op names, which need no escaping.
std::string json_members(const std::map<std::string, int64_t>& counts) {
  std::string members;
  for (const auto& [name, count] : counts) members += text(members.empty() ? "" : ",", '"', name, "\":", count);
  return members;
}

std::string stats_as_json() {
  const tape::Stats stats = tape::stats();
  const std::string counters = json_members({
      {"ops", stats.ops},
      {"launches", stats.launches},
      {"launches_ahead", stats.launches_ahead},
      {"bytes_moved", stats.bytes_moved},
      {"bytes_copied", stats.bytes_copied},
      {"plans_built", stats.plans_built},
      {"plans_cached", stats.plans_cached},
      {"plans_run", stats.plans_run},
      {"kernels_compiled", stats.kernels_compiled},
      {"kernels_loaded", stats.kernels_loaded},
      {"pending_ops", stats.pending_ops},
      {"arena_bytes", stats.arena_bytes},
      {"reserved_bytes", stats.reserved_bytes},
      {"peak_reserved_bytes", stats.peak_reserved_bytes},
      {"budget_bytes", stats.budget_bytes},
      {"total_bytes", stats.total_bytes},
      {"bytes_spilled", stats.bytes_spilled},
      {"bytes_restored", stats.bytes_restored},
      {"spill_bytes", stats.spill_bytes},
  });
  std::map<std::string, int64_t> by_target{{tape::target_name(), stats.launches - stats.launches_on_cpu}};
  if (stats.launches_on_cpu > 0) by_target["cpu"] = stats.launches_on_cpu;
  return text('{', counters, R"(,"launches_by_target":{)", json_members(by_target), R"(},"fallbacks":{)",
              json_members(fallback_counts()), "}}");
}

void get_rng_state(uint8_t* state) {
  at::Generator generator = default_generator();
  const std::scoped_lock lock(generator.mutex());
  std::memcpy(state, generator.get_state().const_data_ptr(), kSinterRngStateBytes);
}

void set_rng_state(const uint8_t* state) {
  const Tensor bytes = at::detail::empty_cpu({kSinterRngStateBytes}, at::kByte);
  std::memcpy(bytes.mutable_data_ptr(), state, kSinterRngStateBytes);
  at::Generator generator = default_generator();
  const std::scoped_lock lock(generator.mutex());
  generator.set_state(bytes);
}

}  // namespace
}  // namespace sinter::aten

using namespace sinter;
using namespace sinter::aten;

const char* sinter_text() { return last_text.c_str(); }

SinterStatus sinter_check_settings() { return guarded(settings); }

SinterStatus sinter_start() {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  return sinter_target();
}

SinterStatus sinter_synchronize() {
  return guarded([] { reading([] { tape::synchronize(); }); });
}

SinterStatus sinter_begin_explaining() { return guarded(begin_explaining); }

SinterStatus sinter_end_explaining() {
  return guarded([] { last_text = end_explaining(); });
}

SinterStatus sinter_target() {
  return guarded([] { last_text = tape::target_name(); });
}

SinterStatus sinter_description() {
  return guarded([] { last_text = tape::target_description(); });
}

SinterStatus sinter_targets() {
  return guarded([] {
    for (const char* name : target::names()) last_text += text(name, '\n');
  });
}

SinterStatus sinter_examine(const char* target) {
  return guarded([&] { last_text = tape::examine(target, at::get_num_threads()); });
}

SinterStatus sinter_cache() {
  return guarded([] { last_text = settings().cache; });
}

SinterStatus sinter_stats() {
  return guarded([] { last_text = stats_as_json(); });
}

SinterStatus sinter_set_memory_fraction(double fraction) {
  return guarded([&] {
    TORCH_CHECK_VALUE(fraction >= 0 && fraction <= 1, "sinter: the memory fraction must be from 0 to 1, but is ",
                      fraction);
    tape::set_budget(std::max(1LL, std::llround(fraction * static_cast<double>(tape::stats().total_bytes))));
  });
}

SinterStatus sinter_set_duty(double percent) {
  return guarded([&] {
    TORCH_CHECK_VALUE(percent >= 1 && percent <= 100, "sinter: the duty must be from 1 to 100 percent, but is ",
                      percent);
    tape::set_duty(percent / 100);
  });
}

SinterStatus sinter_failures() {
  return guarded([] { last_text = std::to_string(tape::failures()); });
}

SinterStatus sinter_is_lost(const void* address) {
  return guarded([&] { last_text = address != nullptr && tape::is_lost(place_of(address).buffer) ? "1" : "0"; });
}

SinterStatus sinter_may_fail() {
  return guarded([] { last_text = tape::may_fail() ? "1" : "0"; });
}

SinterStatus sinter_get_progress() {
  return guarded([] {
    const tape::Progress progress = tape::get_progress();
    last_text = std::to_string(progress.recorded_count) + ' ' + std::to_string(progress.resolved_count);
  });
}

SinterStatus sinter_flush(int raises) {
  return guarded([&] { tape::flush(raises != 0); });
}

SinterStatus sinter_get_rng_state(uint8_t* state) {
  return guarded([&] { get_rng_state(state); });
}

SinterStatus sinter_set_rng_state(const uint8_t* state) {
  return guarded([&] { set_rng_state(state); });
}
