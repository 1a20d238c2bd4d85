#include "target/validation/reference.h"

#include <algorithm>
#include <bit>
#include <map>

#include "base/error.h"
#include "target/validation/matrix.h"

namespace sinter::target::validation {
namespace {

using kernel::Axis;
using kernel::Builder;
using kernel::Form;
using kernel::Id;
using kernel::kNone;
using kernel::Node;
using enum kernel::Axis;
using enum kernel::AttentionOperand;

// A point of the index space is packed into one word, with these first bits for the axes.
constexpr std::array<int, kernel::kAxes + 1> kFirstBits{0, 4, 8, 20, 36, 51, 63};

constexpr uint64_t get_axis_mask(Axis axis) {
  return (uint64_t{1} << kFirstBits[axis + 1]) - (uint64_t{1} << kFirstBits[axis]);
}

class Interpreter {
 public:
  explicit Interpreter(const TestCase& test_case)
      : case_(test_case), spec_(test_case.spec), outputs_(spec_.outputs.size()) {
    for (const Node& node : spec_.nodes) {
      uint64_t mask = node.form == Form::Coordinate ? get_axis_mask(node.axis) : 0;
      for (const Id operand : node.operands) mask |= operand == kNone ? 0 : cache_[operand].axis_mask;
      if (node.form == Form::Reduce) mask = get_axis_mask(kSplit) | get_axis_mask(kColumn);
      if (node.form == Form::Result) mask = ~get_axis_mask(kDepth);
      cache_.push_back({mask});
    }
  }

  std::vector<ExpectedOutput> run() && {
    for_each(kBatch, [&](int64_t) {
      if (spec_.builder == Builder::Sweeps) for_each(kSplit, [&](int64_t) { run_sweeps(); });
      if (spec_.builder == Builder::Matmul) for_each(kSplit, [&](int64_t) { run_matmul(); });
      if (spec_.builder == Builder::Scatter) run_scatter();
      if (spec_.builder == Builder::Scan) run_scan();
      if (spec_.builder == Builder::Attention) run_attention();
      if (spec_.builder == Builder::AttentionBackward) run_attention_backward();
    });
    for (ExpectedOutput& output : outputs_) std::ranges::sort(output.stores, {}, &ExpectedStore::index);
    if (has_racing_reload()) outputs_.assign(outputs_.size(), {.is_known = false});
    return std::move(outputs_);
  }

 private:
  // A node's value at the last point where it was evaluated, which holds along the axes that it does not depend on.
  struct CacheEntry {
    uint64_t axis_mask;
    uint64_t point = UINT64_MAX;
    Interval value;
  };
  using Range = std::pair<int64_t, int64_t>;

  // ---- The index space

  int64_t get_position(Axis axis) const {
    return static_cast<int64_t>((point_ & get_axis_mask(axis)) >> kFirstBits[axis]);
  }
  void set_position(Axis axis, int64_t position) {
    point_ = (point_ & ~get_axis_mask(axis)) | static_cast<uint64_t>(position) << kFirstBits[axis];
  }
  // With a split reduction, kDepth covers only the current chunk.
  Range get_range(Axis axis) const {
    const int64_t extent = case_.parameters[extent_parameter(axis)];
    if (axis != kDepth || spec_.chunk_parameter < 0 || spec_.builder > Builder::Matmul) return {0, extent};
    const int64_t chunk = case_.parameters[spec_.chunk_parameter];
    return {get_position(kSplit) * chunk, std::min(extent, (get_position(kSplit) + 1) * chunk)};
  }
  int64_t get_length(Axis axis) const { return get_range(axis).second - get_range(axis).first; }
  // Calls `body` with the number of each step along the axis, and then restores the current point.
  template <class Body>
  void for_each(Axis axis, const Body& body) {
    const uint64_t saved_point = point_;
    const auto [begin, end] = get_range(axis);
    for (int64_t position = begin; position < end; ++position) {
      set_position(axis, position);
      body(position - begin);
    }
    point_ = saved_point;
  }
  template <class Body>
  void for_each(Axis outer, Axis inner, const Body& body) {
    for_each(outer, [&](int64_t i) { for_each(inner, [&](int64_t j) { body(i, j); }); });
  }

