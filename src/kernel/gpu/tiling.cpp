#include "kernel/gpu/tiling.h"

#include <algorithm>
#include <bit>

#include "base/dims.h"
#include "kernel/gpu/unit.h"

namespace sinter::kernel::gpu {
namespace {

// Every GPU can run this many threads in one instance.
constexpr int kThreads = 256;
// Below this many elements, a thread for each does better than vectors.
constexpr int64_t kLeastVectorized = 16384;
// Past this many nodes, a kernel is bound by arithmetic, and four copies of its body only slow the compiler.
constexpr size_t kMostVectorizedNodes = 256;

int64_t power_above(int64_t x) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(x, 1))));
}

void tile_sweeps(Spec& spec, const AxisSizes& extents, const Capabilities& capabilities, AxisSizes& blocks) {
  const int64_t columns = extents[kColumn];
  const int64_t depth = ceil_div(extents[kDepth], extents[kSplit]);
  const auto totals = std::ranges::count(spec.nodes, Form::Reduce, &Node::form);
  const bool is_vectorized = columns * extents[kDepth] >= kLeastVectorized &&
                             spec.nodes.size() <= kMostVectorizedNodes && (spec.minor == kDepth || totals <= 3);
  const int64_t vector = is_vectorized ? 4 : 1;
  // Each total takes up to 8 bytes of shared memory for each thread.
  const int64_t threads = (totals + 2) * 8 * kThreads > capabilities.shared_bytes ? 64 : kThreads;
  spec.variant = {.threads = static_cast<uint16_t>(threads), .vector = static_cast<uint8_t>(vector)};
  const int64_t busy = int64_t{2} * capabilities.cores;
  if (spec.parts[kDepth].empty()) {
    blocks[kColumn] = threads * vector * std::clamp<int64_t>(columns / (threads * vector * 4 * busy), 1, 4);
  } else if (spec.minor == kDepth) {
    // A subgroup for each row is cheapest. Long rows, or few, get more threads.
    const int64_t most = std::min(threads, power_above(ceil_div(depth, vector)));
    int64_t across =
        std::min<int64_t>(most, std::max<int64_t>(capabilities.subgroup, power_above(depth / (8 * vector))));
    while (across < most && extents[kSplit] * columns * across < busy * threads) across *= 2;
    blocks[kColumn] = threads / across;
  } else {
    // Threads share a column only while there are too few instances, and read at least 32 bytes of each row.
    int64_t across = std::min(threads, power_above(ceil_div(columns, vector)));
    const auto instances = [&] { return extents[kSplit] * ceil_div(columns, across * vector); };
    while (across * vector > 8 && instances() < (across * vector > 32 ? 2 * busy : busy / 4) &&
           depth * across >= 4 * threads)
      across /= 2;
    blocks[kColumn] = across * vector;
  }
}

int element_bytes(const Spec& spec) { return spec.nodes[spec.operands[0].value].dtype == DType::F64 ? 8 : 4; }
int operand_bytes(const Spec& spec) { return is_16_bit(spec.precision) ? 2 : element_bytes(spec); }

// The largest square tile that keeps the cores busy, and does not lie mostly outside the matrices.
void tile_matmul(Spec& spec, const AxisSizes& extents, const Capabilities& capabilities) {
  const int64_t m = extents[kRow];
  const int64_t n = extents[kColumn];
  const auto suits = [&](int64_t side, int64_t least_instances) {
    return extents[kBatch] * extents[kSplit] * ceil_div(m, side) * ceil_div(n, side) >= least_instances &&
           4 * std::min(m, n) > 3 * side && side <= capabilities.largest_tile;
  };
  uint16_t side = 32;
  if (suits(64, capabilities.cores / 2)) side = 64;
  if (suits(128, capabilities.cores) && element_bytes(spec) == 4) side = 128;
  const bool has_fragments = capabilities.fragment(spec.precision).m > 0;
  const int staged_bytes = side == 128 ? 64 : capabilities.staged_bytes;
  const auto depth = static_cast<uint16_t>(staged_bytes / operand_bytes(spec));
  const int threads = side == 128 || (side == 64 && !has_fragments) ? kThreads : 128;
  spec.variant = {.threads = static_cast<uint16_t>(threads), .vector = 4, .blocks = {0, 0, side, side, depth, 0}};
  // The result passes through shared memory a few bands at a time, in about the room that the operands took.
  spec.variant.bands = staged_bytes == 64 || element_bytes(spec) == 8 ? 2 : 1;
  while (side * pitch_of(side, element_bytes(spec)) / spec.variant.bands > capabilities.shared_bytes)
    spec.variant.bands *= 2;
  if (spec.nodes.size() > kMostVectorizedNodes) spec.variant.vector = 1;
}

