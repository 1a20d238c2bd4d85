#include "plan/lower.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <map>

#include "plan/library.h"
#include "plan/loops.h"

namespace sinter::plan {
namespace {

using kernel::Axis;
using kernel::Builder;
using kernel::Form;
using kernel::Id;
using kernel::kNone;

// What moving one element to or from memory costs, in the units of kernel/op.h.
constexpr int kAccessCost = 3;
// A block may reach this far past an axis's end without leaving 32 bits.
constexpr int64_t kMostNarrow = INT32_MAX - 65536;

class Lowering {
 public:
  Lowering(const Graph& graph, Group& group)
      : graph_(graph),
        group_(group),
        space_(group.space),
        linears_(group.sites.size()),
        values_(group.sites.size(), kNone),
        masks_(group.bounds.size(), kNone),
        atoms_(space_.size(), kNone) {}

  Step run() && {
    find_linears();
    declare_axes();
    for (const SiteId operand : group_.operands) add_operand(operand);
    const int64_t operand_cost = std::exchange(cost_, 0);
    // The root's store is the last, as the builders expect; attention's are in the order of its results.
    for (size_t i = 0; i < group_.stores.size(); ++i) {
      add_store(spec_.builder >= Builder::Attention ? i : group_.stores.size() - 1 - i);
    }
    estimate(operand_cost);
    if (spec_.builder == Builder::Matmul && graph_[group_.anchor].for_library && is_strided())
      step_.product = plain_product(step_, loops_);
    return std::move(step_);
  }

 private:
  const Node& node_at(SiteId id) const { return graph_[group_.sites[id].node]; }

  // Whether every offset is a sum over the loops, with no quotient or index in it.
  bool is_strided() const {
    return std::ranges::all_of(step_.accesses, [&](const Access& access) {
      return std::ranges::all_of(access.offset.terms,
                                 [&](const auto& term) { return space_[term.atom].kind == Atom::Kind::Part; });
    });
  }

  // Computes every offset and coordinate, which the loops can then be chosen for.
  void find_linears() {
    std::vector<const Linear*> uses;
    std::vector<const Linear*> loads;
    for (SiteId id = 0; id < std::ssize(group_.sites); ++id) {
      const Site& site = group_.sites[id];
      const Node& node = node_at(id);
      if (site.same_as != kNoSite || node.shape.empty()) continue;
      if (!site.computed) {
        linears_[id] = space_.offset(group_.positions[site.position], node.strides);
        loads.push_back(&linears_[id]);
      } else if (node.primitive == Primitive::Iota) {
        linears_[id] = space_.offset({group_.positions[site.position][node.number]}, {1});
      } else {
        continue;
      }
      uses.push_back(&linears_[id]);
    }
    for (const Store& store : group_.stores) {
      store_offsets_.push_back(space_.offset(group_.positions[store.position], graph_[store.node].strides));
    }
    for (const Linear& offset : store_offsets_) uses.push_back(&offset);
    for (Bound& bound : group_.bounds) {
      space_.update(bound.value);
      uses.push_back(&bound.value);
    }
    add_atom_uses(uses);
    loops_ = arrange_loops(group_, uses, loads);
    if (group_.builder == Builder::Sweeps && !graph_.capabilities.is_gpu() &&
        graph_[group_.root].primitive != Primitive::Check) {
      tile_transposition(loops_, loads);
    }
    share_scatter();
    spec_.wide = std::ranges::any_of(uses, [&](const Linear* x) {
      const auto [least, greatest] = space_.range_of(*x);
      return std::max({greatest - least, greatest, -least}) > kMostNarrow;
    });
    for (int axis = 0; axis < kernel::kAxes; ++axis) {
      spec_.wide = spec_.wide || space_.volume(space_.parts_of(static_cast<Axis>(axis))) > kMostNarrow;
    }
  }

  // A scatter goes in order, so a GPU gets more threads for it only by dealing out its destination.
  void share_scatter() {
    if (group_.builder != Builder::Scatter || !graph_.capabilities.is_gpu()) return;
    const int64_t columns = round_up(space_.volume(space_.parts_of(kernel::kColumn)), 64);
    const int64_t threads = int64_t{1024} * graph_.capabilities.cores;
    const int64_t most =
        std::min<int64_t>(product(graph_[group_.root].shape) / columns, space_.volume(space_.parts_of(kernel::kDepth)));
    loops_[kernel::kSplit].push_back({-1, std::max<int64_t>(1, std::min(threads / columns, most))});
  }