  // ---- Nodes

  const Interval& evaluate(Id id) {
    CacheEntry& entry = cache_[id];
    if (entry.point != (point_ & entry.axis_mask)) {
      entry.value = compute_node(spec_.nodes[id]);
      entry.point = point_ & entry.axis_mask;
    }
    return entry.value;
  }

  Interval compute_node(const Node& node) {
    switch (node.form) {
      case Form::Constant:
        if (!is_float(node.dtype)) return Interval::from_integer(wrap_integer(node.bits, node.dtype));
        return apply_cast(Interval::from_float(std::bit_cast<double>(node.bits)), DType::F64, node.dtype);
      case Form::Parameter:
        return Interval::from_integer(case_.parameters[node.index]);
      case Form::Coordinate:
        return Interval::from_integer(get_coordinate(node.axis, node.index));
      case Form::Load: {
        const Interval mask = evaluate_mask(node.operands[1]);
        if (mask.is_exact() && mask.integer == 0) return {};
        return mask.is_exact() ? load_element(node.index, evaluate(node.operands[0])) : kUnknown;
      }
      case Form::Reduce: {
        Accumulator accumulator(node.op, node.dtype);
        for_each(kDepth, [&](int64_t) { accumulator.add_term(evaluate(node.operands[0])); });
        return accumulator.get_total();
      }
      case Form::Result:
        return matmul_result_.at(get_position(kRow), get_position(kColumn));
      default:
        SINTER_ASSERT(node.form == Form::Map);
        return compute_map(node);
    }
  }

  Interval compute_map(const Node& node) {
    std::array<Interval, 3> x;
    for (int i = 0; i < info(node.op).arity; ++i) x[i] = evaluate(node.operands[i]);
    const DType operand_dtype = spec_.nodes[node.operands[node.op == Op::Select ? 1 : 0]].dtype;
    if (node.op == Op::Bitcast) return apply_bitcast(x[0], operand_dtype);
    // A value that is compared with itself, as in a test for NaN, is the same on both sides.
    if (is_comparison(node.op) && node.operands[0] == node.operands[1] && !x[0].is_unknown()) {
      x[0].high = x[1].high = x[0].low;
    }
    const Interval result = node.op == Op::Cast ? apply_cast(x[0], operand_dtype, node.dtype)
                                                : apply_op(node.op, operand_dtype, x[0], x[1], x[2]);
    // An index may be 32 bits wide, and then overflows.
    return node.dtype == DType::Index && result.integer != static_cast<int32_t>(result.integer) ? kUnknown : result;
  }

  int64_t get_coordinate(Axis axis, size_t part) const {
    int64_t position = get_position(axis);
    for (size_t i = part + 1; i < spec_.parts[axis].size(); ++i) position /= case_.parameters[spec_.parts[axis][i]];
    return position % case_.parameters[spec_.parts[axis][part]];
  }

  Interval evaluate_mask(Id mask) { return mask == kNone ? Interval::from_integer(1) : evaluate(mask); }
  Interval evaluate_operand(int operand) { return evaluate(spec_.operands[operand].value); }
  DType get_operand_dtype() const { return spec_.nodes[spec_.operands[0].value].dtype; }

  Interval load_element(int32_t buffer, const Interval& index) const {
    if (!index.is_exact()) return kUnknown;
    const auto& [dtype, element_count, byte_offset] = case_.buffers[buffer];
    SINTER_ASSERT(index.integer >= 0 && index.integer < element_count, index.integer, " of ", element_count);
    return decode_element(&case_.memory[byte_offset + index.integer * bytes_of(dtype)], dtype);
  }

