#include "plan/footprint.h"

#include <algorithm>
#include <set>

namespace sinter::plan {
namespace {

// The memory that a kernel touches. A buffer's old and new values count once.
class Footprint {
 public:
  Footprint(const Graph& graph, const std::vector<Facts>& facts) : graph_(graph), facts_(facts) {}

  void add(NodeId id) {
    const Node& node = graph_[id];
    if (seen_.insert(node.slot == kNoSlot ? id : ~node.slot).second) bytes_ += stored_bytes(node);
  }
  void add_read(NodeId id) { facts_[id].inlined ? add_operands(id) : add(id); }
  void add_operands(NodeId id) {
    for (const NodeId operand : graph_[id].operands) add_read(operand);
  }
  int64_t bytes() const { return bytes_; }

 private:
  const Graph& graph_;
  const std::vector<Facts>& facts_;
  std::set<int32_t> seen_;
  int64_t bytes_ = 0;
};

}  // namespace

bool outgrows_budget(const Graph& graph, const std::vector<Facts>& facts, const Group& group, NodeId node,
                     bool is_stored) {
  if (graph.budget == 0 || graph.keeps_kernels || graph[node].origin == graph[group.root].origin) return false;
  Footprint loading(graph, facts);
  for (const Store& store : group.stores) loading.add(store.node);
  for (const Site& site : group.sites) {
    if (!site.computed && site.same_as == kNoSite && site.node != node) loading.add_read(site.node);
  }
  Footprint computing = loading;
  loading.add(node);
  if (is_stored) computing.add(node);
  computing.add_operands(node);
  // The other half is for the next kernel's operands, which are fetched meanwhile.
  return computing.bytes() > std::max(loading.bytes(), graph.budget / 2);
}

}  // namespace sinter::plan
