#include "tape/plan_cache.h"

#include <algorithm>
#include <chrono>

#include "base/settings.h"
#include "tape/delay.h"
#include "tape/profile.h"
#include "tape/translate.h"

namespace sinter::tape {
namespace {

constexpr size_t kMostPlans = 2048;
constexpr size_t kMostPlanBytes = size_t{128} << 20;
// Planning this many instructions takes about a tenth of a second.
constexpr size_t kLongSegment = 4096;

template <class HashAt>
Hash opening(HashAt hash_at) {
  Hash hash;
  for (size_t i = 0; i < kOpeningLength; ++i) hash.add(hash_at(i));
  return hash;
}

}  // namespace

PlanCache::PlanCache(target::Target& target) {
  planners_.emplace_back(target);
  if (settings().places && target.processor() != nullptr) planners_.emplace_back(*target.processor());
}

PlanCache::Entry PlanCache::build(const Hash& key, const Segment& segment, int threads, int64_t budget) {
  // The first plan may measure the machine, and a draft that prints must not be made twice.
  if (segment.instructions().size() > kLongSegment || built_ == 0 || settings().debug(Debug::Fusion)) expect_delay();
  const Instruction& first = *segment.instructions().front();
  // In deterministic mode, bits must not follow from a measurement.
  const bool may_move =
      planners_.size() > 1 && std::ranges::none_of(segment.instructions(), &Instruction::deterministic);
  if (may_move && !crossovers_.contains(threads)) {
    crossovers_.emplace(threads, Crossover::of(planners_.front().target(), threads));
  }
  for (plan::Planner* planner = planners_.data();; ++planner) {
    plan::Graph graph(planner->target().capabilities());
    graph.budget = budget;
    graph.keeps_kernels = first.deterministic && first.kind != Kind::Exact;
    translate(segment);
    const plan::Draft draft = planner->draft(graph, threads);
    if (may_move && planner == planners_.data() && crossovers_.at(threads).is_small(draft)) continue;
    if (!planner->has_kernels_for(draft)) expect_delay();
    return {key, &planner->target(), planner->finish(draft)};
  }
}

bool PlanCache::is_full() const { return entries_.size() >= kMostPlans || bytes_ > kMostPlanBytes; }

PlanCache::Entry& PlanCache::find(const Segment& segment, int threads, int64_t budget) {
  Hash key = segment.key();
  key.add(budget);
  key.add(threads * 2 + (segment.instructions().front()->deterministic ? 1 : 0));
  if (const auto found = by_key_.find(key); found != by_key_.end()) {
    entries_.splice(entries_.begin(), entries_, found->second);
    note_opening(entries_.front(), segment);
    return entries_.front();
  }
  while (is_full()) drop_oldest();
  const auto start = std::chrono::steady_clock::now();
  Entry& entry = entries_.emplace_front(build(key, segment, threads, budget));
  entry.recordings.resize(entry.plan.stages.size());
  by_key_[key] = entries_.begin();
  bytes_ += entry.plan.footprint();
  ++built_;
  if (settings().debug(Debug::Time)) {
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    report_time(time.count(), {.text = text("planning ", segment.instructions().size(), " ops")});
  }
  return entry;
}

void PlanCache::note_opening(Entry& entry, const Segment& segment) {
  const auto length = std::ssize(segment.instructions());
  const bool can_run_ahead = entry.target->capabilities().is_gpu() && length > static_cast<int64_t>(kOpeningLength) &&
                             !entry.plan.stages.empty() && entry.plan.stages.front().needs < length;
  if (!can_run_ahead || settings().debug(Debug::Time)) return;
  if (!entry.trace) entry.trace.emplace(segment);
  by_opening_[opening([&](size_t i) { return entry.trace->hashes[i]; })] = &entry;
}

PlanCache::Entry* PlanCache::foresee(std::span<const Instruction> tape) const {
  const auto found = by_opening_.find(opening([&](size_t i) { return tape[i].hash; }));
  return found == by_opening_.end() ? nullptr : found->second;
}

void PlanCache::drop_oldest() {
  const Entry& oldest = entries_.back();
  if (oldest.trace) std::erase_if(by_opening_, [&](const auto& opening) { return opening.second == &oldest; });
  bytes_ -= oldest.plan.footprint();
  by_key_.erase(oldest.key);
  entries_.pop_back();
}

}  // namespace sinter::tape
