// The sums of plan/value.h. A sum with too few results to keep a device busy is done in two steps: partial sums over
// chunks, and a small sum of those. That also keeps its rounding error low.
//
// Whether to split follows from the structure where it can, so that a new length needs no new kernel.
#include "plan/reduction.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace sinter {
namespace {

using plan::Graph;
using plan::Node;
using plan::node_of;
using plan::Primitive;

// From this length on, any sum with few results is split.
constexpr int64_t kLongSum = 8192;

constexpr int64_t kMostUnrolledTaps = 27;

// There are always two chunks or more, even if one is empty, since a dimension of size 1 makes another kernel.
int64_t chunk_count(int64_t length, int64_t chunk) { return std::max<int64_t>(2, ceil_div(length, chunk)); }

// The length of a chunk, or 0 if the reduction is better left whole.
int64_t chunk_for(const Node& operand, const Dims& dims) {
  const int64_t length = product(pick(operand.shape, dims));
  const int64_t results = product(operand.shape) / length;
  // On a GPU, a second launch takes longer than a short sum.
  const bool reads_rows = plan::reduces_rows(operand, dims);
  if (Graph::current().capabilities.is_gpu() && length <= (reads_rows ? kLongSum : kLongSum / 8)) return 0;
  if (reads_rows) {
    const bool splits = results == 1 || (length >= 8 * kLongSum && results < 64);
    return splits ? std::max(kLongSum, round_up(length / 1024, 64)) : 0;
  }
  const auto is_long = [](int64_t size) { return size > 1; };
  const auto kept =
      std::ranges::count_if(operand.shape, is_long) - std::ranges::count_if(pick(operand.shape, dims), is_long);
  const bool splits = kept <= 1 || length >= kLongSum;
  return splits ? std::max<int64_t>(64, std::llround(2 * std::sqrt(length))) : 0;
}

// The same for a product. A GPU wants about two tiles of 64 x 64 for each core, though smaller ones do for a short sum.
int64_t chunk_for(int64_t columns, int64_t rows, int64_t length) {
  const int cores = Graph::current().capabilities.cores;
  if (cores == 0) {
    const bool splits = length >= kLongSum && rows * columns <= int64_t{128} * 128;
    return splits ? round_up(std::max<int64_t>(1024, length / 64), 256) : 0;
  }
  const auto tiles = [&](int64_t side) { return ceil_div(rows, side) * ceil_div(columns, side); };
  const int64_t chunks = std::min(int64_t{2} * cores / tiles(64), length / 128);
  const bool splits = chunks >= 2 && length >= (tiles(32) >= cores / 2 ? 2048 : 512);
  return splits ? round_up(ceil_div(length, chunks), 64) : 0;
}

Dims reduced_shape(Dims shape, const Dims& dims) {
  for (const int64_t dim : dims) shape[dim] = 1;
  return shape;
}

Value add_reduce(Op op, Value x, const Dims& dims, int64_t chunk) {
  Dims shape = reduced_shape(x.shape(), dims);
  if (chunk > 0) shape.insert(shape.begin(), chunk_count(product(pick(x.shape(), dims)), chunk));
  return Graph::current().add({.primitive = Primitive::Reduce,
                               .op = op,
                               .dtype = x.dtype(),
                               .chunk = chunk,
                               .shape = shape,
                               .dims = dims,
                               .operands = {x.id}});
}

Value finish(Op op, Value partial) { return select(add_reduce(op, partial, {0}, 0), 0, 0); }

Value reduction_of_nothing(Op op, Value x, const Dims& dims) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Value result = x.literal(op == Op::Mul || (op == Op::Min && x.dtype() == DType::Bool) ? 1 : 0);
  if (is_float(x.dtype()) && (op == Op::Min || op == Op::Max))
    result = x.literal(op == Op::Min ? kInfinity : -kInfinity);
  return broadcast(result, reduced_shape(x.shape(), dims));
}

std::vector<Value> reduce_together(Op op, std::vector<Value> xs, const Dims& dims) {
  const Dims shape = xs.front().shape();
  if (product(shape) == 0) {
    for (Value& x : xs) x = reduction_of_nothing(op, x, dims);
  } else if (product(pick(shape, dims)) > 1) {
    const int64_t chunk = chunk_for(node_of(xs.front()), dims);
    for (Value& x : xs) {
      SINTER_ASSERT(x.shape() == shape);
      x = add_reduce(op, x, dims, chunk);
      Graph::current()[x.id].with_last = &x != &xs.front();
    }
    for (Value& x : xs) x = chunk > 0 ? finish(op, x) : x;
  }
  return xs;
}

// The same values, with a hint to walk `dims` slowest: they are too short to fill a vector.
Value with_outermost(Value x, const Dims& dims) {
  Dims order = dims;
  for (const int64_t dim : memory_order(x.shape(), node_of(x).strides)) {
    if (std::ranges::count(dims, dim) == 0) order.push_back(dim);
  }
  const Value hinted = plan::copy(x);
  Graph::current()[hinted.id].strides = strides_in_order(x.shape(), order);
  return hinted;
}

