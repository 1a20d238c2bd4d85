#include "plan/loops.h"

#include <algorithm>

namespace sinter::plan {
namespace {

using kernel::Axis;
using kernel::Builder;

// An innermost loop this short wastes most of a vector, or of a group of threads.
constexpr int64_t kShortLoop = 9;

bool is_required(Builder builder, Axis axis) {
  switch (axis) {
    case kernel::kColumn:
      return true;
    case kernel::kDepth:
      return builder != Builder::Sweeps;
    case kernel::kRow:
      return builder == Builder::Matmul || builder >= Builder::Attention;
    case kernel::kWidth:
      return builder >= Builder::Attention;
    default:
      return false;
  }
}

// If the output's innermost loop is short, and the first load runs along a long one, that one goes innermost.
void lengthen(SmallVector<Loop, 4>& loops, const Linear& load) {
  if (loops.size() < 2 || loops.back().size > kShortLoop) return;
  Loop* along = std::ranges::find_if(loops, [&](const Loop& loop) { return load.factor_of(loop.atom) == 1; });
  if (along != loops.end() && along->size >= 2 * kShortLoop) std::rotate(along, along + 1, loops.end());
}

}  // namespace

void tile_transposition(Loops& loops, const std::vector<const Linear*>& loads) {
  // Lines this far apart are no longer fetched ahead, and this many of them outgrow the first-level cache.
  constexpr int64_t kFar = 64;
  constexpr int64_t kLong = 256;
  auto& columns = loops[kernel::kColumn];
  if (!loops[kernel::kDepth].empty() || columns.back().size < kLong) return;
  for (const Linear* load : loads) {
    Loop* along = std::ranges::find_if(columns, [&](const Loop& loop) { return load->factor_of(loop.atom) == 1; });
    if (along == columns.end() || along->size < kFar || load->factor_of(columns.back().atom) < kFar) continue;
    loops[kernel::kDepth].push_back(*along);
    return columns.erase(along);
  }
}

Loops arrange_loops(const Group& group, const std::vector<const Linear*>& uses,
                    const std::vector<const Linear*>& loads) {
  Loops loops;
  for (const int64_t part : group.space.parts()) {
    const auto id = static_cast<AtomId>(part);
    const int64_t size = group.space[id].size;
    auto& axis = loops[group.space[id].axis];
    const auto continues = [&](const Linear* x) { return x->factor_of(axis.back().atom) == x->factor_of(id) * size; };
    if (!axis.empty() && std::ranges::all_of(uses, continues)) {
      axis.back() = {id, axis.back().size * size};
    } else {
      axis.push_back({id, size});
    }
  }
  if (group.builder == Builder::Sweeps && loops[kernel::kDepth].empty() && !loads.empty()) {
    lengthen(loops[kernel::kColumn], *loads.front());
  }
  for (int axis = 0; axis < kernel::kAxes; ++axis) {
    if (loops[axis].empty() && is_required(group.builder, static_cast<Axis>(axis))) loops[axis].push_back({-1, 1});
  }
  return loops;
}

}  // namespace sinter::plan
