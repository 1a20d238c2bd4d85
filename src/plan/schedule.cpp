#include "plan/schedule.h"

#include <algorithm>
#include <queue>
#include <set>
#include <unordered_map>

#include "base/error.h"

namespace sinter::plan {
namespace {

// A step may be pulled this many nodes ahead of its turn to share a launch, which spans about one layer. From further
// away it would only keep its temporaries alive for longer.
constexpr int64_t kFurthestPull = 256;
// Unless they are this small, in elements.
constexpr int64_t kSmallTemporary = 4096;

}  // namespace

Dependencies find_dependencies(const Graph& graph, const std::vector<Step>& steps) {
  std::vector<int32_t> writer(graph.size(), -1);
  for (int32_t id = 0; id < std::ssize(steps); ++id) {
    for (const Access& access : steps[id].accesses) {
      if (access.writes && access.node != kNoNode) writer[access.node] = id;
    }
  }
  Dependencies found{std::vector<std::vector<int32_t>>(steps.size()), std::vector<int32_t>(steps.size())};
  for (int32_t id = 0; id < std::ssize(steps); ++id) {
    const auto wait_for = [&](int32_t other) {
      found.followers[other].push_back(id);
      ++found.waiting[id];
    };
    for (const Access& access : steps[id].accesses) {
      if (!access.writes && access.node != kNoNode && writer[access.node] >= 0) wait_for(writer[access.node]);
    }
    for (const int32_t other : steps[id].after) wait_for(other);
  }
  return found;
}

std::vector<std::vector<int32_t>> schedule(const Graph& graph, const std::vector<Step>& steps,
                                           const std::vector<Hash>& kernels, const std::vector<NodeId>& homes) {
  auto [followers, waiting] = find_dependencies(graph, steps);
  using Turn = std::pair<int64_t, int32_t>;
  using Turns = std::priority_queue<Turn, std::vector<Turn>, std::greater<>>;
  Turns ready;
  // The steps that are ready, by kernel: those that need no more memory for running early, and the others.
  struct Alike {
    Turns free, bound;
  };
  std::unordered_map<Hash, Alike, Hash::Hasher> alike;
  // A GPU runs a step ahead only once all that shares its launch is recorded. So updates come last, and no step is
  // pulled far ahead of a product.
  const bool is_gpu = graph.capabilities.is_gpu();
  const auto priority_of = [&](const Step& step) {
    return int64_t{step.priority} + (is_gpu && step.updates ? graph.size() : 0);
  };
  std::set<int64_t> fences{INT64_MAX};
  for (const Step& step : steps) {
    if (is_gpu && step.multiplies()) fences.insert(priority_of(step));
  }
  const auto make_ready = [&](int32_t id) {
    const Turn turn(priority_of(steps[id]), id);
    ready.push(turn);
    const bool is_free = std::ranges::none_of(steps[id].accesses, [&](const Access& access) {
      return access.writes && access.node != kNoNode && graph[homes[access.node]].slot == kNoSlot &&
             product(graph[access.node].shape) > kSmallTemporary;
    });
    if (!steps[id].product) (is_free ? alike[kernels[id]].free : alike[kernels[id]].bound).push(turn);
  };
  for (int32_t id = 0; id < std::ssize(steps); ++id) {
    if (waiting[id] == 0) make_ready(id);
  }

  std::vector<std::vector<int32_t>> launches;
  std::vector<bool> done(steps.size());
  for (; !ready.empty();) {
    const auto [priority, first] = ready.top();
    ready.pop();
    if (done[first]) continue;
    std::vector<int32_t> launch;
    const auto pull = [&](Turns& turns, int64_t horizon) {
      for (; !turns.empty() && turns.top().first <= horizon; turns.pop()) launch.push_back(turns.top().second);
    };
    if (steps[first].product) {
      launch.push_back(first);
    } else {
      pull(alike[kernels[first]].free, std::max(priority + kFurthestPull, *fences.upper_bound(priority)));
      pull(alike[kernels[first]].bound, priority + kFurthestPull);
    }
    std::ranges::sort(launch);
    for (const int32_t id : launch) {
      done[id] = true;
      for (const int32_t follower : followers[id]) {
        if (--waiting[follower] == 0) make_ready(follower);
      }
    }
    launches.push_back(std::move(launch));
  }
  SINTER_ASSERT(std::ranges::count(done, false) == 0, "the steps wait for one another");
  return launches;
}

}  // namespace sinter::plan
