#include "plan/fuse.h"

#include <algorithm>

#include "plan/footprint.h"
#include "plan/reduction.h"
#include "plan/sites.h"

namespace sinter::plan {
namespace {

using kernel::Builder;

// Larger kernels run out of registers and compile slowly, and gain nothing more.
constexpr size_t kMostSites = 192;
// What lies under an unrolled reduction is repeated for each tap, and would be that much larger to store.
constexpr size_t kMostUnrolledSites = 4096;
constexpr size_t kMostStores = 12;
// A node that nothing else needs may be computed at this many positions, such as at each of an LSTM's gates.
constexpr size_t kMostPositions = 4;
// From this length on, reading a reduction's operand well matters more than a trip of its result through memory.
constexpr int64_t kLongColumn = 4;
// In instructions.
constexpr int32_t kFurthestEpilogue = 16;

class Fuser {
 public:
  Fuser(const Graph& graph, const std::vector<Facts>& facts) : graph_(graph), facts_(facts), states_(graph.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      states_[id] = {.waiting = facts[id].uses, .needed = node.slot != kNoSlot || node.primitive == Primitive::Check};
    }
  }

  void run(const std::function<void(Group&)>& emit) {
    for (NodeId id = graph_.size(); id-- > 0;) {
      const Primitive primitive = graph_[id].primitive;
      if (!facts_[id].live || !states_[id].needed || states_[id].placed) continue;
      if (primitive == Primitive::Input || primitive == Primitive::Empty) continue;
      if (primitive == Primitive::Result) {
        states_[graph_[id].operands[0]].needed = true;
        continue;
      }
      Group group;
      grow(id, group);
      emit(group);
    }
  }

 private:
  struct State {
    int32_t waiting = 0;  // uses by nodes that are in no group yet
    bool needed = false;  // in memory
    bool placed = false;
  };

  void place(NodeId id) {
    states_[id].placed = true;
    for (const NodeId operand : graph_[id].operands) {
      if (operand != kNoNode) --states_[operand].waiting;
    }
  }

  void grow(NodeId root, Group& group) {
    Sites sites(graph_, group);
    sites.start(root);
    place(root);
    if (graph_[root].primitive == Primitive::Scatter) states_[graph_[root].operands[0]].needed = true;
    for (NodeId id = root - 1; graph_[id + 1].primitive == Primitive::Reduce && graph_[id + 1].with_last; --id) {
      if (!facts_[id].live || states_[id].placed) continue;
      sites.start_sibling(id);
      place(id);
    }
    while (!sites.done()) {
      const auto ids = sites.next();
      const NodeId id = group.sites[ids.front()].node;
      State& state = states_[id];
      if (!facts_[id].inlined && !admit(group, ids)) {
        state.needed = true;
        continue;
      }
      if (state.needed) group.stores.push_back({id, ids.front(), group.sites[ids.front()].position});
      for (const SiteId site : ids) sites.expand(site);
      if (state.waiting == 0) place(id);
    }
  }

