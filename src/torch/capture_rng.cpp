#include "torch/capture_rng.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "torch/tensor.h"

namespace sinter::aten {
namespace {

thread_local std::vector<RngLog::Entry> initial_entries;

RngState get_state(at::Generator generator) {
  const std::scoped_lock lock(generator.mutex());
  return {generator.current_seed(), generator.get_offset()};
}

void set_state(at::Generator generator, RngState state) {
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(state.seed);
  generator.set_offset(state.offset);
}

// Returns the next `count` streams of a generator that has `state`.
std::vector<int64_t> predict_streams(RngState state, size_t count) {
  const at::Generator generator = new_generator();
  set_state(generator, state);
  std::vector<int64_t> streams(count);
  for (int64_t& stream : streams) stream = draw_stream(generator).toLong();
  return streams;
}

const RngLog::Entry* find_entry(const std::vector<RngLog::Entry>& entries, const at::Generator& generator) {
  const auto found = std::ranges::find(entries, generator, &RngLog::Entry::generator);
  return found == entries.end() ? nullptr : &*found;
}

std::optional<uint64_t> get_offset_increment(const RngLog::Entry& entry) {
  if (entry.final.seed != entry.initial->seed || entry.final.offset < entry.initial->offset) return std::nullopt;
  return entry.final.offset - entry.initial->offset;
}

}  // namespace

void begin_rng_log(std::span<const at::Generator> known_generators) {
  initial_entries = {{default_generator(), get_state(default_generator())}};
  for (const at::Generator& generator : known_generators) {
    if (find_entry(initial_entries, generator) == nullptr) initial_entries.push_back({generator, get_state(generator)});
  }
  log_draws();
}

RngLog end_rng_log() {
  const std::vector<RngLog::Entry> known = std::exchange(initial_entries, {});
  RngLog log{.draws = take_logged_draws()};
  const auto add_entry = [&](const at::Generator& generator) {
    if (find_entry(log.entries, generator) != nullptr) return;
    const RngLog::Entry* entry = find_entry(known, generator);
    log.entries.push_back({generator, entry != nullptr ? entry->initial : std::nullopt, get_state(generator)});
  };
  add_entry(default_generator());
  for (const LoggedDraw& draw : log.draws) add_entry(draw.generator);
  return log;
}

std::optional<RngPlan::Update> RngPlan::infer_update(const RngLog& earlier, const RngLog::Entry& earlier_entry,
                                                     const RngLog& later, const RngLog::Entry& later_entry) {
  if (!earlier_entry.initial || !later_entry.initial) return std::nullopt;
  Update update{later_entry.generator};
  const size_t draw_count = std::ranges::count(later.draws, update.generator, &LoggedDraw::generator);
  const std::optional<uint64_t> increment = get_offset_increment(later_entry);
  if (draw_count == 0 && increment) return update;  // any draws were another thread's
  // With equal initial states, a constant draw cannot be told from one that depends on the state.
  if (earlier_entry.initial == later_entry.initial) update.required_initial = later_entry.initial;
  if (increment && increment == get_offset_increment(earlier_entry)) {
    update.offset_increment = *increment;
  } else if (earlier_entry.final == later_entry.final) {
    update.final = later_entry.final;
  } else {
    return std::nullopt;
  }

  const std::vector<int64_t> earlier_streams = predict_streams(*earlier_entry.initial, draw_count);
  const std::vector<int64_t> later_streams = predict_streams(*later_entry.initial, draw_count);
  for (size_t i = 0; i < later.draws.size(); ++i) {
    if (later.draws[i].generator != update.generator || later.draws[i].stream == earlier.draws[i].stream) continue;
    const size_t n = std::ranges::find(later_streams, later.draws[i].stream) - later_streams.begin();
    if (n == draw_count || earlier_streams[n] != earlier.draws[i].stream) return std::nullopt;
    update.draw_indices.resize(std::max(update.draw_indices.size(), n + 1));
    update.draw_indices[n].push_back(i);
  }
  return update;
}

std::optional<RngPlan> RngPlan::infer(const RngLog& earlier, const RngLog& later) {
  if (earlier.draws.size() != later.draws.size()) return std::nullopt;
  RngPlan plan;
  for (size_t i = 0; i < later.draws.size(); ++i) {
    // A generator that the step creates has to give the same streams in each run.
    const bool is_shared = earlier.draws[i].generator == later.draws[i].generator;
    if (!is_shared && earlier.draws[i].stream != later.draws[i].stream) return std::nullopt;
    plan.logged_streams_.push_back(later.draws[i].stream);
  }
  for (const RngLog::Entry& entry : later.entries) {
    const RngLog::Entry* earlier_entry = find_entry(earlier.entries, entry.generator);
    if (earlier_entry == nullptr) continue;
    std::optional<Update> update = infer_update(earlier, *earlier_entry, later, entry);
    if (!update) return std::nullopt;
    plan.updates_.push_back(std::move(*update));
  }
  return plan;
}

bool RngPlan::is_applicable() const {
  return std::ranges::all_of(updates_, [](const Update& update) {
    return !update.required_initial || update.required_initial == get_state(update.generator);
  });
}

std::vector<int64_t> RngPlan::draw_streams() const {
  std::vector<int64_t> streams = logged_streams_;
  for (const Update& update : updates_) {
    for (const std::vector<size_t>& indices : update.draw_indices) {
      const int64_t stream = draw_stream(update.generator).toLong();
      for (const size_t index : indices) streams[index] = stream;
    }
    if (update.final) {
      set_state(update.generator, *update.final);
    } else if (update.offset_increment != update.draw_indices.size()) {
      RngState state = get_state(update.generator);
      state.offset = state.offset - update.draw_indices.size() + update.offset_increment;
      set_state(update.generator, state);
    }
  }
  return streams;
}

}  // namespace sinter::aten