  // An atom's own function counts only if the atom is used. It can refer only to atoms before it.
  void add_atom_uses(std::vector<const Linear*>& uses) {
    for (AtomId id = space_.size(); id-- > 0;) {
      if (space_[id].kind <= Atom::Kind::Split) continue;
      if (std::ranges::none_of(uses, [&](const Linear* x) { return x->factor_of(id) != 0; })) continue;
      space_.update(space_[id].of);
      uses.push_back(&space_[id].of);
    }
  }

  void declare_axes() {
    const Node& anchor = graph_[group_.anchor == kNoNode ? group_.root : group_.anchor];
    spec_.builder = group_.builder;
    spec_.minor = group_.minor;
    spec_.causal = anchor.causal;
    spec_.for_gpu = graph_.capabilities.is_gpu();
    spec_.reads_tables = graph_.capabilities.reads_tables;
    spec_.math_library = graph_.capabilities.math_library;
    if (step_.multiplies() && anchor.dtype == DType::F32) spec_.precision = anchor.precision;
    if (spec_.builder == Builder::Scatter || spec_.builder == Builder::Scan) spec_.op = anchor.op;
    step_.parameters.assign(kernel::kAxisParameters, 1);
    for (int axis = 0; axis < kernel::kAxes; ++axis) {
      for (const Loop& loop : loops_[axis]) {
        step_.parameters[extent_parameter(static_cast<Axis>(axis))] *= loop.size;
        spec_.parts[axis].push_back(add_parameter(loop.size));
      }
    }
    const Node& root = graph_[group_.root];
    if (root.chunk > 0) spec_.chunk_parameter = add_parameter(root.chunk);
    step_.root = group_.root;
    // A GPU's steps keep the order in which they come to be known. Elsewhere a product runs where it was recorded,
    // while its operands are in cache, however late its epilogue was. Checks and partial sums run as soon as they can,
    // as do single numbers that the host may be waiting for.
    step_.priority = group_.anchor == kNoNode || spec_.for_gpu ? group_.root : group_.anchor;
    const bool is_urgent = root.primitive == Primitive::Check ||
                           (root.primitive == Primitive::Reduce && root.chunk > 0) ||
                           (root.slot != kNoSlot && root.shape.empty());
    if (is_urgent && !spec_.for_gpu) step_.priority = -1;
  }

  int32_t add_parameter(int64_t value) {
    step_.parameters.push_back(value);
    return static_cast<int32_t>(step_.parameters.size() - 1);
  }
  Id add(const kernel::Node& node) {
    spec_.nodes.push_back(node);
    return static_cast<Id>(spec_.nodes.size() - 1);
  }
  Id parameter(int64_t value) { return add({.form = Form::Parameter, .index = add_parameter(value)}); }
  Id zero(DType dtype) { return add({.form = Form::Constant, .dtype = dtype}); }
  Id map(Op op, DType dtype, Id a, Id b = kNone, Id c = kNone) {
    return add({.form = Form::Map, .op = op, .dtype = dtype, .operands = {a, b, c}});
  }

  // The terms of x, outer loops first so that partial sums can be hoisted. A factor of 1 is part of the kernel.
  Id terms_of(const Linear& x, Id sum = kNone) {
    const auto add_term = [&](Id atom, int64_t factor) {
      const Id term = factor == 1 ? atom : map(Op::Mul, DType::Index, atom, parameter(factor));
      sum = sum == kNone ? term : map(Op::Add, DType::Index, sum, term);
    };
    for (const auto& [atom, factor] : x.terms) {
      if (space_[atom].kind != Atom::Kind::Part) add_term(derived(atom), factor);
    }
    for (int axis = 0; axis < kernel::kAxes; ++axis) {
      for (int32_t i = 0; i < std::ssize(loops_[axis]); ++i) {
        const int64_t factor = x.factor_of(loops_[axis][i].atom);
        if (factor != 0) add_term(add({.form = Form::Coordinate, .axis = static_cast<Axis>(axis), .index = i}), factor);
      }
    }
    return sum == kNone ? zero(DType::Index) : sum;
  }
  Id value_of(const Linear& x) { return terms_of(x, x.constant == 0 ? kNone : parameter(x.constant)); }

  Id derived(AtomId id) {
    if (atoms_[id] != kNone) return atoms_[id];
    const Atom& atom = space_[id];
    const Id of = value_of(atom.of);
    if (atom.kind != Atom::Kind::Index) {
      return atoms_[id] =
                 map(atom.kind == Atom::Kind::Quotient ? Op::Div : Op::Rem, DType::Index, of, parameter(atom.divisor));
    }
    const Id index = map(Op::Add, DType::Index, of, map(Op::Cast, DType::Index, value_of(atom.site)));
    const Id raised = map(Op::Max, DType::Index, index, zero(DType::Index));
    return atoms_[id] = map(Op::Min, DType::Index, raised, parameter(atom.size - 1));
  }

