#include "target/cpu/blocks.h"

#include <algorithm>
#include <tuple>

#include "base/dims.h"

namespace sinter::target::cpu {
namespace {

using kernel::Builder;
using kernel::kBatch;
using kernel::kColumn;
using kernel::kDepth;
using kernel::kRow;
using kernel::kSplit;

// The length of `count` equal blocks of an axis, as a multiple of `unit`.
int64_t share(int64_t extent, int64_t count, int64_t unit) {
  return std::min(extent, round_up(ceil_div(extent, count), unit));
}

// Equal blocks of at most about `limit`.
int64_t even(int64_t extent, int64_t limit, int64_t unit) { return share(extent, ceil_div(extent, limit), unit); }

// For a kernel with both axes: whether memory is contiguous along kDepth, though the lanes go along kColumn.
bool transposes(const kernel::Spec& spec) {
  if (spec.builder == Builder::Scan) return spec.operands[0].minor == kDepth;
  return spec.builder == Builder::Sweeps &&
         std::ranges::count(spec.nodes, kernel::Form::Reduce, &kernel::Node::form) == 0;
}

void cut_sweeps(const kernel::Spec& spec, const AxisSizes& extents, int64_t cost, int threads, AxisSizes& blocks) {
  const int64_t columns = extents[kColumn];
  const int64_t depth = ceil_div(extents[kDepth], extents[kSplit]);
  // Enough instances to even out the threads, but none so small that starting it shows.
  const int64_t instances = std::clamp<int64_t>(2 * cost / kLeastParallelCost, 1, int64_t{8} * threads);
  const int64_t wanted = ceil_div(instances, extents[kSplit]);
  if (spec.parts[kDepth].empty()) {
    blocks[kColumn] = std::min(share(columns, wanted, 64), kLongestRun);
  } else if (transposes(spec)) {
    // Each lane walks along a line of its own, and few lines fit where they all fall in one cache set.
    blocks[kColumn] = std::min<int64_t>(columns, spec.builder == Builder::Scan ? 8 : 32);
  } else if (spec.minor == kDepth) {
    // The rows of a tile stay in the first-level cache from one sweep to the next. Summing a long row block by
    // block keeps its rounding error small.
    blocks[kDepth] = std::min<int64_t>(extents[kDepth], 4096);
    blocks[kColumn] = std::min(share(columns, wanted, 1), std::max<int64_t>(1, 2048 / depth));
  } else {
    // The totals stay in the first-level cache, and memory is read in long runs.
    blocks[kColumn] = std::min(even(columns, 2048, 64), share(columns, wanted, 64));
  }
}

// Whether the operand is computed into a variable, and not multiplied where it lies.
bool is_computed(const kernel::Spec& spec, int which, kernel::Axis axis) {
  const kernel::Node& node = spec.nodes[spec.operands[which].value];
  if (node.form != kernel::Form::Load || node.operands[1] != kernel::kNone) return true;
  return (which == 1 || !spec.reads_tables) && (spec.parts[axis].size() > 1 || spec.parts[kDepth].size() > 1);
}

// Every tile fetches its own rows of the left operand and packs its own columns of the right one. This takes the cut
// that lets the busiest thread finish first, among those whose tiles stay in the second-level cache.
void cut_matmul(const kernel::Spec& spec, const AxisSizes& extents, int threads, int lanes, bool has_blas,
                AxisSizes& blocks) {
  // A BLAS cuts its work again, so it gets larger tiles, in multiples of a matrix unit's.
  const int64_t strip = has_blas ? 32 : 6;
  const int64_t most_elements = int64_t{has_blas ? 512 : 72} << 10;
  const int64_t m = extents[kRow];
  const int64_t n = extents[kColumn];
  const int64_t panel = lanes == 16 || has_blas ? 64 : 16;
  const int64_t depth = blocks[kDepth] = even(extents[kDepth],
                                              has_blas                        ? 1024
                                              : is_computed(spec, 1, kColumn) ? 192
                                                                              : 288,
                                              16);
  // What preparing an element of each operand costs, in multiply-adds.
  const bool computes_left = is_computed(spec, 0, kRow);
  const int64_t left_cost = computes_left ? 32 : spec.operands[0].minor == kRow ? 6 : 3;
  const bool computes_right = is_computed(spec, 1, kColumn);
  const int64_t right_cost = computes_right ? 48 : 16;
  // A computed operand takes room beside its packed copy, and one that few rows share is best read in long runs.
  const int64_t widest = has_blas ? 512 : computes_right ? 256 : m <= 2 ? 2048 : 512;
  const int64_t tallest = computes_left ? most_elements / 2 / round_up(depth, 64) : 1056;

  int64_t best = INT64_MAX;
  const int64_t fewest_columns = ceil_div(n, widest);
  for (int64_t columns = fewest_columns; columns <= 4 * fewest_columns + threads; columns += ceil_div(columns, 8)) {
    const int64_t width = share(n, columns, panel);
    const int64_t fewest_rows = ceil_div(m, std::min(tallest, most_elements / round_up(width, 64)));
    for (int64_t rows = fewest_rows; rows < fewest_rows + threads; ++rows) {
      const int64_t height = share(m, rows, strip);
      const int64_t instances = extents[kBatch] * extents[kSplit] * ceil_div(m, height) * ceil_div(n, width);
      const int64_t each = height * (round_up(width, lanes) + left_cost) + width * right_cost;
      // Threads never run quite evenly, so the last tile counts for a little more.
      const int64_t time = ceil_div(instances, threads) * each + each / 16;
      if (time < best) std::tie(best, blocks[kRow], blocks[kColumn]) = std::tuple(time, height, width);
    }
  }
}

// A tile of scores stays in the first-level cache. Under a causal mask, the inner loop ends or starts at the diagonal,
// and half of the outer block's square is wasted, so a short sequence gets a short outer block.
void cut_attention(const kernel::Spec& spec, const AxisSizes& extents, AxisSizes& blocks) {
  const int64_t outer = extents[kRow] <= 512 ? 32 : 64;
  const bool is_forward = spec.builder == Builder::Attention;
  blocks[kRow] = spec.causal ? std::min(extents[kRow], is_forward ? outer : 66) : even(extents[kRow], 96, 16);
  blocks[kColumn] = std::min<int64_t>(extents[kColumn], !spec.causal ? 128 : is_forward ? 64 : outer);
}

}  // namespace

AxisSizes choose_blocks(const kernel::Spec& spec, const AxisSizes& extents, int64_t cost, int threads, int lanes,
                        bool has_blas) {
  AxisSizes blocks = extents;
  blocks[kBatch] = blocks[kSplit] = 1;
  switch (spec.builder) {
    case Builder::Matmul:
      cut_matmul(spec, extents, cost < kLeastParallelCost ? 1 : threads, lanes, has_blas, blocks);
      break;
    case Builder::Attention:
    case Builder::AttentionBackward:
      cut_attention(spec, extents, blocks);
      break;
    default:
      cut_sweeps(spec, extents, cost, threads, blocks);
  }
  return blocks;
}

}  // namespace sinter::target::cpu
