#include "plan/survey.h"

#include <algorithm>

namespace sinter::plan {
namespace {

// The most arithmetic that is repeated in each kernel: for each element, and for a single number.
constexpr int kMostInlinedCost = 8;
constexpr int kMostInlinedScalarCost = 64;
// The largest inlined expression, views included. It bounds the work and the recursion in lowering.
constexpr int kMostInlinedNodes = 40;

// What an inlined expression reads.
enum class Source : uint8_t { Numbers, Inputs, Temporaries };

struct Recipe {
  Source source = Source::Temporaries;
  int cost = 0;
  int nodes = 0;
  bool is_lasting = false;  // what it reads stays in memory past a matrix product, whether or not this is inlined
};

bool widens(const Graph& graph, const Node& node) {
  return node.op == Op::Cast && bytes_of(graph[node.operands[0]].dtype) < bytes_of(node.dtype);
}

// For each node: whether a matrix product lies between it and its last use, as between the forward and backward passes.
std::vector<bool> find_lasting(const Graph& graph, const std::vector<Facts>& facts) {
  std::vector<bool> lasting(graph.size());
  NodeId product = kNoNode;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!facts[id].live) continue;
    for (const NodeId operand : graph[id].operands) {
      if (operand != kNoNode && operand < product) lasting[operand] = true;
    }
    if (graph[id].primitive == Primitive::Contract) product = id;
  }
  return lasting;
}

// The recipe for computing the node from what is stored, if it is cheap enough to repeat.
std::optional<Recipe> inlined_recipe(const Graph& graph, const Node& node, const std::vector<Recipe>& recipes,
                                     bool spares_memory) {
  if (node.pinned || node.slot != kNoSlot) return std::nullopt;
  if (node.primitive >= Primitive::Constant && node.primitive <= Primitive::Iota) return Recipe{Source::Numbers, 0, 1};
  if (node.primitive != Primitive::Map && !is_view(node)) return std::nullopt;

  Recipe recipe{Source::Numbers, is_view(node) ? 0 : info(node.op).cost, 1};
  int tensors = 0;
  for (const NodeId id : node.operands) {
    const Recipe& operand = recipes[id];
    recipe.source = std::max(recipe.source, operand.source);
    // Single numbers are computed outside the loops.
    recipe.cost += graph[id].shape.empty() && !node.shape.empty() ? 0 : operand.cost;
    recipe.nodes += operand.nodes;
    recipe.is_lasting = recipe.is_lasting || operand.is_lasting;
    tensors += operand.source == Source::Numbers ? 0 : 1;
  }
  // Arithmetic on a temporary is better done by the kernel that makes it, unless that would make it wider, or
  // keep a second one alive.
  const bool is_cheap =
      recipe.cost <= (node.shape.empty() ? kMostInlinedScalarCost : kMostInlinedCost) && tensors <= 1 &&
      (recipe.source != Source::Temporaries || widens(graph, node) || (spares_memory && recipe.is_lasting));
  return (is_view(node) || is_cheap) && recipe.nodes <= kMostInlinedNodes ? std::optional(recipe) : std::nullopt;
}

void inherit(const Graph& graph, NodeId id, std::vector<Facts>& facts) {
  const Node& node = graph[id];
  Facts& own = facts[id];
  if (node.primitive == Primitive::Contract) own.follows_product = node.chunk == 0;
  if (node.primitive == Primitive::Reduce && !node.unrolled && node.chunk == 0 && graph[node.operands[0]].chunk == 0) {
    own.row_length = product(pick(graph[node.operands[0]].shape, node.dims));
  }
  if (node.primitive != Primitive::Map && !is_view(node)) return;
  const int64_t count = product(node.shape);
  for (const NodeId operand : node.operands) {
    if (product(graph[operand].shape) != count) continue;
    own.row_length = std::max(own.row_length, facts[operand].row_length);
    own.follows_product = own.follows_product || (facts[operand].follows_product && facts[operand].uses == 1);
  }
}

}  // namespace

std::vector<Facts> count_uses(const Graph& graph) {
  std::vector<Facts> facts(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool is_output = node.slot != kNoSlot && node.primitive != Primitive::Input;
    facts[id].live = facts[id].uses > 0 || is_output || node.primitive == Primitive::Check;
    if (!facts[id].live) continue;
    for (const NodeId operand : node.operands) {
      if (operand != kNoNode) ++facts[operand].uses;
    }
    const bool multiplies = node.primitive == Primitive::Contract || node.primitive == Primitive::Attention;
    const bool passes_on = facts[id].multiplied && (is_view(node) || widens(graph, node));
    if (!multiplies && !passes_on) continue;
    for (size_t i = 0; i < std::min<size_t>(node.operands.size(), 3); ++i) facts[node.operands[i]].multiplied = true;
  }
  return facts;
}

std::vector<Facts> survey(Graph& graph) {
  std::vector<Facts> facts = count_uses(graph);
  std::vector<Recipe> recipes(graph.size());
  const std::vector<bool> lasting = find_lasting(graph, facts);
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node& node = graph[id];
    if (!facts[id].live) continue;
    inherit(graph, id, facts);
    // A GPU fetches an operand ahead only if it need not compute it.
    const bool is_fetched =
        graph.capabilities.is_gpu() && facts[id].multiplied && node.primitive == Primitive::Map && !widens(graph, node);
    const bool spares_memory = lasting[id] && !facts[id].multiplied;
    recipes[id].is_lasting = lasting[id] && !node.shape.empty();
    if (node.primitive == Primitive::Input) {
      recipes[id].source = node.shape.empty() ? Source::Numbers : Source::Inputs;
    } else if (const auto recipe = is_fetched ? std::nullopt : inlined_recipe(graph, node, recipes, spares_memory)) {
      facts[id].inlined = true;
      recipes[id] = *recipe;
    } else if (node.primitive <= Primitive::Gather && node.primitive != Primitive::Map) {
      node.strides = strides_in_order(node.shape, memory_order(node.shape, node.strides));
    }
  }
  return facts;
}

}  // namespace sinter::plan
