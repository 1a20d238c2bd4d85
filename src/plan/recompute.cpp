#include "plan/recompute.h"

#include <algorithm>

#include "plan/survey.h"

namespace sinter::plan {
namespace {

// Of the expression that stands for one value. A node counts once for each way that leads to it.
constexpr int kMostCost = 160;
constexpr size_t kMostNodes = 128;
// A value may keep others alive that are this many times smaller, such as a norm's statistics.
constexpr int64_t kMuchSmaller = 16;
// A value waits long if this many products lie between two of its uses.
constexpr int32_t kLeastProducts = 2;
// A value that the budget holds more often than this is not worth a launch.
constexpr int64_t kMostInBudget = 4096;

class Recomputer {
 public:
  explicit Recomputer(const Graph& graph) : graph_(graph), facts_(count_uses(graph)), lives_(graph.size()) {
    int32_t products = 0;
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      lives_[id] = {.source = is_view(node) ? lives_[node.operands[0]].source : id, .products_at_last_use = products};
      if (!facts_[id].live || is_view(node)) continue;
      for (const NodeId operand : node.operands) {
        if (operand == kNoNode) continue;
        Life& life = lives_[lives_[operand].source];
        if (products - life.products_at_last_use >= kLeastProducts) life.late_use = id;
        life.last_use = id;
        life.products_at_last_use = products;
      }
      products += node.primitive == Primitive::Contract ? 1 : 0;
    }
    for (NodeId id = 0; id < graph.size(); ++id) choose(id);
  }

  std::vector<Node> rewrite() && {
    for (NodeId begin = 0, end = 0; begin < graph_.size(); begin = end) {
      // Reductions that share a pass stay next to one another, so all their operands are repeated first.
      do {
        for (const NodeId operand : graph_[end].operands) {
          if (is_late(end, operand)) again(operand, graph_[begin].origin);
        }
        ++end;
      } while (end < graph_.size() && graph_[end].with_last && graph_[end].primitive == Primitive::Reduce);
      for (NodeId id = begin; id < end; ++id) {
        Node node = graph_[id];
        for (NodeId& operand : node.operands) {
          if (operand != kNoNode) operand = is_late(id, operand) ? lives_[operand].repetition : lives_[operand].number;
        }
        lives_[id].number = add(std::move(node));
      }
    }
    return std::move(nodes_);
  }

 private:
  struct Life {
    NodeId source;  // itself, unless it is a view
    int32_t products_at_last_use = 0;
    NodeId last_use = 0;
    NodeId late_use = INT32_MAX;  // the first after its last long wait
    bool is_chosen = false;
    bool is_repeated = false;  // it is chosen, or part of a chosen one's expression
    // Among the new nodes.
    NodeId number = kNoNode, repetition = kNoNode;
  };

  void choose(NodeId id) {
    if (graph_[id].primitive != Primitive::Map || lives_[id].late_use == INT32_MAX) return;
    if (stored_bytes(graph_[id]) * kMostInBudget < graph_.budget) return;
    expression_.clear();
    cost_ = 0;
    lives_[id].is_chosen = collect(id, id);
    if (!lives_[id].is_chosen) return;
    for (const NodeId node : expression_) lives_[node].is_repeated = true;
  }

  bool collect(NodeId id, NodeId value) {
    const Node& node = graph_[id];
    const bool is_cheap = (node.primitive >= Primitive::Constant && node.primitive <= Primitive::Map) || is_view(node);
    if (!is_cheap || node.pinned || node.slot != kNoSlot) return false;
    expression_.push_back(id);
    cost_ += node.primitive == Primitive::Map ? info(node.op).cost : 0;
    return cost_ <= kMostCost && expression_.size() <= kMostNodes &&
           std::ranges::all_of(node.operands,
                               [&](NodeId operand) { return is_at_hand(operand, value) || collect(operand, value); });
  }

  bool is_at_hand(NodeId id, NodeId value) const {
    const Life& life = lives_[lives_[id].source];
    const Node& source = graph_[life.source];
    return !life.is_chosen && (source.slot != kNoSlot || life.last_use >= lives_[value].late_use ||
                               stored_bytes(source) * kMuchSmaller <= stored_bytes(graph_[value]));
  }

  bool is_late(NodeId user, NodeId operand) const {
    if (operand == kNoNode) return false;
    const Life& life = lives_[lives_[operand].source];
    return facts_[user].live && !is_view(graph_[user]) && life.is_chosen && user >= life.late_use;
  }

  NodeId again(NodeId id, int32_t origin) {
    if (!lives_[lives_[id].source].is_repeated) return lives_[id].number;
    if (lives_[id].repetition != kNoNode) return lives_[id].repetition;
    Node node = graph_[id];
    node.origin = origin;
    node.slot = kNoSlot;
    for (NodeId& operand : node.operands) operand = again(operand, origin);
    return lives_[id].repetition = add(std::move(node));
  }

  NodeId add(Node node) {
    nodes_.push_back(std::move(node));
    return static_cast<NodeId>(nodes_.size() - 1);
  }

  const Graph& graph_;
  std::vector<Facts> facts_;
  std::vector<Life> lives_;
  std::vector<NodeId> expression_;  // that is being tried
  int cost_ = 0;
  std::vector<Node> nodes_;
};

}  // namespace

void recompute(Graph& graph) {
  if (graph.budget > 0 && !graph.keeps_kernels) graph.replace_nodes(Recomputer(graph).rewrite());
}

}  // namespace sinter::plan
