#include "plan/sites.h"

#include <algorithm>

#include "plan/reduction.h"

namespace sinter::plan {
namespace {

using kernel::Builder;

// The position of a value of rank 0.
constexpr int32_t kNowhere = 0;

Position part_of(const Position& position, int64_t begin, int64_t end) {
  return {position.begin() + begin, position.begin() + end};
}

Position join(Position a, const Position& b) {
  a.append(b.begin(), b.end());
  return a;
}

// Whether reading `source` at `where` evaluates its elements several times over.
bool repeats(const Node& node, const Node& source, const Coordinates& where) {
  Dims mentions(node.shape.size(), 0);
  for (const Coordinate& coordinate : where) {
    if (coordinate.index) return true;
    for (const auto& step : coordinate.steps) mentions[step.dim] += step.step != 0 ? 1 : 0;
  }
  for (size_t i = 0; i < mentions.size(); ++i) {
    if (mentions[i] == 0 && node.shape[i] > 1) return true;
  }
  // Windows overlap where two dimensions that appear nowhere else move one coordinate by different routes.
  for (const Coordinate& coordinate : where) {
    if (coordinate.steps.size() != 2) continue;
    const auto [fine, coarse] =
        std::ranges::minmax(coordinate.steps, {}, [](const auto& s) { return std::abs(s.step); });
    const bool are_private = mentions[fine.dim] == 1 && mentions[coarse.dim] == 1 && node.shape[coarse.dim] > 1;
    if (are_private && std::abs(fine.step) * node.shape[fine.dim] > std::abs(coarse.step)) return true;
  }
  return product(node.shape) > 4 * product(source.shape);
}

}  // namespace

int32_t Sites::keep(Position position) {
  group_.positions.push_back(std::move(position));
  return static_cast<int32_t>(group_.positions.size() - 1);
}

SiteId Sites::add(NodeId node, int32_t position, int32_t bound, Reuse reuse) {
  if (node == kNoNode) return kNoSite;
  const auto id = static_cast<SiteId>(group_.sites.size());
  group_.sites.push_back({.node = node, .position = position, .bound = bound, .reuse = reuse, .taps = taps_});
  waiting_.emplace(node, -id);
  return id;
}

SmallVector<SiteId, 4> Sites::next() {
  SmallVector<SiteId, 4> distinct;
  for (const NodeId node = waiting_.top().first; !done() && waiting_.top().first == node; waiting_.pop()) {
    const SiteId id = -waiting_.top().second;
    Site& site = group_.sites[id];
    const SiteId* twin = std::ranges::find_if(distinct, [&](SiteId other_id) {
      const Site& other = group_.sites[other_id];
      return other.bound == site.bound &&
             (other.position == site.position ||
              group_.space.same(group_.positions[other.position], group_.positions[site.position]));
    });
    if (twin == distinct.end()) {
      distinct.push_back(id);
    } else {
      site.same_as = *twin;
      group_.sites[*twin].reuse = std::max(group_.sites[*twin].reuse, site.reuse);
    }
  }
  return distinct;
}

Position Sites::add_parts(const Dims& shape, const Dims& order, kernel::Axis axis) {
  Position position(shape.size());
  for (const int64_t dim : order) position[dim] = group_.space.add_part(shape[dim], axis);
  return position;
}

void Sites::start(NodeId root) {
  const Node& node = graph_[root];
  group_.root = root;
  keep({});
  if (node.primitive == Primitive::Scatter) return start_scatter(root);
  if (node.primitive == Primitive::Attention || node.primitive == Primitive::AttentionBackward)
    return start_attention(root);

  const Position position = add_parts(node.shape, memory_order(node.shape, node.strides), kernel::kColumn);
  if (node.chunk > 0) group_.space[position[0].terms[0].atom].axis = kernel::kSplit;
  if (node.primitive == Primitive::Scan) {
    group_.space[position[node.number].terms[0].atom].axis = kernel::kDepth;
    group_.builder = Builder::Scan;
    group_.anchor = root;
  }
  group_.sites.push_back({.node = root, .position = keep(position)});
  group_.stores.push_back({root, 0, group_.sites[0].position});
  expand(0);
}

void Sites::start_sibling(NodeId sibling) {
  const Site root = group_.sites[0];
  const SiteId operand = add(graph_[sibling].operands[0], group_.sites[root.operands[0]].position, -1, Reuse::Once);
  group_.sites.push_back({.node = sibling, .position = root.position, .computed = true, .operands = {operand}});
  group_.stores.push_back({sibling, static_cast<SiteId>(group_.sites.size() - 1), root.position});
}

// The space is that of the source, since the base is changed where it lies.
void Sites::start_scatter(NodeId root) {
  const Node& node = graph_[root];
  const Node& source = graph_[node.operands[1]];
  Dims strides(source.shape.size(), 0);
  const Coordinates& where = graph_.mapping(node);
  for (size_t i = 0; i < where.size(); ++i) {
    for (const auto& [dim, step] : where[i].steps) strides[dim] += std::abs(step) * node.strides[i];
  }
  Position position(source.shape.size());
  const auto is_apart = [&](int64_t dim) { return node.unique || std::ranges::count(node.dims, dim) > 0; };
  for (int64_t dim = 0; dim < std::ssize(source.shape); ++dim) {
    if (!is_apart(dim)) position[dim] = group_.space.add_part(source.shape[dim], kernel::kDepth);
  }
  for (const int64_t dim : memory_order(source.shape, strides)) {
    if (is_apart(dim)) position[dim] = group_.space.add_part(source.shape[dim], kernel::kColumn);
  }
  if (!node.unique) group_.builder = Builder::Scatter;

  group_.sites.push_back({.node = root, .position = keep(position), .computed = true});
  const SiteId value = add(node.operands[1], group_.sites[0].position, -1, Reuse::Once);
  group_.stores.push_back({root, value, keep(follow_mapping(0, 2, node.shape))});
}

void Sites::start_attention(NodeId root) {
  const Node& node = graph_[root];
  const Dims& query = graph_[node.operands[kernel::kQuery]].shape;
  const Dims& value = graph_[node.operands[kernel::kValue]].shape;
  const int64_t rank = std::ssize(query) - 2;
  const Position batch = add_parts(pick(query, range(0, rank)), range(0, rank), kernel::kBatch);
  if (node.chunk > 0)
    group_.space.add_part(2 * ceil_div(std::max(query[rank], value[rank]), node.chunk), kernel::kSplit);
  const Linear row = group_.space.add_part(query[rank], kernel::kRow);
  const Linear column = group_.space.add_part(value[rank], kernel::kColumn);
  const Linear depth = group_.space.add_part(query[rank + 1], kernel::kDepth);
  const Linear width = group_.space.add_part(value[rank + 1], kernel::kWidth);
  const auto at = [&](const Position& last) { return keep(join(batch, last)); };
  const int32_t scores = at({row, column});
  const int32_t rows = at({row});
  const int32_t output = at({row, width});
  // In the order of kernel::AttentionOperand.
  const std::array positions{
      at({row, depth}), at({column, depth}), at({column, width}), kNowhere, scores, scores, output, rows, rows};
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Reuse reuse = positions[i] == scores ? Reuse::Once : Reuse::Operand;
    group_.operands.push_back(add(node.operands[i], positions[i], -1, reuse));
  }
  const bool is_forward = node.primitive == Primitive::Attention;
  group_.builder = is_forward ? Builder::Attention : Builder::AttentionBackward;
  group_.anchor = root;
  for (int i = 0; i < result_count(node); ++i) {
    group_.stores.push_back({root + 1 + i, kNoSite, is_forward ? (i == 0 ? output : rows) : positions[i]});
  }
}