  void store_element(size_t output, const Interval& value) {
    const Interval mask = evaluate_mask(spec_.outputs[output].mask);
    if (mask.is_exact() && mask.integer == 0) return;
    const Interval index = evaluate(spec_.outputs[output].offset);
    outputs_[output].is_known = outputs_[output].is_known && index.is_exact();
    outputs_[output].stores.push_back({index.integer, value, !mask.is_exact()});
  }
  void store_output(size_t output) { store_element(output, evaluate(spec_.outputs[output].value)); }

  // ---- Builders

  bool varies_along_depth(const kernel::Output& output) const {
    return std::ranges::any_of(std::array{output.offset, output.value, output.mask}, [&](Id id) {
      return id != kNone && (cache_[id].axis_mask & get_axis_mask(kDepth)) != 0;
    });
  }

  // A reduction kernel may reload an output in place of recomputing it, which is wrong if its elements collide.
  bool has_racing_reload() const {
    if (std::ranges::count(spec_.nodes, Form::Reduce, &Node::form) == 0) return false;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const std::vector<ExpectedStore>& stores = outputs_[i].stores;
      const bool may_be_reloaded = !spec_.outputs[i].overwrites_input && varies_along_depth(spec_.outputs[i]);
      if (may_be_reloaded && std::ranges::adjacent_find(stores, {}, &ExpectedStore::index) != stores.end()) return true;
    }
    return false;
  }

  void run_sweeps() {
    for_each(kColumn, kDepth, [&](int64_t, int64_t step) {
      for (size_t i = 0; i < outputs_.size(); ++i) {
        if (step == 0 || varies_along_depth(spec_.outputs[i])) store_output(i);
      }
    });
  }

  void run_scan() {
    for_each(kColumn, [&](int64_t) {
      Accumulator accumulator(spec_.op, get_operand_dtype());
      for_each(kDepth, [&](int64_t) {
        accumulator.add_term(evaluate_operand(0));
        store_element(outputs_.size() - 1, accumulator.get_total());
      });
    });
  }

  void run_scatter() {
    const size_t last = outputs_.size() - 1;
    const kernel::Output& target = spec_.outputs[last];
    struct Element {
      Interval value;
      int64_t column;  // of the first store to it, or -1 once another column has raced with that
    };
    std::map<int64_t, Element> elements;
    for_each(kColumn, kDepth, [&](int64_t column, int64_t) {
      for (size_t i = 0; i < last; ++i) store_output(i);
      const Interval index = evaluate(target.offset);
      outputs_[last].is_known = outputs_[last].is_known && index.is_exact();
      Element& element =
          elements.try_emplace(index.integer, Element{load_element(target.buffer, index), column}).first->second;
      const Interval value = evaluate(target.value);
      element.value = spec_.op == Op::Copy ? value : apply_op(spec_.op, target.dtype, element.value, value);
      if (element.column != column) element = {kUnknown, -1};
    });
    for (const auto& [index, element] : elements) outputs_[last].stores.push_back({index, element.value});
  }

  Matrix load_matrix(int operand, Axis rows, Axis columns) {
    Matrix matrix{get_length(rows), get_length(columns)};
    for_each(rows, columns, [&](int64_t i, int64_t j) { matrix.at(i, j) = evaluate_operand(operand); });
    return matrix;
  }
  void store_matrix(size_t output, const Matrix& matrix, Axis rows, Axis columns) {
    for_each(rows, columns, [&](int64_t i, int64_t j) { store_element(output, matrix.at(i, j)); });
  }
  Matrix multiply(const Matrix& left, const Matrix& right) const {
    return multiply_transposed(left, right, get_operand_dtype(), spec_.precision);
  }
  Interval apply(Op op, const Interval& a, const Interval& b = {}) const {
    return apply_op(op, get_operand_dtype(), a, b);
  }

  void run_matmul() {
    matmul_result_ = multiply(load_matrix(0, kRow, kDepth), load_matrix(1, kColumn, kDepth));
    for_each(kRow, kColumn, [&](int64_t, int64_t) {
      for (size_t i = 0; i < outputs_.size(); ++i) store_output(i);
    });
  }

