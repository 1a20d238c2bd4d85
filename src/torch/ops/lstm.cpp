// A whole LSTM layer as one op. Only the product with the hidden state stays in the loop: the one with the input, and
// those for the weights' gradients, are each done once for all steps.
//
// The layer is PyTorch's mkldnn_rnn_layer. Only its name has to do with oneDNN, and it comes with derivatives.
#include <ATen/OpMathType.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/mkldnn_rnn_layer.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include <algorithm>
#include <tuple>

#include "torch/define.h"
#include "torch/ops/cells.h"
#include "torch/record.h"
#include "torch/transforms.h"

namespace sinter::aten {
namespace {

using OptionalTensor = std::optional<Tensor>;
using OptionalValue = std::optional<Value>;
using Sizes = std::vector<int64_t>;

// The op's number for an LSTM, among the kinds of recurrent layer.
constexpr int64_t kLstmMode = 2;

bool is_plain_layer(const Tensor& x, at::TensorList weights, const Tensor& hx, const Tensor& cx) {
  if (x.dim() != 3 || hx.dim() != 2 || x.numel() == 0 || hx.numel() == 0 || !x.is_floating_point()) return false;
  const int64_t width = hx.size(1);
  const auto is = [&](const Tensor& t, IntArrayRef sizes) {
    return t.sizes() == sizes && t.scalar_type() == x.scalar_type();
  };
  return is(hx, {x.size(1), width}) && is(cx, hx.sizes()) && is(weights[0], {4 * width, x.size(2)}) &&
         is(weights[1], {4 * width, width}) && is(weights[2], {4 * width}) && is(weights[3], {4 * width});
}

// [steps, batch, width], filled in one step at a time, with several values side by side in each.
class Sequence {
 public:
  Sequence(const Dims& shape, DType dtype) : value_(unwritten(shape, dtype)) {}

  void put(int64_t step, Value x, int64_t column = 0) {
    value_ = scatter(value_, {at_position(step), along(0), along(1, 1, column)}, x);
  }
  Value value() const { return value_; }

