#include "plan/graph.h"

#include <array>
#include <utility>

#include "base/error.h"
#include "plan/layout.h"

namespace sinter::plan {
namespace {

thread_local Graph* current_graph = nullptr;

}  // namespace

Graph::Graph(const kernel::Capabilities& capabilities)
    : capabilities(capabilities), outer_(std::exchange(current_graph, this)) {}
Graph::~Graph() { current_graph = outer_; }
Graph& Graph::current() { return *current_graph; }

Value Graph::add(Node node) {
  if (node.strides.size() != node.shape.size()) node.strides = natural_strides(*this, node);
  node.origin = origin;
  node.precision = precision;
  nodes_.push_back(std::move(node));
  return {size() - 1};
}

void Graph::set_mapping(Node& node, Coordinates where, const Dims& domain) {
  for (const Coordinate& coordinate : where) {
    if (coordinate.index) node.operands.push_back(broadcast(*coordinate.index, domain).id);
  }
  node.mapping = static_cast<int32_t>(mappings_.size());
  mappings_.push_back(std::move(where));
}

int result_count(const Node& attention) { return attention.primitive == Primitive::Attention ? 2 : 3; }

Value input(int32_t slot, const Dims& shape, const Dims& strides, DType dtype) {
  return Graph::current().add(
      {.primitive = Primitive::Input, .dtype = dtype, .slot = slot, .shape = shape, .strides = strides});
}

Value copy(Value x) {
  return Graph::current().add(
      {.primitive = Primitive::Map, .dtype = x.dtype(), .shape = x.shape(), .operands = {x.id}});
}

void bind_output(Value x, int32_t slot, const Dims& strides) {
  const Node& node = node_of(x);
  bool fits = node.slot == kNoSlot && node.primitive != Primitive::Empty;
  for (size_t i = 0; i < strides.size() && node.pinned; ++i) {
    fits = fits && (node.shape[i] == 1 || node.strides[i] == strides[i]);
  }
  Node& output = Graph::current()[fits ? x.id : copy(x).id];
  output.slot = slot;
  output.strides = strides;
}

std::string describe(const Graph& graph, NodeId id) {
  constexpr std::array kNames{"input",  "empty",   "constant", "extent",   "iota",  "",          "reshape",
                              "gather", "reduce ", "contract", "scatter ", "scan ", "attention", "attention_backward",
                              "result", "check"};
  const Node& node = graph[id];
  const std::string name = kNames[static_cast<int>(node.primitive)];
  std::string line = text('%', id, " = ", node.chunk > 0 ? "partial " : "", name,
                          name.empty() || name.ends_with(' ') ? info(node.op).name : "");
  for (const NodeId operand : node.operands) line += operand == kNoNode ? " -" : text(" %", operand);
  line += text(": ", name_of(node.dtype), to_string(node.shape), " strides ", to_string(node.strides));
  return node.slot == kNoSlot ? line : text(line, " in slot ", node.slot);
}

}  // namespace sinter::plan
