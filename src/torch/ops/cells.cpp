// The fused LSTM and GRU cells, which PyTorch's recurrent layers call once for each step.
#include "torch/ops/cells.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_thnn_fused_gru_cell_ops.h>
#include <ATen/ops/_thnn_fused_lstm_cell_ops.h>
#include <ATen/ops/cat.h>
#include <torch/library.h>

#include <array>
#include <tuple>

#include "torch/define.h"
#include "torch/record.h"
#include "torch/transforms.h"

namespace sinter::aten {

Value activate_gates(Value sums) {
  const int64_t width = sums.size(1) / 4;
  const Value column = iota({4 * width}, 0, DType::I32);
  const Value is_candidate = (column >= extent(2 * width, DType::I32)) & (column < extent(3 * width, DType::I32));
  return where(is_candidate, tanh(sums), sigmoid(sums));
}

Value next_cell(Value gates, Value cell) { return gate(gates, 1) * cell + gate(gates, 0) * gate(gates, 2); }

Value next_hidden(Value gates, Value next_cell) { return gate(gates, 3) * tanh(next_cell); }

CellGradients cell_gradients(Value gates, Value cell_before, Value squashed, Value hidden_gradient,
                             Value cell_gradient) {
  const Value total = cell_gradient + hidden_gradient * gate(gates, 3) * (1 - squashed * squashed);
  const Value a = reshape(gates, {gates.size(0), 4, gates.size(1) / 4});
  const Value which = iota({4, 1}, 0, DType::I32);
  const auto shared = [&](Value x) { return broadcast(unsqueeze(x, 1), a.shape()); };
  const Value partner =
      where(which == 0, shared(gate(gates, 2)), where(which == 1, shared(cell_before), shared(gate(gates, 0))));
  const Value upstream = where(which == 3, shared(hidden_gradient) * shared(squashed), shared(total) * partner);
  return {reshape(upstream * (1 - a) * where(which == 2, 1 + a, a), gates.shape()), total * gate(gates, 1)};
}

namespace {

using OptionalTensor = std::optional<Tensor>;
using OptionalValue = std::optional<Value>;

// These ops have no CPU kernel to raise their errors.
void check_cell(const char* op, const Tensor& from_input, const Tensor& from_hidden, const Tensor& state,
                int64_t gates) {
  TORCH_CHECK(state.dim() == 2 && from_input.sizes() == from_hidden.sizes() &&
                  from_input.sizes() == IntArrayRef({state.size(0), gates * state.size(1)}),
              "sinter: ", op, ": gates of sizes ", from_input.sizes(), " and ", from_hidden.sizes(),
              " do not fit a state of size ", state.sizes());
  TORCH_CHECK_NOT_IMPLEMENTED(from_input.is_floating_point(), "sinter: ", op, " takes only real floats");
}

Value biased(Value x, OptionalValue bias) { return bias ? widen(x) + cast(*bias, widened(x.dtype())) : widen(x); }

std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& from_input, const Tensor& from_hidden, const Tensor& cell,
                                             const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  check_cell("lstm_cell", from_input, from_hidden, cell, 4);
  const Tensor hy = empty(cell.sizes(), cell.scalar_type());
  const Tensor cy = empty(cell.sizes(), cell.scalar_type());
  const Tensor workspace = empty(from_input.sizes(), from_input.scalar_type());
  const auto expansion = [](Value from_input, Value from_hidden, Value cell, OptionalValue input_bias,
                            OptionalValue hidden_bias) {
    const Value gates = activate_gates(biased(from_input, input_bias) + biased(from_hidden, hidden_bias));
    const Value next = next_cell(gates, cast(cell, gates.dtype()));
    return std::vector{next_hidden(gates, next), next, gates};
  };
  record("lstm_cell", Kind::Exact, {hy, cy, workspace}, expansion, from_input, from_hidden, cell, input_bias,
         hidden_bias);
  return {hy, cy, workspace};
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell_backward(const OptionalTensor& dhy, const OptionalTensor& dcy,
                                                      const Tensor& cx, const Tensor& cy, const Tensor& workspace,
                                                      bool has_bias) {
  if (!present(dhy) && !present(dcy)) return {};
  const Tensor dgates = empty(workspace.sizes(), workspace.scalar_type());
  const Tensor dcx = empty(cx.sizes(), cx.scalar_type());
  const Tensor dbias = has_bias ? empty({workspace.size(1)}, workspace.scalar_type()) : Tensor();
  const auto expansion = [](OptionalValue dhy, OptionalValue dcy, Value cx, Value cy, Value workspace) {
    const Value gates = widen(workspace);
    const auto wide = [&](OptionalValue x) {
      return broadcast(cast(x.value_or(gates.literal(0)), gates.dtype()), cx.shape());
    };
    const auto [sums, cell] = cell_gradients(gates, wide(cx), tanh(wide(cy)), wide(dhy), wide(dcy));
    return std::vector{sums, cell, select(sum(sums, {0}), 0, 0)};
  };
  record("lstm_cell_backward", Kind::Sum, {dgates, dcx, dbias}, expansion, dhy, dcy, cx, cy, workspace);
  return {dgates, dcx, dbias};
}

// The workspace holds the reset, update and candidate gates, the old state, and the candidate's sum from that state.
std::tuple<Tensor, Tensor> gru_cell(const Tensor& from_input, const Tensor& from_hidden, const Tensor& hx,
                                    const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  check_cell("gru_cell", from_input, from_hidden, hx, 3);
  const Tensor hy = empty(hx.sizes(), hx.scalar_type());
  const Tensor workspace = empty({hx.size(0), 5 * hx.size(1)}, from_input.scalar_type());
  const auto expansion = [](Value from_input, Value from_hidden, Value hx, OptionalValue input_bias,
                            OptionalValue hidden_bias) {
    const Value x = biased(from_input, input_bias);
    const Value h = biased(from_hidden, hidden_bias);
    const Value old = cast(hx, x.dtype());
    const Value reset = sigmoid(gate(x, 0, 3) + gate(h, 0, 3));
    const Value update = sigmoid(gate(x, 1, 3) + gate(h, 1, 3));
    const Value candidate = tanh(gate(x, 2, 3) + reset * gate(h, 2, 3));
    return std::vector{candidate + update * (old - candidate),
                       concat({reset, update, candidate, old, gate(h, 2, 3)}, 1)};
  };
  record("gru_cell", Kind::Exact, {hy, workspace}, expansion, from_input, from_hidden, hx, input_bias, hidden_bias);
  return {hy, workspace};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& dhy, const Tensor& workspace,
                                                                     bool has_bias) {
  const int64_t width = 3 * dhy.size(1);
  const auto gates = [&] { return empty({dhy.size(0), width}, workspace.scalar_type()); };
  const auto bias = [&] { return has_bias ? empty({width}, workspace.scalar_type()) : Tensor(); };
  const std::array results{gates(), gates(), empty(dhy.sizes(), dhy.scalar_type()), bias(), bias()};
  const auto expansion = [](Value dhy, Value workspace) {
    const auto saved = [&](int64_t which) { return gate(widen(workspace), which, 5); };
    const Value reset = saved(0);
    const Value update = saved(1);
    const Value candidate = saved(2);
    const Value dy = cast(dhy, reset.dtype());
    const Value dcandidate = dy * (1 - update) * (1 - candidate * candidate);
    const Value dupdate = dy * (saved(3) - candidate) * update * (1 - update);
    const Value dreset = dcandidate * saved(4) * reset * (1 - reset);
    const Value dx = concat({dreset, dupdate, dcandidate}, 1);
    const Value dh = concat({dreset, dupdate, dcandidate * reset}, 1);
    const std::vector<Value> biases = sums({dx, dh}, {0});
    return std::vector{dx, dh, dy * update, select(biases[0], 0, 0), select(biases[1], 0, 0)};
  };
  record("gru_cell_backward", Kind::Sum, results, expansion, dhy, workspace);
  return std::tuple_cat(results);
}

const Definitions kOps{
    {"_thnn_fused_lstm_cell", lstm_cell},
    {"_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward},
    {"_thnn_fused_gru_cell", gru_cell},
    {"_thnn_fused_gru_cell_backward", gru_cell_backward},
};

// ---- The fused cells have no forward-mode derivative, batching rule or CPU kernel, so transforms get a decomposition.

Tensor add_bias(const Tensor& gates, const OptionalTensor& bias) { return present(bias) ? gates + *bias : gates; }

std::tuple<Tensor, Tensor, Tensor> decompose_lstm_cell(const Tensor& from_input, const Tensor& from_hidden,
                                                       const Tensor& cell, const OptionalTensor& input_bias,
                                                       const OptionalTensor& hidden_bias) {
  const std::vector<Tensor> sums = (add_bias(from_input, input_bias) + add_bias(from_hidden, hidden_bias)).chunk(4, 1);
  const std::array gates{sums.at(0).sigmoid(), sums.at(1).sigmoid(), sums.at(2).tanh(), sums.at(3).sigmoid()};
  const Tensor next = gates[1] * cell + gates[0] * gates[2];
  return {gates[3] * next.tanh(), next, at::cat(at::TensorList(gates), 1)};
}

std::tuple<Tensor, Tensor> decompose_gru_cell(const Tensor& from_input, const Tensor& from_hidden, const Tensor& hx,
                                              const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  const std::vector<Tensor> x = add_bias(from_input, input_bias).chunk(3, 1);
  const std::vector<Tensor> h = add_bias(from_hidden, hidden_bias).chunk(3, 1);
  const Tensor reset = (x.at(0) + h.at(0)).sigmoid();
  const Tensor update = (x.at(1) + h.at(1)).sigmoid();
  const Tensor candidate = (x.at(2) + reset * h.at(2)).tanh();
  return {candidate + update * (hx - candidate), at::cat({reset, update, candidate, hx, h.at(2)}, 1)};
}

template <class FusedOp, auto kDecompose>
auto dispatch_cell(c10::DispatchKeySet keys, const Tensor& from_input, const Tensor& from_hidden, const Tensor& state,
                   const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  const auto is_plain_bias = [](const OptionalTensor& bias) { return !present(bias) || is_plain_tensor(*bias); };
  if (!is_plain_tensor(from_input) || !is_plain_tensor(from_hidden) || !is_plain_tensor(state) ||
      !is_plain_bias(input_bias) || !is_plain_bias(hidden_bias)) {
    return kDecompose(from_input, from_hidden, state, input_bias, hidden_bias);
  }
  // This kernel replaces PyTorch's autograd kernel for the device. AutogradOther still resolves to the original.
  return FusedOp::redispatch((keys & c10::after_autograd_keyset).add(c10::DispatchKey::AutogradOther), from_input,
                             from_hidden, state, input_bias, hidden_bias);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("_thnn_fused_lstm_cell", &dispatch_cell<at::_ops::_thnn_fused_lstm_cell, decompose_lstm_cell>);
  library.impl("_thnn_fused_gru_cell", &dispatch_cell<at::_ops::_thnn_fused_gru_cell, decompose_gru_cell>);
}
TORCH_LIBRARY_IMPL(aten, FuncTorchBatchedDecomposition, library) {
  library.impl("_thnn_fused_lstm_cell", TORCH_FN(decompose_lstm_cell));
  library.impl("_thnn_fused_gru_cell", TORCH_FN(decompose_gru_cell));
}

}  // namespace
}  // namespace sinter::aten