  Id mask_of(int32_t id) {
    if (id < 0) return kNone;
    if (masks_[id] != kNone) return masks_[id];
    const Bound& bound = group_.bounds[id];
    const Id x = value_of(bound.value);
    const Id above = map(Op::Le, DType::Bool, zero(DType::Index), x);
    const Id inside = map(Op::And, DType::Bool, above, map(Op::Lt, DType::Bool, x, parameter(bound.size)));
    return masks_[id] = bound.previous < 0 ? inside : map(Op::And, DType::Bool, mask_of(bound.previous), inside);
  }

  // The first of the accesses that differ from this one only in where they start, as a window's taps do.
  size_t first_alike(NodeId node, const Linear& offset) const {
    const auto is_alike = [&](const Access& other) { return other.node == node && other.offset.terms == offset.terms; };
    return std::ranges::find_if(step_.accesses, is_alike) - step_.accesses.begin();
  }

  int32_t add_access(NodeId node, const Linear& offset, bool writes) {
    cost_ += kAccessCost;
    step_.accesses.push_back({node, offset, writes});
    if (node != kNoNode && first_alike(node, offset) + 1 == step_.accesses.size()) {
      int64_t reached = 1;
      for (const auto& term : offset.terms)
        reached = std::min(reached * space_[term.atom].size, product(graph_[node].shape));
      step_.bytes += std::min(reached, space_.volume(space_.parts())) * bytes_of(graph_[node].dtype);
    }
    return static_cast<int32_t>(step_.accesses.size() - 1);
  }

  // Whether the site is a load, perhaps behind views, and so is zero outside its bounds already.
  bool is_load(SiteId id) const {
    const Site& site = group_.sites[group_.resolve(id)];
    const Primitive primitive = graph_[site.node].primitive;
    return !site.computed ||
           ((primitive == Primitive::Gather || primitive == Primitive::Reshape) && is_load(site.operands[0]));
  }

  Id value_of(SiteId id) {
    if (id == kNoSite) return kNone;
    id = group_.resolve(id);
    if (values_[id] == kNone) values_[id] = group_.sites[id].computed ? compute(id) : load(id);
    return values_[id];
  }

  Id load(SiteId id) {
    const Site& site = group_.sites[id];
    const Id mask = mask_of(site.bound);
    const auto known = offsets_.find(first_alike(site.node, linears_[id]));
    const Id offset = known != offsets_.end() ? known->second : terms_of(linears_[id]);
    const int32_t buffer = add_access(site.node, linears_[id], false);
    offsets_[buffer] = offset;
    return add({.form = Form::Load, .dtype = node_at(id).dtype, .index = buffer, .operands = {offset, mask, kNone}});
  }

  // Within a sum, a product need not be rounded.
  Id unroll(const Site& site, const Node& node) {
    Id total = value_of(site.operands[0]);
    for (size_t i = 1; i < site.operands.size(); ++i) {
      const Id term = value_of(site.operands[i]);
      const kernel::Node made = spec_.nodes[term];
      const bool fuses = node.op == Op::Add && is_float(node.dtype) && made.form == Form::Map && made.op == Op::Mul;
      total = fuses ? map(Op::Fma, node.dtype, made.operands[0], made.operands[1], total)
                    : map(node.op, node.dtype, total, term);
    }
    return total;
  }

  Id compute(SiteId id) {
    const Site& site = group_.sites[id];
    const Node& node = node_at(id);
    if (node.unrolled) return unroll(site, node);
    std::array<Id, 3> x{kNone, kNone, kNone};
    for (size_t i = 0; i < site.operands.size(); ++i) x[i] = value_of(site.operands[i]);
    switch (node.primitive) {
      case Primitive::Constant:
        return add({.form = Form::Constant, .dtype = node.dtype, .bits = node.number});
      case Primitive::Extent:
        return map(Op::Cast, node.dtype, parameter(node.number));
      case Primitive::Iota:
        return map(Op::Cast, node.dtype, value_of(linears_[id]));
      case Primitive::Map:
        cost_ += node.shape.empty() ? 0 : info(node.op).cost;
        return node.op == Op::Copy ? x[0] : map(node.op, node.dtype, x[0], x[1], x[2]);
      case Primitive::Gather: {
        const int32_t bound = group_.sites[site.operands[0]].bound;
        if (bound == site.bound || is_load(site.operands[0])) return x[0];
        const Id mask = mask_of(bound);
        return map(Op::Select, node.dtype, mask, x[0], zero(node.dtype));
      }
      case Primitive::Reduce:
        cost_ += kAccessCost;
        return add({.form = Form::Reduce, .op = node.op, .dtype = node.dtype, .operands = x});
      case Primitive::Contract:
        return add({.form = Form::Result, .dtype = node.dtype});
      default:
        return x[0];
    }
  }

