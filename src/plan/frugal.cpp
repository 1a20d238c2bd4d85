#include "plan/frugal.h"

#include <algorithm>
#include <queue>
#include <tuple>

#include "base/error.h"
#include "plan/schedule.h"

namespace sinter::plan {
namespace {

// A step that adds no more than this counts as adding nothing.
constexpr int64_t kFewBytes = 4096;

// Follows which of the plan's results hold memory, as steps run.
class Ledger {
 public:
  Ledger(const Graph& graph, const std::vector<Step>& steps, const std::vector<NodeId>& homes)
      : graph_(graph), touched_(steps.size()), results_(graph.size()) {
    for (int32_t id = 0; id < std::ssize(steps); ++id) {
      for (const Access& access : steps[id].accesses) {
        if (access.node == kNoNode || graph[homes[access.node]].primitive == Primitive::Input) continue;
        Result& result = results_[homes[access.node]];
        if (result.users > 0 && std::ranges::count(touched_[id], homes[access.node]) > 0) continue;
        touched_[id].push_back(homes[access.node]);
        ++result.users;
        result.sum_of_users += id;
      }
    }
  }

  int64_t bytes_added_by(int32_t step) const {
    int64_t added = 0;
    for (const NodeId home : touched_[step]) {
      const bool dies = results_[home].users == 1 && graph_[home].slot == kNoSlot;
      added += stored_bytes(graph_[home]) * ((results_[home].is_made ? 0 : 1) - (dies ? 1 : 0));
    }
    return added;
  }

  // Calls `last_user` with each step that has become the last to use something.
  void run(int32_t step, auto last_user) {
    for (const NodeId home : touched_[step]) {
      Result& result = results_[home];
      result.is_made = true;
      result.sum_of_users -= step;
      if (--result.users == 1) last_user(static_cast<int32_t>(result.sum_of_users));
    }
  }

 private:
  struct Result {
    int32_t users = 0;  // that have yet to run
    int64_t sum_of_users = 0;
    bool is_made = false;
  };

  const Graph& graph_;
  std::vector<SmallVector<NodeId, 4>> touched_;
  std::vector<Result> results_;
};

}  // namespace

std::vector<std::vector<int32_t>> schedule_frugally(const Graph& graph, const std::vector<Step>& steps,
                                                    const std::vector<NodeId>& homes) {
  Dependencies dependencies = find_dependencies(graph, steps);
  Ledger ledger(graph, steps, homes);
  // A step is queued again when it may have become free.
  using Turn = std::tuple<bool, NodeId, int32_t>;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> ready;
  const auto offer = [&](int32_t id) {
    if (dependencies.waiting[id] > 0) return;
    ready.emplace(!steps[id].updates && ledger.bytes_added_by(id) > kFewBytes, steps[id].priority, id);
  };
  for (int32_t id = 0; id < std::ssize(steps); ++id) offer(id);

  std::vector<std::vector<int32_t>> launches;
  std::vector<bool> done(steps.size());
  while (!ready.empty()) {
    const int32_t id = std::get<2>(ready.top());
    ready.pop();
    if (done[id]) continue;
    done[id] = true;
    launches.push_back({id});
    ledger.run(id, offer);
    for (const int32_t follower : dependencies.followers[id]) {
      --dependencies.waiting[follower];
      offer(follower);
    }
  }
  SINTER_ASSERT(launches.size() == steps.size(), "the steps wait for one another");
  return launches;
}

}  // namespace sinter::plan