// An upper bound for square tiles of scores.
int attention_bytes(const Spec& spec, int side, int features) {
  const int operand = side * pitch_of(features, operand_bytes(spec));
  const int sums = side * pitch_of(features, element_bytes(spec));
  const int scores = side * (pitch_of(side, element_bytes(spec)) + pitch_of(side, operand_bytes(spec)));
  if (spec.builder == Builder::Attention) return 3 * operand + sums + scores + 5 * pitch_of(side, element_bytes(spec));
  return std::max(4 * operand + 2 * scores, 2 * sums);
}

void tile_attention(Spec& spec, const AxisSizes& extents, const Capabilities& capabilities) {
  const auto padded = [](int64_t size) { return static_cast<uint16_t>(round_up(size, size > 64 ? 32 : 16)); };
  const uint16_t depth = padded(extents[kDepth]);
  const uint16_t width = padded(extents[kWidth]);
  const int features = std::max(depth, width);
  const auto fits = [&](int side) { return attention_bytes(spec, side, features) <= capabilities.shared_bytes; };
  if (!fits(16)) spec.precision = Precision::Full;
  // Larger tiles would leave too few instances, or too few registers for the sums.
  const bool is_large = extents[kBatch] * ceil_div(extents[kRow], 64) >= capabilities.cores && features <= 64 &&
                        element_bytes(spec) == 4 && capabilities.largest_tile >= 64;
  uint16_t side = is_large ? 64 : 32;
  while (!fits(side) && side > 4) side /= 2;
  spec.variant = {.threads = kThreads, .vector = 4, .blocks = {0, 0, side, side, depth, width}};
}

}  // namespace

AxisSizes tile(Spec& spec, const AxisSizes& extents, const Capabilities& capabilities) {
  AxisSizes blocks = extents;
  blocks[kBatch] = blocks[kSplit] = 1;
  if (capabilities.fragment(spec.precision).m == 0) spec.precision = Precision::Full;
  if (spec.builder == Builder::Sweeps) {
    tile_sweeps(spec, extents, capabilities, blocks);
  } else if (spec.builder == Builder::Matmul) {
    tile_matmul(spec, extents, capabilities);
  } else if (spec.builder >= Builder::Attention) {
    tile_attention(spec, extents, capabilities);
  } else {
    spec.minor = kColumn;
    spec.variant = {.threads = 64};
    blocks[kColumn] = spec.variant.threads;
  }
  for (int axis = 0; axis < kAxes; ++axis) {
    if (spec.variant.blocks[axis] != 0) blocks[axis] = spec.variant.blocks[axis];
  }
  return blocks;
}

TestTiling get_test_tiling(const Spec& spec, int index) {
  const bool is_first = index == 0;
  const int64_t threads = spec.variant.threads;
  const int64_t vector = spec.variant.vector;
  TestTiling tiling{.extents = {is_first ? 2 : 1, 2, 1, 1, 1, 1}};
  auto& [extents, blocks] = tiling;
  std::ranges::copy(spec.variant.blocks, blocks.begin());
  blocks[kBatch] = blocks[kSplit] = 1;
  if (spec.builder == Builder::Matmul || spec.builder >= Builder::Attention) {
    const bool is_attention = spec.builder != Builder::Matmul;
    extents[kRow] = blocks[kRow] + (is_first || is_attention ? 7 : -3);
    extents[kColumn] = blocks[kColumn] + (is_first && !is_attention ? 0 : 5);
    extents[kDepth] =
        is_attention ? blocks[kDepth] - 3 * index : (spec.chunk_parameter < 0 ? 2 : 3) * blocks[kDepth] + 5;
    extents[kWidth] = blocks[kWidth] - 3 * index;
    if (is_attention) extents[kSplit] = 4;
  } else if (spec.builder != Builder::Sweeps) {
    blocks[kColumn] = threads;
    extents[kColumn] = threads + 5;
    extents[kDepth] = 13;
  } else if (spec.parts[kDepth].empty()) {
    blocks[kColumn] = threads * vector * (is_first ? 2 : 1);
    extents[kColumn] = blocks[kColumn] + 21;
  } else if (spec.minor == kDepth) {
    const int64_t threads_per_row = is_first ? 64 : 16;
    blocks[kColumn] = threads / threads_per_row;
    extents[kColumn] = blocks[kColumn] + 1;
    extents[kDepth] = threads_per_row * vector * extents[kSplit] + 21;
  } else {
    const int64_t threads_per_row = is_first ? 32 : 8;
    blocks[kColumn] = threads_per_row * vector;
    extents[kColumn] = blocks[kColumn] + 5;
    extents[kDepth] = threads / threads_per_row * extents[kSplit] + 5;
  }
  return tiling;
}

}  // namespace sinter::kernel::gpu
