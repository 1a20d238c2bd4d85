// The plans, by their segments' keys. Those used longest ago make room for new ones.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "plan/plan.h"
#include "tape/crossover.h"
#include "tape/forecast.h"

namespace sinter::tape {

class PlanCache {
 public:
  struct Entry {
    Hash key;
    target::Target* target;  // that it runs on
    plan::Plan plan;
    std::vector<std::unique_ptr<target::Recording>> recordings;  // one for each stage
    std::optional<Trace> trace;                                  // once it has run twice, if it can run ahead
  };

  explicit PlanCache(target::Target& target);

  bool is_full() const;
  // Builds the plan if need be. If the cache was full, other entries may then be gone.
  // With a budget, it is the plan that spares memory.
  Entry& find(const Segment& segment, int threads, int64_t budget);
  // The plan that ran last among those that start as the tape does, or null.
  Entry* foresee(std::span<const Instruction> tape) const;

  const std::vector<plan::Planner>& planners() const { return planners_; }
  int64_t plans_built() const { return built_; }
  int64_t size() const { return std::ssize(entries_); }

 private:
  Entry build(const Hash& key, const Segment& segment, int threads, int64_t budget);
  void note_opening(Entry& entry, const Segment& segment);
  void drop_oldest();

  std::vector<plan::Planner> planners_;  // the target's, and its processor's if small plans go there
  std::map<int, Crossover> crossovers_;  // by the number of threads
  std::list<Entry> entries_;             // the most recently used first
  std::unordered_map<Hash, std::list<Entry>::iterator, Hash::Hasher> by_key_;
  std::unordered_map<Hash, Entry*, Hash::Hasher> by_opening_;
  size_t bytes_ = 0;
  int64_t built_ = 0;
};

}  // namespace sinter::tape
