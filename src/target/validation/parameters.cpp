// The patterns matched here are those that plan/lower.cpp emits. An index is a sum of terms, each of which is a
// constant, or an index variable with an optional stride. A variable is a coordinate, a quotient, a remainder, or a
// loaded index that is clamped.
#include "target/validation/parameters.h"

#include <algorithm>
#include <span>

#include "base/dims.h"
#include "base/error.h"
#include "kernel/gpu/tiling.h"

namespace sinter::target::validation {
namespace {

using kernel::Axis;
using kernel::Builder;
using kernel::Form;
using kernel::Id;
using kernel::Node;

// In elements: 16 bytes of the narrowest type that is accessed 16 bytes at a time.
constexpr int64_t kVectorLength = 8;
// A stride that would make a buffer longer than this many elements is replaced by a short one.
constexpr int64_t kMaxBufferLength = int64_t{1} << 19;
// Loaded indices are clamped to this, the largest of the small random integers.
constexpr int64_t kMaxLoadedIndex = 31;
constexpr int64_t kUnbounded = int64_t{1} << 40;
constexpr int64_t kNotVisited = INT64_MIN;

class ParameterChooser {
 public:
  ParameterChooser(const kernel::Spec& spec, Layout layout) : spec_(spec), is_aligned_(layout == Layout::Aligned) {}

  TestParameters choose() && {
    choose_shape();
    // Consumers come first, so a sum is visited before its partial sums.
    for (auto id = static_cast<Id>(spec_.nodes.size()); id-- > 0;) {
      const Node& node = spec_.nodes[id];
      if (node.dtype == DType::Index) {
        visit_index(id);
      } else if (node.form == Form::Map && node.op == Op::Cast && is_parameter(node.operands[0])) {
        set_parameter(node.operands[0], 17 + id % 8);  // a size that is used as a number
      } else if (node.form == Form::Map && node.op == Op::Lt && is_parameter(node.operands[1])) {
        // A bounds check, which masks the first element and the last eighth.
        const int64_t length = visit_index(node.operands[0], /*constant_term=*/-1) + 1;
        set_parameter(node.operands[1], std::max<int64_t>(1, length - length / 8));
      }
    }
    return {std::move(values_), std::move(max_values_)};
  }

 private:
  bool is_parameter(Id id) const { return spec_.nodes[id].form == Form::Parameter; }
  void set_value(size_t parameter, int64_t value) {
    if (parameter >= values_.size()) values_.resize(parameter + 1, 1);
    values_[parameter] = value;
  }
  int64_t set_parameter(Id id, int64_t value) {
    set_value(spec_.nodes[id].index, value);
    return max_values_[id] = value;
  }
  int64_t pad_length(int64_t length) const { return is_aligned_ ? round_up(length, kVectorLength) : length | 1; }

  void choose_shape() {
    const kernel::gpu::TestTiling tiling = kernel::gpu::get_test_tiling(spec_, is_aligned_ ? 0 : 1);
    for (int i = 0; i < kernel::kAxes; ++i) {
      const auto axis = static_cast<Axis>(i);
      const int64_t extent = choose_part_sizes(axis, tiling.extents[axis]);
      set_value(extent_parameter(axis), extent);
      set_value(block_parameter(axis), tiling.blocks[axis] != 0 ? tiling.blocks[axis] : extent);
    }
    if (spec_.chunk_parameter < 0) return;
    if (spec_.builder == Builder::AttentionBackward) {
      const int64_t length =
          std::max(values_[extent_parameter(kernel::kRow)], values_[extent_parameter(kernel::kColumn)]);
      const int64_t chunk_count = values_[extent_parameter(kernel::kSplit)] / 2;
      set_value(spec_.chunk_parameter, round_up(ceil_div(length, chunk_count), tiling.blocks[kernel::kRow]));
    } else {
      const int64_t depth = values_[extent_parameter(kernel::kDepth)];
      set_value(spec_.chunk_parameter, std::min(pad_length(depth / 2), depth - 1));
    }
  }