 private:
  Value value_;
};

// The cell state and the hidden state side by side. Each half computes the cell state, so that one launch makes both.
Value next_states(Value gates, Value cell) {
  const int64_t batch = cell.size(0);
  const auto twice = [&](Value x) { return broadcast(unsqueeze(x, 1), {batch, 2, x.size(1)}); };
  const Value next = next_cell(twice(gates), twice(cell));
  const Value states = where(iota({2, 1}, 0, DType::I32) == 0, next, next_hidden(twice(gates), next));
  return reshape(states, {batch, 2 * cell.size(1)});
}

// The workspace holds each step's four gates, its cell state and its hidden state.
auto layer(const Tensor& x, const Tensor& w_input, const Tensor& w_hidden, const Tensor& b_input,
           const Tensor& b_hidden, const Tensor& hx, const Tensor& cx, bool reverse, const Sizes& batch_sizes,
           int64_t mode) {
  expect(mode == kLstmMode && batch_sizes.empty() && is_plain_layer(x, {w_input, w_hidden, b_input, b_hidden}, hx, cx));
  const std::array results{empty({x.size(0), x.size(1), hx.size(1)}, x.scalar_type()),
                           empty(hx.sizes(), x.scalar_type()), empty(hx.sizes(), x.scalar_type()),
                           empty({x.size(0), x.size(1), 6 * hx.size(1)}, at::toOpMathType(x.scalar_type()))};
  const auto expansion = [](Value x, Value w_input, Value w_hidden, Value b_input, Value b_hidden, Value hx, Value cx,
                            bool reverse) {
    const int64_t steps = x.size(0);
    const int64_t width = hx.size(1);
    const Value from_input = contract(widen(x), transpose(widen(w_input), 0, 1)) + (widen(b_input) + widen(b_hidden));
    const Value recurrent = arrange(transpose(widen(w_hidden), 0, 1), {0, 1});
    Value hidden = widen(hx);
    Value cell = widen(cx);
    Sequence workspace({steps, x.size(1), 6 * width}, cell.dtype());
    for (int64_t i = 0; i < steps; ++i) {
      const int64_t t = reverse ? steps - 1 - i : i;
      const Value gates = activate_gates(contract(hidden, recurrent) + select(from_input, 0, t));
      workspace.put(t, gates);
      const Value states = next_states(gates, cell);
      workspace.put(t, states, 4 * width);
      cell = gate(states, 0, 2);
      hidden = gate(states, 1, 2);
    }
    return std::vector{gate(workspace.value(), 5, 6), hidden, cell, workspace.value()};
  };
  record("lstm", Kind::Product, results, expansion, x, w_input, w_hidden, b_input, b_hidden, hx, cx, reverse);
  return std::tuple_cat(results);
}

std::vector<Value> expand_backward(Value x, Value w_input, Value w_hidden, Value hx, Value cx, Value output,
                                   Value workspace, OptionalValue doutput, OptionalValue dhy, OptionalValue dcy,
                                   bool reverse) {
  const int64_t steps = x.size(0);
  const int64_t width = hx.size(1);
  const auto or_zero = [&](OptionalValue v, const Dims& shape) {
    return broadcast(widen(v.value_or(x.literal(0))), shape);
  };
  // Each step's state from the step before it.
  const auto before = [&](Value states, Value first) {
    const Value others = slice(states, 0, reverse ? 1 : 0, steps - 1);
    first = unsqueeze(widen(first), 0);
    return reverse ? concat({others, first}, 0) : concat({first, others}, 0);
  };
  const Value cells = gate(workspace, 4, 6);
  const Value cells_before = before(cells, cx);
  const Value squashed = tanh(cells);
  const Value from_output = or_zero(doutput, output.shape());
  Value dhidden = or_zero(dhy, hx.shape());
  Value dcell = or_zero(dcy, hx.shape());
  Sequence all({steps, x.size(1), 4 * width}, dcell.dtype());
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t t = reverse ? i : steps - 1 - i;
    const auto now = [&](Value sequence) { return select(sequence, 0, t); };
    const auto [dsums, dbefore] = cell_gradients(slice(now(workspace), 1, 0, 4 * width), now(cells_before),
                                                 now(squashed), dhidden + now(from_output), dcell);
    all.put(t, dsums);
    dcell = dbefore;
    dhidden = contract(dsums, widen(w_hidden));
  }
  const Value by_gate = permute(all.value(), {2, 0, 1});
  const Value dbias = reshape(sum(all.value(), {0, 1}), {4 * width});
  return {contract(all.value(), widen(w_input)),
          contract(by_gate, widen(x), 0, 2),
          contract(by_gate, before(widen(output), hx), 0, 2),
          dbias,
          dbias,
          dhidden,
          dcell};
}

auto layer_backward(const Tensor& x, const Tensor& w_input, const Tensor& w_hidden, const Tensor& b_input,
                    const Tensor& b_hidden, const Tensor& hx, const Tensor& cx, const Tensor& output,
                    const Tensor& /*hy*/, const Tensor& /*cy*/, const OptionalTensor& doutput,
                    const OptionalTensor& dhy, const OptionalTensor& dcy, bool reverse, int64_t /*mode*/,
                    int64_t /*width*/, int64_t /*layers*/, bool /*has_biases*/, bool /*train*/, bool /*bidirectional*/,
                    const Sizes& /*batch_sizes*/, bool /*batch_first*/, const Tensor& workspace) {
  expect(is_plain_layer(x, {w_input, w_hidden, b_input, b_hidden}, hx, cx));
  std::array results{x, w_input, w_hidden, b_input, b_hidden, hx, cx};
  for (Tensor& result : results) result = empty(result.sizes(), result.scalar_type());
  record(
      "lstm_backward", Kind::Product, results, [](auto... arguments) { return expand_backward(arguments...); }, x,
      w_input, w_hidden, hx, cx, output, workspace, doutput, dhy, dcy, reverse);
  return std::tuple_cat(results);
}

// With projections, missing biases, autocast or a transform, PyTorch's composite calls the cell once for each step.
std::tuple<Tensor, Tensor, Tensor> lstm(const Tensor& input, at::TensorList state, at::TensorList weights,
                                        bool has_biases, int64_t layers, double dropout, bool train, bool bidirectional,
                                        bool batch_first) {
  const int64_t directions = bidirectional ? 2 : 1;
  const auto has_all_layers = [&](const Tensor& s) { return s.dim() == 3 && s.size(0) == layers * directions; };
  const bool is_plain = is_plain_tensor(input) && std::ranges::all_of(state, is_plain_tensor) &&
                        std::ranges::all_of(weights, is_plain_tensor);
  Tensor x = is_plain && batch_first && input.dim() == 3 ? input.transpose(0, 1) : input;
  if (!is_plain || !has_biases || layers < 1 || std::ssize(weights) != 4 * layers * directions || state.size() != 2 ||
      !std::ranges::all_of(state, has_all_layers) || at::autocast::is_autocast_enabled(at::kPrivateUse1) ||
      !is_plain_layer(x, weights, state[0][0], state[1][0])) {
    return at::native::lstm(input, state, weights, has_biases, layers, dropout, train, bidirectional, batch_first);
  }
  std::vector<Tensor> hiddens;
  std::vector<Tensor> cells;
  for (int64_t i = 0; i < layers * directions;) {
    if (i > 0 && dropout != 0 && train) x = at::dropout(x, dropout, true);
    std::vector<Tensor> outputs;
    for (int64_t direction = 0; direction < directions; ++direction, ++i) {
      const at::TensorList w = weights.slice(4 * i, 4);
      const auto [output, hidden, cell, workspace] =
          at::mkldnn_rnn_layer(x, w[0], w[1], w[2], w[3], state[0][i], state[1][i], direction == 1, {}, kLstmMode,
                               state[0].size(2), layers, true, bidirectional, batch_first, train);
      outputs.push_back(output);
      hiddens.push_back(hidden);
      cells.push_back(cell);
    }
    x = bidirectional ? at::cat(outputs, 2) : outputs.front();
  }
  return {batch_first ? x.transpose(0, 1) : x, at::stack(hiddens), at::stack(cells)};
}

const Definitions kOps{{"mkldnn_rnn_layer", layer}, {"mkldnn_rnn_layer_backward", layer_backward}};

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { library.impl("lstm.input", lstm); }

}  // namespace
}  // namespace sinter::aten
