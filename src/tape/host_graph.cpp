#include "tape/host_graph.h"

#include <algorithm>
#include <map>

#include "plan/range_analysis.h"
#include "tape/segment.h"

namespace sinter::tape {
namespace {

constexpr kernel::Capabilities kHostCapabilities;
// An expansion may process this multiple of its operands' elements. That excludes large sorts and all-pairs searches.
constexpr int64_t kMaxCostRatio = 32;
constexpr int64_t kNegligibleCost = int64_t{1} << 16;

}  // namespace

std::optional<HostInputs> collect_host_inputs(const Instruction& instruction) {
  if (std::ranges::any_of(instruction.inputs, is_float, &View::dtype)) return std::nullopt;
  HostInputs inputs;
  for (const View& view : instruction.inputs)
    inputs.push_back(HostValue::find(view) != nullptr ? view.buffer->host_value : nullptr);
  return inputs;
}

HostGraph::HostGraph(const Instruction& instruction, const HostInputs& inputs)
    : instruction_(instruction), inputs_(inputs), graph_(kHostCapabilities) {
  std::vector<Value> operands;
  for (const View& view : instruction.inputs) {
    const auto slot = static_cast<int32_t>(plan::kFirstBufferSlot + operands.size());
    operands.push_back(view.buffer != nullptr ? plan::input(slot, view.sizes, view.strides, view.dtype)
                                              : broadcast(constant(0, view.dtype), view.sizes));
  }
  Expansion expansion(instruction, std::move(operands), 0);
  outputs_ = instruction.expand(expansion);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const View& view = instruction.outputs[i];
    if (view.buffer != nullptr) outputs_[i] = broadcast(cast(outputs_[i], view.dtype), view.sizes);
  }
}

int64_t HostGraph::load_scalar(const plan::Node& input) const {
  const Scalar& scalar = instruction_.scalars[input.number / sizeof(Scalar)];
  return input.dtype == DType::I64 ? scalar.i64 : scalar.nonzero;
}

plan::IntervalSet HostGraph::infer_range(plan::NodeId node) const {
  return plan::infer_range(graph_, node, [&](const plan::Node& input) {
    if (input.slot == plan::kScalarSlot) return plan::IntervalSet({load_scalar(input), load_scalar(input)});
    const std::shared_ptr<HostValue>& value = inputs_[input.slot - plan::kFirstBufferSlot];
    return value ? value->get_range() : plan::IntervalSet(plan::get_dtype_limits(input.dtype));
  });
}

std::optional<plan::Elements> HostGraph::interpret(plan::NodeId node) const {
  const std::vector<plan::NodeId> nodes = plan::find_dependencies(graph_, node);
  int64_t cost = 0;
  for (const plan::NodeId id : nodes) {
    if (!plan::can_interpret(graph_[id])) return std::nullopt;
    cost += product(graph_[id].shape);
  }
  const int64_t max_cost = kNegligibleCost + kMaxCostRatio * count_operand_elements(instruction_);
  if (cost > std::min(max_cost, kMaxHostCheckCost)) return std::nullopt;

  std::map<int32_t, plan::Elements> elements_by_slot;
  for (const plan::NodeId id : nodes) {
    const int32_t slot = graph_[id].slot;
    if (slot < plan::kFirstBufferSlot) continue;
    const size_t index = slot - plan::kFirstBufferSlot;
    if (!inputs_[index]) return std::nullopt;
    auto elements = inputs_[index]->get_elements(instruction_.inputs[index], kMaxHostCheckCost);
    if (!elements) return std::nullopt;
    elements_by_slot[slot] = std::move(*elements);
  }
  return plan::interpret(graph_, nodes, [&](const plan::Node& input) {
    return input.slot == plan::kScalarSlot ? plan::Elements{load_scalar(input)} : elements_by_slot[input.slot];
  });
}

}  // namespace sinter::tape