  // An operand is read along the axis whose innermost loop is contiguous in memory, or else along the longer one.
  void add_operand(SiteId id) {
    const size_t first = step_.accesses.size();
    kernel::Operand operand{value_of(id)};
    int64_t best = 0;
    for (size_t i = first; i < step_.accesses.size(); ++i) {
      for (const Axis axis : {kernel::kRow, kernel::kColumn, kernel::kDepth, kernel::kWidth}) {
        if (loops_[axis].empty()) continue;
        const auto [atom, size] = loops_[axis].back();
        const int64_t factor = std::abs(step_.accesses[i].offset.factor_of(atom));
        const int64_t score = factor == 0 ? 0 : std::min<int64_t>(size, 16) * (factor == 1 ? 8 : 1);
        if (score > best) std::tie(best, operand.minor) = std::tuple(score, axis);
      }
    }
    spec_.operands.push_back(operand);
  }

  void add_store(size_t which) {
    const Store& store = group_.stores[which];
    const Node& node = graph_[store.node];
    if (node.primitive == Primitive::Check) return add_check(store);
    const Id value = value_of(store.value);
    const Id offset = terms_of(store_offsets_[which]);
    spec_.outputs.push_back({.buffer = add_access(store.node, store_offsets_[which], true),
                             .dtype = node.dtype,
                             .offset = offset,
                             .value = value,
                             .overwrites_input = node.slot != kNoSlot || node.primitive == Primitive::Scatter});
  }

  void add_check(const Store& store) {
    const auto& operands = group_.sites[store.value].operands;
    const auto access = [&](size_t field, bool writes) {
      return add_access(kNoNode, {.constant = static_cast<int64_t>(field / sizeof(int64_t))}, writes);
    };
    const Id earlier = add({.form = Form::Load,
                            .dtype = DType::I64,
                            .index = access(offsetof(target::Status, check), false),
                            .operands = {zero(DType::Index), kNone, kNone}});
    const Id is_first = map(Op::Eq, DType::Bool, earlier, zero(DType::I64));
    const Id bad = map(Op::And, DType::Bool, value_of(operands[0]), is_first);
    const auto report = [&](size_t field, Id value) {
      spec_.outputs.push_back({access(field, true), DType::I64, zero(DType::Index), value, bad});
    };
    report(offsetof(target::Status, culprit), value_of(operands[1]));
    report(offsetof(target::Status, check), map(Op::Cast, DType::I64, parameter(graph_[store.node].origin)));
  }

  void estimate(int64_t operand_cost) {
    const auto extent = [&](Axis axis) { return step_.parameters[extent_parameter(axis)]; };
    const int64_t points = extent(kernel::kBatch) * extent(kernel::kRow) * extent(kernel::kColumn);
    const int64_t depth = extent(kernel::kDepth);
    if (step_.multiplies()) {
      const int64_t products = spec_.builder == Builder::Matmul ? depth : depth + extent(kernel::kWidth);
      step_.flops = points * products * (spec_.builder == Builder::AttentionBackward ? 5 : 2) / (spec_.causal ? 2 : 1);
    }
    if (spec_.builder == Builder::Matmul) {
      const int64_t operands = extent(kernel::kBatch) * (extent(kernel::kRow) + extent(kernel::kColumn)) * depth;
      step_.cost = points * (depth + cost_) + operands * operand_cost / 2;
    } else if (spec_.builder >= Builder::Attention) {
      step_.cost = points * (2 * (depth + extent(kernel::kWidth)) + operand_cost + info(Op::Exp).cost);
    } else {
      step_.cost = points * depth * (cost_ + operand_cost);
    }
  }

  const Graph& graph_;
  Group& group_;
  Space& space_;
  Step step_;
  kernel::Spec& spec_ = step_.spec;
  Loops loops_;
  std::vector<Linear> linears_;  // for each site: a load's offset, or an iota's coordinate
  std::vector<Linear> store_offsets_;
  std::vector<Id> values_, masks_, atoms_;
  std::map<size_t, Id> offsets_;  // by access
  int64_t cost_ = 0;              // for one point
};

}  // namespace

Step lower(const Graph& graph, Group& group) { return Lowering(graph, group).run(); }

Step copy_step(const Graph& graph, NodeId from, NodeId to) {
  Group group;
  group.root = to;
  const Node& node = graph[to];
  Position position(node.shape.size());
  for (const int64_t dim : memory_order(node.shape, node.strides)) {
    position[dim] = group.space.add_part(node.shape[dim], kernel::kColumn);
  }
  group.positions = {position};
  group.sites = {{.node = from}};
  group.stores = {{to, 0, 0}};
  return lower(graph, group);
}

}  // namespace sinter::plan