// Where the site's mapping leads in a tensor of shape `target`. Its indices are the operands from `first_index` on.
Position Sites::follow_mapping(SiteId id, size_t first_index, const Dims& target) {
  const Site site = group_.sites[id];
  const Node& node = graph_[site.node];
  const Coordinates& where = graph_.mapping(node);
  Position result(where.size());
  for (size_t i = 0; i < where.size(); ++i) {
    result[i].constant = where[i].start;
    for (const auto& [dim, step] : where[i].steps) result[i].add(group_.positions[site.position][dim], step);
    if (!where[i].index) continue;
    const SiteId index = add(node.operands[first_index++], site.position, site.bound, site.reuse);
    result[i] = group_.space.add_atom({.kind = Atom::Kind::Index, .site = index, .size = target[i], .of = result[i]});
  }
  return result;
}

int32_t Sites::add_bound(const Bound& bound) {
  const auto known = std::ranges::find(group_.bounds, bound) - group_.bounds.begin();
  if (known == std::ssize(group_.bounds)) group_.bounds.push_back(bound);
  return static_cast<int32_t>(known);
}

void Sites::expand_gather(SiteId id) {
  const Site site = group_.sites[id];
  const Node& node = graph_[site.node];
  const Node& source = graph_[node.operands[0]];
  const Coordinates& where = graph_.mapping(node);
  Position position = follow_mapping(id, 1, source.shape);
  int32_t bound = site.bound;
  for (size_t i = 0; i < where.size(); ++i) {
    // Only what this gather can reach needs a bound. Positions outside its own shape are under a bound already.
    Space::Range reach{where[i].start, where[i].start};
    for (const auto& [dim, step] : where[i].steps)
      (step < 0 ? reach.least : reach.greatest) += step * (node.shape[dim] - 1);
    const auto leaves = [&](Space::Range range) { return range.least < 0 || range.greatest >= source.shape[i]; };
    if (!where[i].index && leaves(reach) && (site.taps == 1 || leaves(group_.space.range_of(position[i])))) {
      bound = add_bound({bound, position[i], source.shape[i]});
    }
    if (source.shape[i] == 1) position[i] = {};
  }
  const Reuse reuse = std::max(site.reuse, repeats(node, source, where) ? Reuse::Broadcast : Reuse::Once);
  const SiteId operand = add(node.operands[0], keep(std::move(position)), bound, reuse);
  group_.sites[id].operands = {operand};
}