  Matrix compute_scores() {
    Matrix scores = multiply(load_matrix(kQuery, kRow, kDepth), load_matrix(kKey, kColumn, kDepth));
    for_each(kRow, kColumn, [&](int64_t row, int64_t column) {
      Interval& score = scores.at(row, column);
      score = apply(Op::Mul, score, evaluate_operand(kScale));
      if (spec_.operands[kBias].value != kNone) score = apply(Op::Add, score, evaluate_operand(kBias));
      if (spec_.causal && column > row) score = Interval::from_float(-kInfinity);
    });
    return scores;
  }
  Interval apply_dropout(const Interval& x) {
    return spec_.operands[kKeep].value == kNone ? x : apply(Op::Mul, x, evaluate_operand(kKeep));
  }

  void run_attention() {
    const DType dtype = get_operand_dtype();
    Matrix weights = compute_scores();
    std::vector<Interval> inverse_totals;
    for_each(kRow, [&](int64_t row) {
      double max_score = -kInfinity;
      for_each(kColumn, [&](int64_t column) { max_score = std::max(max_score, weights.at(row, column).high); });
      const bool is_all_masked = max_score == -kInfinity;
      const Interval shift = Interval::from_float(is_all_masked ? 0 : max_score);
      Accumulator total(Op::Add, dtype);
      for_each(kColumn, [&](int64_t column) {
        // The kernel subtracts a running maximum, and rescales later, which rounds a few more times.
        const Interval exponential = apply(Op::Exp, apply(Op::Sub, weights.at(row, column), shift));
        const Interval weight = round_interval(exponential, dtype, 512 * get_epsilon(dtype));
        total.add_term(weight);
        weights.at(row, column) = apply_dropout(weight);
      });
      inverse_totals.push_back(is_all_masked ? Interval() : apply(Op::Div, Interval::from_float(1), total.get_total()));
      store_element(1, is_all_masked ? Interval() : apply(Op::Add, shift, apply(Op::Log, total.get_total())));
    });
    const Matrix sums = multiply(weights, load_matrix(kValue, kWidth, kColumn));
    for_each(kRow, kWidth, [&](int64_t row, int64_t feature) {
      store_element(0, apply(Op::Mul, sums.at(row, feature), inverse_totals[row]));
    });
  }

  void run_attention_backward() {
    Matrix weights = compute_scores();
    Matrix score_gradients = multiply(load_matrix(kGradient, kRow, kWidth), load_matrix(kValue, kColumn, kWidth));
    for_each(kRow, kColumn, [&](int64_t row, int64_t column) {
      const Interval weight = apply(Op::Exp, apply(Op::Sub, weights.at(row, column), evaluate_operand(kLogSum)));
      Interval& gradient = score_gradients.at(row, column);
      gradient = apply(Op::Sub, apply_dropout(gradient), evaluate_operand(kDelta));
      gradient = apply(Op::Mul, apply(Op::Mul, weight, gradient), evaluate_operand(kScale));
      weights.at(row, column) = apply_dropout(weight);
    });
    store_matrix(0, multiply(score_gradients, load_matrix(kKey, kDepth, kColumn)), kRow, kDepth);
    store_matrix(1, multiply(transpose_matrix(score_gradients), load_matrix(kQuery, kDepth, kRow)), kColumn, kDepth);
    store_matrix(2, multiply(transpose_matrix(weights), load_matrix(kGradient, kWidth, kRow)), kColumn, kWidth);
  }

  const TestCase& case_;
  const kernel::Spec& spec_;
  std::vector<ExpectedOutput> outputs_;
  std::vector<CacheEntry> cache_;
  uint64_t point_ = 0;
  Matrix matmul_result_{0, 0};
};

}  // namespace

std::vector<ExpectedOutput> compute_reference(const TestCase& test_case) { return Interpreter(test_case).run(); }

}  // namespace sinter::target::validation
