#include "plan/stages.h"

#include <algorithm>
#include <utility>

namespace sinter::plan {
namespace {

// Comparing more touches than this would slow planning, and such launches fill the device by themselves.
constexpr size_t kMostCompared = 256;
// A stage is worth submitting once it has this many launches, or this much work.
constexpr size_t kStageLaunches = 32;
constexpr int64_t kStageCost = int64_t{1} << 34;

bool conflict(const Conduct::Touch& a, const Conduct::Touch& b) {
  return (a.writes || b.writes) && a.slot == b.slot && a.begin < b.end && b.begin < a.end;
}

}  // namespace

void mark_hazards(const std::vector<Conduct>& conducts, std::vector<target::Launch>& launches) {
  std::vector<Conduct::Touch> running;
  for (size_t i = 0; i < launches.size(); ++i) {
    const std::vector<Conduct::Touch>& own = conducts[i].touches;
    launches[i].waits =
        running.size() + own.size() > kMostCompared || std::ranges::find_first_of(own, running, conflict) != own.end();
    if (launches[i].waits) running.clear();
    running.insert(running.end(), own.begin(), own.end());
  }
}

std::vector<Stage> divide(const std::vector<Conduct>& conducts, const std::vector<target::Launch>& launches,
                          bool overlaps) {
  size_t after_checks = 0;
  for (size_t i = 0; i < conducts.size(); ++i) after_checks = conducts[i].checks ? i + 1 : after_checks;
  std::vector<Stage> stages;
  int32_t needs = 0;
  int64_t cost = 0;
  for (size_t begin = 0, end = 1; end <= launches.size(); ++end) {
    needs = std::max(needs, conducts[end - 1].updates ? INT32_MAX : conducts[end - 1].origin);
    cost += launches[end - 1].cost;
    const bool is_last = end == launches.size();
    const bool is_due = end - begin >= kStageLaunches || cost >= kStageCost || (!is_last && conducts[end].updates);
    if (is_last || end == after_checks || (overlaps && needs != INT32_MAX && is_due)) {
      stages.push_back({std::exchange(begin, end), end, needs, end == after_checks});
      cost = 0;
    }
  }
  return stages;
}

}  // namespace sinter::plan
