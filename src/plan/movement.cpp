// The primitives of plan/value.h that move elements. All come down to Reshape, Gather and Scatter.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "plan/graph.h"

namespace sinter {
namespace {

using plan::Graph;
using plan::Node;
using plan::node_of;
using plan::Primitive;

// Up to this many pieces are selected between, element by element. More are each written to their place.
constexpr size_t kMostSelectedPieces = 3;
// Each of a GPU's threads goes through all elements that may meet. More than these could hold up the screen.
constexpr int64_t kLongestGpuScatter = int64_t{1} << 18;

bool is_identity(const Coordinates& where, const Dims& from, const Dims& to) {
  if (from != to) return false;
  for (int64_t i = 0; i < std::ssize(where); ++i) {
    const Coordinate& coordinate = where[i];
    if (coordinate.start != 0 || coordinate.index) return false;
    if (coordinate.steps.empty() && from[i] == 1) continue;
    if (coordinate.steps.size() != 1 || coordinate.steps[0].dim != i || coordinate.steps[0].step != 1) return false;
  }
  return true;
}

// A scatter changes its base in memory, so the base must be a value that lies there.
Value in_memory(Value base) {
  const Node& node = node_of(base);
  const bool is_dense_input = node.primitive == Primitive::Input && is_dense(node.shape, node.strides);
  if (is_dense_input || node.primitive == Primitive::Empty || node.primitive == Primitive::Scatter) return base;
  return arrange(base, memory_order(node.shape, node.strides));
}

// As a flattened channels-last image does. Reading it at a shifted position takes a division for each element.
bool merges_across_layout(Value x) {
  if (node_of(x).primitive != Primitive::Reshape) return false;
  const Node& source = node_of({node_of(x).operands[0]});
  return std::ssize(source.shape) > x.rank() && !std::ranges::is_sorted(memory_order(source.shape, source.strides));
}

Value concat_by_selecting(const std::vector<Value>& pieces, int64_t dim, const Dims& shape) {
  Value result;
  int64_t start = 0;
  for (const Value piece : pieces) {
    Coordinates from = identity(piece.rank());
    from[dim].start = -start;
    const Value placed = gather(piece, shape, from);
    const DType type = shape[dim] > INT32_MAX ? DType::I64 : DType::I32;
    result = start == 0 ? placed : where(iota(shape, dim, type) < extent(start, type), result, placed);
    start += piece.size(dim);
  }
  return result;
}

Value concat_by_writing(const std::vector<Value>& pieces, int64_t dim, const Dims& shape) {
  const Node& first = node_of(pieces.front());
  Value result = Graph::current().add({.primitive = Primitive::Empty,
                                       .dtype = first.dtype,
                                       .pinned = true,
                                       .shape = shape,
                                       .strides = strides_in_order(shape, memory_order(first.shape, first.strides))});
  Coordinates to = identity(std::ssize(shape));
  for (const Value piece : pieces) {
    result = scatter(result, to, piece);
    // The first piece opens the memory, and the last one stands for the whole.
    Graph::current()[result.id].with_last = to[dim].start > 0 && to[dim].start + piece.size(dim) < shape[dim];
    to[dim].start += piece.size(dim);
  }
  return result;
}

Value scatter_in_pieces(Value base, const Coordinates& where, Value source, Op combine, int64_t dim, int64_t piece) {
  for (int64_t start = 0; start < source.size(dim); start += piece) {
    const auto cut = [&](Value x) {
      return slice(broadcast(x, source.shape()), dim, start, std::min(piece, source.size(dim) - start));
    };
    Coordinates own = where;
    for (Coordinate& coordinate : own) {
      if (coordinate.index) coordinate.index = cut(*coordinate.index);
      for (const Coordinate::Step& step : coordinate.steps) coordinate.start += step.dim == dim ? step.step * start : 0;
    }
    base = scatter(base, own, cut(source), combine);
  }
  return base;
}

Value add_scatter(Value base, const Coordinates& where, Value source, Op combine, const Dims& apart) {
  Node node{.primitive = Primitive::Scatter,
            .op = combine,
            .dtype = base.dtype(),
            .pinned = true,
            .unique = combine == Op::Copy && std::ssize(apart) == source.rank(),
            .shape = base.shape(),
            .dims = apart,
            .operands = {in_memory(base).id, source.id}};
  Graph::current().set_mapping(node, where, source.shape());
  return Graph::current().add(std::move(node));
}

}  // namespace

Coordinates identity(int64_t rank) {
  Coordinates where;
  where.reserve(rank);
  for (int64_t dim = 0; dim < rank; ++dim) where.push_back(along(dim));
  return where;
}

Value gather(Value x, const Dims& shape, const Coordinates& where) {
  SINTER_ASSERT(std::ssize(where) == x.rank(), to_string(x.shape()));
  if (is_identity(where, node_of(x).shape, shape)) return x;
  if (x.numel() == 0) return broadcast(x.literal(0), shape);
  Node node{.primitive = Primitive::Gather, .dtype = x.dtype(), .shape = shape, .operands = {x.id}};
  Graph::current().set_mapping(node, where, shape);
  return Graph::current().add(std::move(node));
}

Value scatter(Value base, const Coordinates& where, Value source, Op combine) {
  SINTER_ASSERT(std::ssize(where) == base.rank() && base.dtype() == source.dtype());
  if (source.numel() == 0 || base.numel() == 0) return base;
  const Dims domain = source.shape();
  Dims apart;  // the source's dimensions along which elements cannot meet
  for (int64_t dim = 0; dim < std::ssize(domain); ++dim) {
    const auto separates = [&](const Coordinate& c) {
      return !c.index && c.steps.size() == 1 && c.steps[0].dim == dim && c.steps[0].step != 0;
    };
    if (domain[dim] == 1 || std::ranges::any_of(where, separates)) apart.push_back(dim);
  }
  const int64_t depth = product(domain) / product(pick(domain, apart));
  if (depth > kLongestGpuScatter && Graph::current().capabilities.is_gpu()) {
    int64_t outermost = 0;
    while (std::ranges::count(apart, outermost) > 0) ++outermost;
    const int64_t piece = std::max<int64_t>(1, kLongestGpuScatter / (depth / domain[outermost]));
    return scatter_in_pieces(base, where, source, combine, outermost, piece);
  }
  return add_scatter(base, where, source, combine, apart);
}

Value scatter_apart(Value base, const Coordinates& where, Value source) {
  return source.numel() == 0 ? base : add_scatter(base, where, source, Op::Copy, range(0, source.rank()));
}

Value reshape(Value x, const Dims& shape) {
  SINTER_ASSERT(product(shape) == x.numel(), to_string(x.shape()), " to ", to_string(shape));
  if (x.numel() == 0) return broadcast(x.literal(0), shape);
  if (node_of(x).primitive == Primitive::Reshape) x = {node_of(x).operands[0]};
  if (node_of(x).shape == shape) return x;
  return Graph::current().add(
      {.primitive = Primitive::Reshape, .dtype = x.dtype(), .shape = shape, .operands = {x.id}});
}

Value permute(Value x, const Dims& order) {
  SINTER_ASSERT(std::ssize(order) == x.rank());
  if (std::ranges::is_sorted(order)) return x;
  Coordinates where(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) where[order[i]] = along(i);
  return gather(x, pick(x.shape(), order), where);
}

Value transpose(Value x, int64_t a, int64_t b) {
  Dims order = range(0, x.rank());
  std::swap(order[a], order[b]);
  return permute(x, order);
}

Value broadcast(Value x, const Dims& shape) {
  if (node_of(x).shape == shape) return x;
  const int64_t added = std::ssize(shape) - x.rank();
  Coordinates where;
  for (int64_t i = 0; i < x.rank(); ++i) {
    SINTER_ASSERT(added >= 0 && (x.size(i) == 1 || x.size(i) == shape[added + i]), to_string(x.shape()), " to ",
                  to_string(shape));
    where.push_back(x.size(i) == 1 ? at_position(0) : along(added + i));
  }
  return gather(x, shape, where);
}

Value unsqueeze(Value x, int64_t dim) {
  Dims shape = x.shape();
  shape.insert(shape.begin() + dim, 1);
  return reshape(x, shape);
}

Value slice(Value x, int64_t dim, int64_t start, int64_t length, int64_t step) {
  Dims shape = x.shape();
  shape[dim] = length;
  Coordinates where = identity(x.rank());
  where[dim] = along(dim, step, start);
  return gather(x, shape, where);
}

Value select(Value x, int64_t dim, int64_t position) {
  Dims shape = x.shape();
  shape.erase(shape.begin() + dim);
  Coordinates where = identity(x.rank() - 1);
  where.insert(where.begin() + dim, at_position(position));
  return gather(x, shape, where);
}

Value pad(Value x, const Dims& before, const Dims& after, std::optional<Value> fill) {
  Dims shape = x.shape();
  Coordinates from = identity(x.rank());
  for (size_t i = 0; i < shape.size(); ++i) {
    shape[i] += before[i] + after[i];
    from[i].start = -before[i];
  }
  const Value padded = gather(x, shape, from);
  if (!fill || padded.id == x.id) return padded;
  return where(gather(broadcast(constant(1, DType::Bool), x.shape()), shape, from), padded, *fill);
}

Value concat(const std::vector<Value>& pieces, int64_t dim) {
  Dims shape = pieces.front().shape();
  shape[dim] = 0;
  std::vector<Value> filled;
  for (const Value piece : pieces) {
    shape[dim] += piece.size(dim);
    if (piece.numel() > 0) filled.push_back(piece);
  }
  if (filled.empty()) return broadcast(pieces.front().literal(0), shape);
  const bool selects = filled.size() <= kMostSelectedPieces && std::ranges::none_of(filled, merges_across_layout);
  return (selects ? concat_by_selecting : concat_by_writing)(filled, dim, shape);
}

Value interleave(Value first, Value second) {
  const Value pairs =
      where(iota({2}, 0, DType::I32) == 0, unsqueeze(first, first.rank()), unsqueeze(second, second.rank()));
  Node& node = Graph::current()[pairs.id];
  node.interleaves = true;
  node.dims = {first.id, second.id};
  return pairs;
}

Value deinterleave(Value pairs, int which) {
  const int64_t last = pairs.rank() - 1;
  const Node& node = node_of(pairs);
  if (!node.interleaves) return select(pairs, last, which);
  return broadcast({static_cast<int32_t>(node.dims[which])}, pick(node.shape, range(0, last)));
}

}  // namespace sinter
