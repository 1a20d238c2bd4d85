// Follows positions backwards through the primitives: where a node's operands are read, given where it is computed.
#pragma once

#include <queue>
#include <utility>

#include "plan/group.h"

namespace sinter::plan {

class Sites {
 public:
  Sites(const Graph& graph, Group& group) : graph_(graph), group_(group) {}

  // Lays out the index space for a kernel whose last node is `root`, and adds the root's site and its stores.
  void start(NodeId root);
  // Adds a partial reduction that shares the root's pass.
  void start_sibling(NodeId sibling);
  // Marks the site as computed here, and adds the sites of its node's operands.
  void expand(SiteId id);

  bool done() const { return waiting_.empty(); }
  // The distinct sites of the latest node that is neither computed nor loaded yet.
  SmallVector<SiteId, 4> next();

 private:
  int32_t keep(Position position);
  SiteId add(NodeId node, int32_t position, int32_t bound, Reuse reuse);
  Position add_parts(const Dims& shape, const Dims& order, kernel::Axis axis);
  Position follow_mapping(SiteId id, size_t first_index, const Dims& target);
  void expand_gather(SiteId id);
  void expand_reduce(SiteId id);
  void expand_unrolled(SiteId id);
  void expand_contract(SiteId id);
  int32_t add_bound(const Bound& bound);
  void start_scatter(NodeId root);
  void start_attention(NodeId root);

  const Graph& graph_;
  Group& group_;
  int32_t taps_ = 1;  // of the sites that are being added
  std::priority_queue<std::pair<NodeId, SiteId>> waiting_;
};

}  // namespace sinter::plan
