#include "plan/place.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "plan/lower.h"

namespace sinter::plan {
namespace {

using StepId = int32_t;
constexpr StepId kNoStep = -1;
// In elements.
constexpr int64_t kLargestPutOff = 16384;

class Placer {
 public:
  Placer(Graph& graph, std::vector<Step>& steps)
      : graph_(graph),
        steps_(steps),
        writer_(graph.size(), kNoStep),
        readers_(graph.size()),
        heir_(graph.size(), kNoNode),
        before_check_(steps.size()),
        before_product_(steps.size()) {
    for (StepId id = 0; id < std::ssize(steps); ++id) {
      for (const Access& access : steps[id].accesses) {
        if (access.node == kNoNode) continue;
        access.writes ? void(writer_[access.node] = id) : readers_[access.node].push_back(id);
      }
      if (const NodeId base = base_of(steps[id].root); base != kNoNode) readers_[base].push_back(id);
    }
    order_checks();
  }

  std::vector<NodeId> run() {
    const NodeId count = graph_.size();
    std::map<int32_t, NodeId> old_values;
    for (NodeId id = 0; id < count; ++id) {
      if (graph_[id].primitive == Primitive::Input && graph_[id].slot >= kFirstBufferSlot)
        old_values[graph_[id].slot] = id;
      if (writer_[id] != kNoStep && base_of(id) != kNoNode) try_in_place(id);
    }
    for (NodeId id = 0; id < count; ++id) {
      if (writer_[id] == kNoStep || heir_[id] != kNoNode) continue;
      const auto old = old_values.find(graph_[id].slot);
      place_chain(id, old == old_values.end() ? kNoNode : old->second);
    }
    std::vector<NodeId> homes(graph_.size());
    std::iota(homes.begin(), homes.end(), 0);
    for (const auto& [node, home] : shared_) homes[node] = home;
    for (Step& step : steps_) {
      step.updates = std::ranges::any_of(step.accesses, [&](const Access& access) {
        return access.writes && access.node != kNoNode && old_values.contains(graph_[homes[access.node]].slot);
      });
    }
    return homes;
  }

 private:
  NodeId base_of(NodeId id) const {
    return graph_[id].primitive == Primitive::Scatter ? graph_[id].operands[0] : kNoNode;
  }

  // Checks run in the order in which they were recorded. Marks the steps that they, and products, wait for.
  void order_checks() {
    StepId next = kNoStep;
    for (auto id = static_cast<StepId>(steps_.size()); id-- > 0;) {
      if (graph_[steps_[id].root].primitive == Primitive::Check) {
        next == kNoStep ? void(last_check_ = id) : steps_[next].after.push_back(id);
        next = id;
        before_check_[id] = true;
      }
      const auto mark = [&](NodeId node) {
        if (node == kNoNode || writer_[node] == kNoStep || writer_[node] == id) return;
        if (before_check_[id]) before_check_[writer_[node]] = true;
        if (before_product_[id] || steps_[id].multiplies()) before_product_[writer_[node]] = true;
      };
      for (const Access& access : steps_[id].accesses) mark(access.node);
      mark(base_of(steps_[id].root));
    }
  }

  // Whether each point of the step reads `old`, if at all, only at the element of `next` that it writes.
  bool reads_in_step(const Step& step, NodeId old, NodeId next) const {
    const auto written =
        std::ranges::find_if(step.accesses, [&](const Access& a) { return a.writes && a.node == next; });
    const bool is_pointwise =
        step.spec.builder != kernel::Builder::Scatter && step.spec.builder < kernel::Builder::Attention;
    return std::ranges::all_of(step.accesses, [&](const Access& access) {
      return access.node != old || (is_pointwise && access.offset == written->offset);
    });
  }

  bool may_overwrite(NodeId old, NodeId next) const {
    const StepId writer = writer_[next];
    return std::ranges::all_of(readers_[old], [&](StepId reader) {
      if (reader == writer) return reads_in_step(steps_[writer], old, next);
      return reader < writer && (before_check_[reader] || !before_check_[writer]);
    });
  }