  // Whether the group computes the node at these sites. It may reshape the group to that end.
  bool admit(Group& group, const SmallVector<SiteId, 4>& ids) {
    const Site& site = group.sites[ids.front()];
    const Node& node = graph_[site.node];
    const State& state = states_[site.node];
    const bool is_sum =
        (node.primitive == Primitive::Reduce && !node.unrolled) || node.primitive == Primitive::Contract;
    const bool is_elementwise =
        (node.primitive >= Primitive::Constant && node.primitive <= Primitive::Gather) || node.unrolled;
    if (state.waiting > 0 || node.pinned || node.chunk > 0 || (!is_sum && !is_elementwise)) return false;
    if (group.sites.size() >= (site.taps > 1 ? kMostUnrolledSites : kMostSites)) return false;
    if (outgrows_budget(graph_, facts_, group, site.node, state.needed)) return false;
    // A sum of many products is then added up as they are made, and not kept until the last.
    if (group.builder == Builder::Matmul && facts_[site.node].follows_product && site.reuse == Reuse::Once &&
        node.op == Op::Add && !graph_.capabilities.is_gpu()) {
      return false;
    }
    if (node.unrolled && (ids.size() > 1 || crosses_layout(group, site))) return false;
    if (is_elementwise && !state.needed && ids.size() <= std::max<size_t>(kMostPositions, site.taps) &&
        std::ranges::all_of(ids, [&](SiteId id) { return group.sites[id].reuse == Reuse::Once; })) {
      return true;
    }

    // Anything else must be computed exactly once for each of its elements.
    if (ids.size() > 1 || site.bound >= 0 || site.reuse == Reuse::Operand || group.builder >= Builder::Scan)
      return false;
    if (state.needed && group.stores.size() >= kMostStores) return false;
    const auto covered = group.space.cover(group.positions[site.position], node.shape);
    if (!covered) return false;
    if (is_sum && should_not_wait(node, graph_[group.root])) return false;
    if (is_sum && node.primitive == Primitive::Reduce && crosses_layout(group, site)) return false;
    const bool is_plain = group.builder == Builder::Sweeps && group.space.parts_of(kernel::kDepth).empty();
    // If it is stored anyway, it is better made as its product's epilogue.
    if (state.needed && facts_[site.node].follows_product && !is_plain) return false;
    if (covered->size() == points_of(group).size()) return is_elementwise || is_plain;
    return node.primitive != Primitive::Contract && admit_per_row(group, site.node, *covered);
  }

  // On a GPU, a long sum that waited for a distant epilogue could not run while the host records.
  bool should_not_wait(const Node& sum, const Node& root) const {
    return graph_.capabilities.is_gpu() && root.origin > sum.origin + kFurthestEpilogue &&
           graph_[sum.operands[0]].chunk == 0;
  }

  // Whether the site is a reduction of columns, and the group would walk its operand across their layout.
  bool crosses_layout(const Group& group, const Site& site) const {
    const Node& node = graph_[site.node];
    if (group.space.parts().empty() || reduces_rows(graph_[node.operands[0]], node.dims)) return false;
    if (product(pick(graph_[node.operands[0]].shape, node.dims)) < kLongColumn) return false;
    const Linear offset = group.space.offset(group.positions[site.position], node.strides);
    const Dims minor = group.space.parts_of(group.minor);
    const int64_t innermost = node.unrolled && !minor.empty() ? minor.back() : group.space.parts().back();
    return offset.factor_of(static_cast<AtomId>(innermost)) > 1;
  }

  // The parts over which the group's elementwise work ranges.
  static Dims points_of(const Group& group) {
    Dims parts;
    for (const int64_t part : group.space.parts()) {
      const kernel::Axis axis = group.space[static_cast<AtomId>(part)].axis;
      if (axis != kernel::kSplit && (axis != kernel::kDepth || group.builder != Builder::Matmul)) parts.push_back(part);
    }
    return parts;
  }

  // For a node that is the same along all parts but `covered`, such as the mean in a layer norm.
  bool admit_per_row(Group& group, NodeId id, const Dims& covered) {
    if (group.builder != Builder::Sweeps || graph_[group.root].chunk > 0) return false;
    Space& space = group.space;
    Dims others;
    for (const int64_t part : space.parts()) {
      if (!std::ranges::binary_search(covered, part)) others.push_back(part);
    }
    const Node& node = graph_[id];
    const Dims depth = space.parts_of(kernel::kDepth);
    if (!depth.empty()) {
      if (others != depth) return false;
      return node.primitive != Primitive::Reduce ||
             product(pick(graph_[node.operands[0]].shape, node.dims)) == space.volume(depth);
    }
    if (facts_[id].row_length != space.volume(others)) return false;
    for (const int64_t part : others) space[static_cast<AtomId>(part)].axis = kernel::kDepth;
    group.minor = others.back() == space.parts().back() ? kernel::kDepth : kernel::kColumn;
    return true;
  }

  const Graph& graph_;
  const std::vector<Facts>& facts_;
  std::vector<State> states_;
};

}  // namespace

void fuse(const Graph& graph, const std::vector<Facts>& facts, const std::function<void(Group&)>& emit) {
  Fuser(graph, facts).run(emit);
}

}  // namespace sinter::plan
