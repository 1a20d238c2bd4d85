#include "plan/plan.h"

#include <algorithm>
#include <iostream>
#include <unordered_set>

#include "base/error.h"
#include "base/settings.h"
#include "plan/arena.h"
#include "plan/frugal.h"
#include "plan/fuse.h"
#include "plan/lower.h"
#include "plan/place.h"
#include "plan/recompute.h"
#include "plan/schedule.h"
#include "plan/survey.h"

namespace sinter::plan {
namespace {

// Past this many, kernels that no plan uses are unloaded.
constexpr size_t kMostIdleKernels = 2048;

void print_group(const Graph& graph, const Group& group) {
  std::string out = text("kernel for %", group.root, '\n');
  for (size_t i = group.sites.size(); i-- > 0;) {
    const Site& site = group.sites[i];
    if (site.same_as != kNoSite || (graph[site.node].shape.empty() && site.node != group.root)) continue;
    const bool stored = std::ranges::count(group.stores, site.node, &Store::node) > 0;
    out += text(site.computed ? (stored ? "  store " : "        ") : "  load  ", describe(graph, site.node), '\n');
  }
  std::cerr << out;
}

const char* builder_of(const Step& step) { return step.product ? "library" : kernel::name_of(step.spec.builder); }

std::vector<int32_t> origins_of(const Graph& graph, const Group& group) {
  std::vector origins{graph[group.root].origin};
  for (const Site& site : group.sites) {
    if (site.computed && graph[site.node].origin != origins.back()) origins.push_back(graph[site.node].origin);
  }
  return origins;
}

std::string label_of(const Graph& graph, const Step& step, size_t count) {
  Dims extents;
  for (int axis = 0; axis < kernel::kAxes; ++axis)
    extents.push_back(step.parameters[extent_parameter(kernel::Axis(axis))]);
  return text(builder_of(step), ' ', to_string(extents), " x", count, ", ", step.accesses.size(), " buffers, for ",
              describe(graph, step.root));
}

Binding binding_of(const Access& access, const Graph& graph, const std::vector<NodeId>& homes, const Arena& arena) {
  if (access.node == kNoNode) return {kStatusSlot, access.offset.constant * bytes_of(DType::I64)};
  const NodeId home = homes[access.node];
  const Node& node = graph[home];
  const int64_t offset = access.offset.constant * bytes_of(node.dtype);
  if (node.slot == kNoSlot) return {kArenaSlot, arena.offsets[home] + offset};
  return {node.slot, offset + (node.primitive == Primitive::Input ? node.number : 0)};
}

Use use_of(const Access& access, const Graph& graph, const std::vector<NodeId>& homes, const Arena& arena) {
  if (access.node == kNoNode || graph[homes[access.node]].slot != kNoSlot) return {access.writes};
  const NodeId home = homes[access.node];
  return {access.writes, home, arena.offsets[home], stored_bytes(graph[home])};
}

target::Reach reach_of(const Access& access, const Graph& graph) {
  if (access.node == kNoNode) return {0, bytes_of(DType::I64), DType::I64};
  const Node& node = graph[access.node];
  const int64_t size = bytes_of(node.dtype);
  return {-access.offset.constant * size, span_of(node.shape, node.strides) * size, node.dtype};
}

void add_conduct(Conduct& conduct, const Step& step, const Graph& graph, const std::vector<NodeId>& homes,
                 const Arena& arena) {
  conduct.origin = std::max(conduct.origin, graph[step.root].origin);
  conduct.updates = conduct.updates || step.updates;
  conduct.checks = graph[step.root].primitive == Primitive::Check;
  for (const Access& access : step.accesses) {
    if (access.node == kNoNode) {
      conduct.touches.push_back({kStatusSlot, 0, 1, access.writes});
    } else if (const NodeId home = homes[access.node]; graph[home].slot == kNoSlot) {
      const int64_t bytes = stored_bytes(graph[home]);
      conduct.touches.push_back({kArenaSlot, arena.offsets[home], arena.offsets[home] + bytes, access.writes});
    } else if (graph[home].slot != kScalarSlot) {
      conduct.touches.push_back({graph[home].slot, 0, 1, access.writes});
      // A buffer is not known before the instruction that gives it its final value.
      conduct.origin = std::max(conduct.origin, graph[home].origin);
    }
  }
}

}  // namespace

size_t Plan::footprint() const {
  size_t bytes = sizeof(Plan) + parameters.size() * sizeof(int64_t) + uses.size() * sizeof(Use) +
                 bindings.size() * (sizeof(Binding) + sizeof(target::Reach)) + launches.size() * sizeof(target::Launch);
  for (const Label& label : labels) bytes += sizeof(Label) + label.origins.capacity() * sizeof(int32_t);
  return bytes;
}

bool Planner::has_kernels_for(const Draft& draft) const {
  return std::ranges::all_of(draft.keys, [&](const Hash& key) { return kernels_.contains(key); });
}

void Planner::load_kernels(const Draft& draft) {
  if (kernels_.size() > kMostIdleKernels) {
    std::erase_if(kernels_, [](const auto& entry) { return entry.second.use_count() == 1; });
  }
  std::unordered_set<Hash, Hash::Hasher> seen;
  std::vector<Hash> missing;
  std::vector<const kernel::Spec*> specs;
  for (size_t i = 0; i < draft.steps.size(); ++i) {
    if (kernels_.contains(draft.keys[i]) || !seen.insert(draft.keys[i]).second) continue;
    missing.push_back(draft.keys[i]);
    specs.push_back(&draft.steps[i].spec);
  }
  if (specs.empty()) return;
  const target::Kernels kernels = target_.compile(specs, draft.threads, compiled_);
  for (size_t i = 0; i < missing.size(); ++i) kernels_[missing[i]] = kernels[i];
}

Draft Planner::draft(Graph& graph, int threads) const {
  Draft draft{graph, threads};
  recompute(graph);
  fuse(graph, survey(graph), [&](Group& group) {
    if (settings().debug(Debug::Fusion)) print_group(graph, group);
    draft.steps.push_back(lower(graph, group));
    draft.steps.back().origins = origins_of(graph, group);
  });
  std::ranges::reverse(draft.steps);
  draft.homes = place(graph, draft.steps);
  for (Step& step : draft.steps) {
    set_blocks(target_, step.spec, step.parameters.data(), step.cost, threads);
    draft.keys.push_back(step.spec.hash());
  }
  draft.launches = graph.budget > 0 ? schedule_frugally(graph, draft.steps, draft.homes)
                                    : schedule(graph, draft.steps, draft.keys, draft.homes);
  return draft;
}

Plan Planner::finish(const Draft& draft) {
  const auto& [graph, threads, steps, homes, keys, launches] = draft;
  const Arena arena = pack(graph, steps, launches, homes);
  load_kernels(draft);

  Plan plan{.arena_bytes = arena.bytes};
  std::vector<Conduct> conducts;
  for (const std::vector<int32_t>& members : launches) {
    const Step& first = steps[members.front()];
    target::Launch launch{.kernel = kernels_.at(keys[members.front()]),
                          .first_parameter = static_cast<uint32_t>(plan.parameters.size()),
                          .parameters_each = static_cast<uint32_t>(first.parameters.size()),
                          .first_buffer = static_cast<uint32_t>(plan.bindings.size()),
                          .buffers_each = static_cast<uint32_t>(first.accesses.size()),
                          .product = first.product};
    Conduct& conduct = conducts.emplace_back();
    Label& label = plan.labels.emplace_back(builder_of(first));
    for (const int32_t member : members) {
      const Step& step = steps[member];
      const int64_t instances = launch.kernel->instances(step.parameters.data());
      launch.ends.push_back(instances + (launch.ends.empty() ? 0 : launch.ends.back()));
      launch.cost += step.cost;
      label.bytes = launch.bytes += step.bytes;
      label.flops += step.flops;
      label.origins.insert(label.origins.end(), step.origins.begin(), step.origins.end());
      plan.parameters.insert(plan.parameters.end(), step.parameters.begin(), step.parameters.end());
      for (const Access& access : step.accesses) {
        plan.bindings.push_back(binding_of(access, graph, homes, arena));
        plan.reaches.push_back(reach_of(access, graph));
        if (graph.budget > 0) plan.uses.push_back(use_of(access, graph, homes, arena));
      }
      add_conduct(conduct, step, graph, homes, arena);
    }
    if (launch.ends.back() > INT32_MAX)
      fail("a kernel would have ", launch.ends.back(), " tiles, and the limit is 2^31.");
    plan.cost += launch.cost;
    plan.effort += launch.effort();
    plan.launches.push_back(std::move(launch));
    for (const auto& [slot, begin, end, writes] : conduct.touches) {
      if (slot >= std::ssize(plan.written_by)) plan.written_by.resize(slot + 1);
      if (writes) plan.written_by[slot] = static_cast<uint32_t>(plan.launches.size());
    }
    plan.bytes_moved += label.bytes;
    std::ranges::sort(label.origins);
    label.origins.erase(std::ranges::unique(label.origins).begin(), label.origins.end());
    if (settings().debug(Debug::Time)) label.text = label_of(graph, first, members.size());
  }
  if (graph.capabilities.is_gpu()) mark_hazards(conducts, plan.launches);
  plan.stages = divide(conducts, plan.launches, graph.capabilities.is_gpu());
  return plan;
}

}  // namespace sinter::plan