void Sites::expand_reduce(SiteId id) {
  const Node& node = graph_[group_.sites[id].node];
  const Node& operand = graph_[node.operands[0]];
  const Position& own = group_.positions[group_.sites[id].position];
  Position position = part_of(own, node.chunk > 0 ? 1 : 0, std::ssize(own));
  Dims reduced;
  for (const int64_t dim : memory_order(operand.shape, operand.strides)) {
    if (std::ranges::count(node.dims, dim) > 0) reduced.push_back(dim);
  }
  Space& space = group_.space;
  if (space.parts_of(kernel::kDepth).empty()) {
    for (const int64_t dim : reduced) position[dim] = space.add_part(operand.shape[dim], kernel::kDepth);
  } else {
    const Position shared =
        space.unflatten(space.flatten(space.parts_of(kernel::kDepth)), pick(operand.shape, reduced));
    for (size_t i = 0; i < reduced.size(); ++i) position[reduced[i]] = shared[i];
  }
  group_.minor = reduces_rows(operand, node.dims) ? kernel::kDepth : kernel::kColumn;
  const SiteId site = add(node.operands[0], keep(std::move(position)), -1, Reuse::Once);
  group_.sites[id].operands = {site};
}

void Sites::expand_unrolled(SiteId id) {
  const Site site = group_.sites[id];
  const Node& node = graph_[site.node];
  const Dims sizes = pick(graph_[node.operands[0]].shape, node.dims);
  const Dims strides = row_major_strides(sizes);
  taps_ *= static_cast<int32_t>(product(sizes));
  for (int64_t tap = 0; tap < product(sizes); ++tap) {
    Position position = group_.positions[site.position];
    for (size_t i = 0; i < sizes.size(); ++i) position[node.dims[i]] = {.constant = tap / strides[i] % sizes[i]};
    const SiteId term = add(node.operands[0], keep(std::move(position)), site.bound, Reuse::Once);
    group_.sites[id].operands.push_back(term);
  }
}

void Sites::expand_contract(SiteId id) {
  const Node& node = graph_[group_.sites[id].node];
  const Dims& a = graph_[node.operands[0]].shape;
  const Position own = group_.positions[group_.sites[id].position];
  const int64_t k_rank = node.dims[1];
  const int64_t begin = node.chunk > 0 ? 1 : 0;
  const int64_t end_of_m = begin + std::ssize(a) - k_rank;
  const Position batch = part_of(own, begin, begin + node.dims[0]);
  const Position m = part_of(own, begin + node.dims[0], end_of_m);
  const Position n = part_of(own, end_of_m, std::ssize(own));

  Space& space = group_.space;
  const auto assign = [&](const Position& position, kernel::Axis axis) {
    for (Linear x : position) {
      space.update(x);
      for (const auto& term : x.terms) space[term.atom].axis = axis;
    }
  };
  assign(batch, kernel::kBatch);
  assign(m, kernel::kRow);
  // The columns of a tile are the side along which the result lies in memory, so the operands may swap.
  const bool swaps = !space.parts().empty() && space[static_cast<AtomId>(space.parts().back())].axis == kernel::kRow;
  if (swaps) {
    assign(m, kernel::kColumn);
    assign(n, kernel::kRow);
  }
  const Position k = add_parts(pick(a, range(std::ssize(a) - k_rank, std::ssize(a))), range(0, k_rank), kernel::kDepth);
  const SiteId left = add(node.operands[0], keep(join(join(batch, m), k)), -1, Reuse::Operand);
  const SiteId right = add(node.operands[1], keep(join(join(batch, k), n)), -1, Reuse::Operand);
  group_.operands = {swaps ? right : left, swaps ? left : right};
  group_.builder = Builder::Matmul;
  group_.anchor = group_.sites[id].node;
}

void Sites::expand(SiteId id) {
  group_.sites[id].computed = true;
  const Site site = group_.sites[id];
  const Node& node = graph_[site.node];
  taps_ = site.taps;
  if (node.primitive == Primitive::Gather) return expand_gather(id);
  if (node.primitive == Primitive::Reduce) return node.unrolled ? expand_unrolled(id) : expand_reduce(id);
  if (node.primitive == Primitive::Contract) return expand_contract(id);
  for (const NodeId operand : node.operands) {
    const Dims& shape = graph_[operand].shape;
    SiteId added = kNoSite;
    if (node.primitive == Primitive::Reshape) {
      const int32_t position = keep(group_.space.reshape(group_.positions[site.position], node.shape, shape));
      added = add(operand, position, site.bound, site.reuse);
    } else if (shape.empty()) {
      added =
          add(operand, kNowhere, -1, std::max(site.reuse, product(node.shape) > 1 ? Reuse::Broadcast : Reuse::Once));
    } else {
      added = add(operand, site.position, site.bound, site.reuse);
    }
    group_.sites[id].operands.push_back(added);
  }
  if (node.primitive == Primitive::Scan) group_.operands = {group_.sites[id].operands[0]};
}

}  // namespace sinter::plan
