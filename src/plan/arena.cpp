#include "plan/arena.h"

#include "base/range_allocator.h"

namespace sinter::plan {

Arena pack(const Graph& graph, const std::vector<Step>& steps, const std::vector<std::vector<int32_t>>& launches,
           const std::vector<NodeId>& homes) {
  const auto for_each_temporary = [&](size_t launch, auto visit) {
    for (const int32_t step : launches[launch]) {
      for (const Access& access : steps[step].accesses) {
        if (access.node != kNoNode && graph[homes[access.node]].slot == kNoSlot) visit(homes[access.node]);
      }
    }
  };
  const auto bytes_of_node = [&](NodeId id) { return round_up(stored_bytes(graph[id]), target::kAlignment); };
  std::vector<size_t> last_use(graph.size());
  for (size_t launch = 0; launch < launches.size(); ++launch) {
    for_each_temporary(launch, [&](NodeId id) { last_use[id] = launch; });
  }

  Arena arena{0, std::vector<int64_t>(graph.size(), -1)};
  RangeAllocator free;
  for (size_t launch = 0; launch < launches.size(); ++launch) {
    for_each_temporary(launch, [&](NodeId id) {
      if (arena.offsets[id] >= 0) return;
      const int64_t bytes = bytes_of_node(id);
      const auto reused = free.take(bytes);
      arena.offsets[id] = reused ? *reused : free.take_ending_at(arena.bytes);
      if (!reused) arena.bytes = arena.offsets[id] + bytes;
    });
    for_each_temporary(launch, [&](NodeId id) {
      if (last_use[id] != launch) return;
      free.give(arena.offsets[id], bytes_of_node(id));
      last_use[id] = launches.size();
    });
  }
  return arena;
}

}  // namespace sinter::plan