  void wait_for_readers(StepId step, NodeId old) {
    for (const StepId reader : readers_[old]) {
      if (reader != step) steps_[step].after.push_back(reader);
    }
  }

  void try_in_place(NodeId scatter) {
    const NodeId base = base_of(scatter);
    if (graph_[base].slot != kNoSlot || !may_overwrite(base, scatter)) return;
    heir_[base] = scatter;
    // The middle pieces of a concatenation wait only for the first, and the last waits for them all.
    std::vector<StepId>& after = steps_[writer_[scatter]].after;
    const auto is_middle = [&](NodeId id) {
      return graph_[id].primitive == Primitive::Scatter && graph_[id].with_last;
    };
    if (is_middle(scatter) && is_middle(base)) {
      after = steps_[writer_[base]].after;
      return;
    }
    for (NodeId piece = base; writer_[piece] != kNoStep; piece = base_of(piece)) {
      after.push_back(writer_[piece]);
      if (!is_middle(piece)) break;
    }
    wait_for_readers(writer_[scatter], base);
  }

  // A node with no step of its own that stands for the same memory as `like`, or for that in `slot`.
  NodeId add_stand_in(NodeId like, int32_t slot) {
    const Node& node = graph_[like];
    graph_.origin = node.origin;
    return graph_
        .add({.primitive = Primitive::Empty,
              .dtype = node.dtype,
              .slot = slot,
              .shape = node.shape,
              .strides = node.strides})
        .id;
  }

  StepId add_copy(NodeId from, NodeId to, NodeId priority) {
    steps_.push_back(copy_step(graph_, from, to));
    steps_.back().priority = priority;
    steps_.back().origins = {graph_[to].origin};
    return static_cast<StepId>(steps_.size() - 1);
  }

  // Places `last`, and the values before it that scatters turn into it. `old` is what its buffer holds now.
  void place_chain(NodeId last, NodeId old) {
    NodeId first = last;
    NodeId source = kNoNode;  // what the first scatter must start from a copy of
    // A GPU runs ahead only up to the first update, so a small one, such as a batch norm's, is put off.
    bool is_early = before_check_[writer_[last]] || (graph_.capabilities.is_gpu() && before_product_[writer_[last]] &&
                                                     product(graph_[last].shape) <= kLargestPutOff);
    for (NodeId base = base_of(first); base != kNoNode; base = base_of(first)) {
      if (heir_[base] != first) source = base;
      if (heir_[base] != first || writer_[base] == kNoStep) break;
      first = base;
      is_early = is_early || before_check_[writer_[first]];
      shared_.emplace_back(first, last);
    }
    StepId opener = writer_[first];
    const bool overwrites = old != kNoNode && !is_early && may_overwrite(old, first) &&
                            (source == kNoNode || source == old || std::ranges::count(readers_[old], opener) == 0);
    if (source != kNoNode && (!overwrites || source != old)) {
      const NodeId start = add_stand_in(last, kNoSlot);
      shared_.emplace_back(start, last);
      const StepId copy = add_copy(source, start, first);
      steps_[std::exchange(opener, copy)].after.push_back(copy);
    }
    if (old == kNoNode) return;
    if (!overwrites) {
      const int32_t slot = std::exchange(graph_[last].slot, kNoSlot);
      opener = add_copy(last, add_stand_in(last, slot), INT32_MAX);
    }
    wait_for_readers(opener, old);
    if (last_check_ != kNoStep) steps_[opener].after.push_back(last_check_);
  }

  Graph& graph_;
  std::vector<Step>& steps_;
  std::vector<StepId> writer_;
  std::vector<SmallVector<StepId, 2>> readers_;
  std::vector<NodeId> heir_;  // the scatter that takes over the node's memory
  std::vector<bool> before_check_, before_product_;
  StepId last_check_ = kNoStep;
  std::vector<std::pair<NodeId, NodeId>> shared_;
};

}  // namespace

std::vector<NodeId> place(Graph& graph, std::vector<Step>& steps) { return Placer(graph, steps).run(); }

}  // namespace sinter::plan