// Each element of a short dimension takes in all those before it, side by side with the others. Not for products.
Value scan_by_taps(Op op, Value x, int64_t dim) {
  const Value own = unsqueeze(x, dim);
  const Value other = unsqueeze(x, dim + 1);
  const Value is_earlier = iota(other.shape(), dim, DType::I32) <= iota(own.shape(), dim + 1, DType::I32);
  return select(reduce_taps(op, where(is_earlier, other, op == Op::Add ? x.literal(0) : own), {dim}), dim, 0);
}

// One thread, or one lane of a vector, walks a scan. So each chunk is scanned alone, and then joined to those before
// it.
Value scan_in_chunks(Op op, Value x, int64_t dim, bool by_taps) {
  const int64_t chunk = by_taps ? 16 : 256;
  const int64_t chunks = ceil_div(x.size(dim), chunk);
  const Value whole = slice(x, dim, 0, chunks * chunk);
  Dims shape = x.shape();
  shape[dim] = chunk;
  shape.insert(shape.begin() + dim, chunks);
  const Value within = (by_taps ? scan_by_taps : scan)(op, reshape(whole, shape), dim + 1);
  const Value before = slice(scan(op, slice(within, dim + 1, chunk - 1, 1), dim), dim, -1, chunks);
  const Value joined = where(iota(shape, dim, DType::I32) == 0, within, map(op, before, within));
  return slice(reshape(joined, whole.shape()), dim, 0, x.size(dim));
}

}  // namespace

bool plan::reduces_rows(const Node& operand, const Dims& dims) {
  const Dims order = memory_order(operand.shape, operand.strides);
  for (size_t i = order.size(); i-- > 0;) {
    if (operand.shape[order[i]] > 1) return std::ranges::count(dims, order[i]) > 0;
  }
  return true;
}

Value reduce(Op op, Value x, const Dims& dims) { return reduce_together(op, {x}, dims).front(); }

Value reduce_taps(Op op, Value x, const Dims& dims) {
  Dims looped = dims;
  Dims unrolled;
  while (!looped.empty() && product(pick(x.shape(), unrolled)) * x.size(looped.back()) <= kMostUnrolledTaps) {
    unrolled.insert(unrolled.begin(), looped.back());
    looped.pop_back();
  }
  if (x.numel() == 0) return reduce(op, x, dims);
  x = with_outermost(x, dims);
  if (product(pick(x.shape(), unrolled)) > 1) {
    x = add_reduce(op, x, unrolled, 0);
    Graph::current()[x.id].unrolled = true;
  }
  return reduce(op, x, looped);
}

std::vector<Value> sums(const std::vector<Value>& xs, const Dims& dims) { return reduce_together(Op::Add, xs, dims); }

Value scan(Op op, Value x, int64_t dim) {
  if (x.numel() == 0 || x.size(dim) == 1) return x;
  // A chunk's own product could overflow where the running one does not.
  const bool may_regroup = op != Op::Mul || !is_float(x.dtype());
  if (x.size(dim) > kLongSum && may_regroup) {
    if (Graph::current().capabilities.is_gpu()) return scan_in_chunks(op, x, dim, false);
    const bool is_exact = op != Op::Mul && (op != Op::Add || !is_float(x.dtype()));
    if (is_exact && x.numel() < 4 * x.size(dim)) return scan_in_chunks(op, x, dim, true);
  }
  return Graph::current().add({.primitive = Primitive::Scan,
                               .op = op,
                               .dtype = x.dtype(),
                               .number = dim,
                               .shape = x.shape(),
                               .operands = {x.id}});
}

bool suits_library(int64_t multiplications) {
  return multiplications >= Graph::current().capabilities.least_library_product;
}

bool multiplies_in_place() { return Graph::current().capabilities.reads_tables; }

Value contract(Value a, Value b, int64_t batch_rank, int64_t k_rank) {
  const Dims k = pick(b.shape(), range(batch_rank, batch_rank + k_rank));
  SINTER_ASSERT(a.dtype() == b.dtype() && a.dtype() >= DType::F32 &&
                    pick(a.shape(), join(range(0, batch_rank), range(a.rank() - k_rank, a.rank()))) ==
                        pick(b.shape(), range(0, batch_rank + k_rank)),
                to_string(a.shape()), " and ", to_string(b.shape()));
  Dims shape =
      join(pick(a.shape(), range(0, a.rank() - k_rank)), pick(b.shape(), range(batch_rank + k_rank, b.rank())));
  const int64_t length = product(k);
  if (length == 0 || product(shape) == 0) return broadcast(a.literal(0), shape);

  const int64_t rows = product(pick(a.shape(), range(batch_rank, a.rank() - k_rank)));
  const bool for_library = k_rank == 1 && suits_library(product(shape) * length);
  const int64_t chunk = for_library ? 0 : chunk_for(product(shape) / rows, rows, length);
  const bool splits = chunk > 0;
  if (splits) shape.insert(shape.begin(), chunk_count(length, chunk));
  const Value result = Graph::current().add({.primitive = Primitive::Contract,
                                             .dtype = a.dtype(),
                                             .for_library = for_library,
                                             .chunk = chunk,
                                             .shape = shape,
                                             .dims = {batch_rank, k_rank},
                                             .operands = {a.id, b.id}});
  return splits ? finish(Op::Add, result) : result;
}

}  // namespace sinter