  // Returns the extent, which is about `target_extent`.
  int64_t choose_part_sizes(Axis axis, int64_t target_extent) {
    std::vector<int32_t> parts;
    for (int32_t i = 0; i < std::ssize(spec_.parts[axis]); ++i) {
      set_value(spec_.parts[axis][i], 1);
      // The points of a parallel part that no index depends on would race.
      const auto is_coordinate = [&](const Node& x) {
        return x.form == Form::Coordinate && x.axis == axis && x.index == i;
      };
      if (axis == kernel::kSplit || axis == kernel::kDepth || std::ranges::any_of(spec_.nodes, is_coordinate)) {
        parts.push_back(spec_.parts[axis][i]);
      }
    }
    if (parts.empty()) return 1;
    const bool is_fixed = axis == kernel::kSplit || (spec_.builder >= Builder::Attention && axis >= kernel::kDepth);
    const bool is_short = target_extent < kVectorLength;
    const int64_t max_outer_size = is_fixed ? 1 : is_short ? target_extent : std::max<int64_t>(8, target_extent / 64);
    int64_t outer_size = 1;
    for (const int32_t part : std::span(parts).first(parts.size() - 1)) {
      const int64_t size = outer_size == 1 && !is_short ? 3 : 2;
      if (outer_size * size > max_outer_size) break;
      set_value(part, size);
      outer_size *= size;
    }
    const int64_t inner_size = is_fixed || is_short ? target_extent : pad_length(ceil_div(target_extent, outer_size));
    set_value(parts.back(), inner_size);
    return outer_size * inner_size;
  }

  // Sets the parameters below an index, and returns its upper bound.
  int64_t visit_index(Id id, int64_t constant_term = 1) {
    if (max_values_[id] != kNotVisited) return max_values_[id];
    const Node& node = spec_.nodes[id];
    const auto [left, right, unused] = node.operands;
    if (node.form == Form::Constant) return max_values_[id] = node.bits;
    if (node.form == Form::Parameter) return set_parameter(id, constant_term);
    if (node.form == Form::Coordinate) return max_values_[id] = values_[spec_.parts[node.axis][node.index]] - 1;
    if (node.op == Op::Add || node.op == Op::Mul) return max_values_[id] = visit_sum(id, constant_term);
    if (node.op == Op::Cast || node.op == Op::Max) return max_values_[id] = kUnbounded;
    SINTER_ASSERT(is_parameter(right), "unexpected index op ", info(node.op).name);
    if (node.op == Op::Min) return max_values_[id] = set_parameter(right, kMaxLoadedIndex);
    // All divisors are equal, so that a quotient and a remainder together still tell points apart.
    const int64_t divisor = set_parameter(right, is_aligned_ ? kVectorLength : 3);
    return max_values_[id] = node.op == Op::Div ? visit_index(left) / divisor : divisor - 1;
  }

  void collect_terms(Id id, std::vector<Id>& terms) {
    const Node& node = spec_.nodes[id];
    if (node.form != Form::Map || node.op != Op::Add) return terms.push_back(id);
    collect_terms(node.operands[1], terms);
    collect_terms(node.operands[0], terms);
  }

  // The strides are those of a padded dense layout, so distinct points have distinct offsets.
  int64_t visit_sum(Id id, int64_t constant_term) {
    std::vector<Id> terms;  // innermost first
    collect_terms(id, terms);
    const auto needs_stride = [&](Id term) {
      return spec_.nodes[term].form == Form::Map && spec_.nodes[term].op == Op::Mul && max_values_[term] == kNotVisited;
    };
    int64_t max_value = 0;
    for (const Id term : terms) max_value += needs_stride(term) ? 0 : visit_index(term, constant_term);
    for (const Id term : terms) {
      if (!needs_stride(term)) continue;
      const int64_t max_variable = visit_index(spec_.nodes[term].operands[0]);
      int64_t stride = max_value <= 0 ? 2 : pad_length(max_value + 2);
      if (stride > kMaxBufferLength / (max_variable + 1)) stride = pad_length(2);
      max_values_[term] = max_variable * set_parameter(spec_.nodes[term].operands[1], stride);
      max_value += max_values_[term];
    }
    return max_value;
  }

  const kernel::Spec& spec_;
  bool is_aligned_;
  std::vector<int64_t> values_;
  std::vector<int64_t> max_values_ = std::vector<int64_t>(spec_.nodes.size(), kNotVisited);
};

}  // namespace

TestParameters choose_parameters(const kernel::Spec& spec, Layout layout) {
  return ParameterChooser(spec, layout).choose();
}

}  // namespace sinter::target::validation
