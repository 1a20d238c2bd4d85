#include "plan/attention.h"

#include "plan/graph.h"

namespace sinter {
namespace {

using plan::Graph;
using plan::kNoNode;
using plan::Node;
using plan::Primitive;

Node describe(const Attention& a, Primitive primitive) {
  return {.primitive = primitive,
          .dtype = a.query.dtype(),
          .causal = a.causal,
          .operands = {a.query.id, a.key.id, a.value.id, a.scale.id, a.bias ? a.bias->id : kNoNode,
                       a.keep ? a.keep->id : kNoNode}};
}

Value result_of(Value attention, const Dims& shape, const Dims& order) {
  return Graph::current().add({.primitive = Primitive::Result,
                               .dtype = attention.dtype(),
                               .shape = shape,
                               .strides = strides_in_order(shape, order),
                               .operands = {attention.id}});
}

}  // namespace

Attention::Results Attention::forward(const Dims& order) const {
  Dims rows = query.shape();
  rows.pop_back();
  const Value attention = Graph::current().add(describe(*this, Primitive::Attention));
  return {result_of(attention, join(rows, {value.size(value.rank() - 1)}), order),
          result_of(attention, rows, range(0, std::ssize(rows)))};
}

Attention::Gradients Attention::backward(const Results& results, Value gradient, const Dims& order) const {
  const Value delta = reshape(sum(gradient * results.output, {gradient.rank() - 1}), results.log_sum.shape());
  Node node = describe(*this, Primitive::AttentionBackward);
  for (const Value operand : {gradient, results.log_sum, delta}) node.operands.push_back(operand.id);
  if (const int cores = Graph::current().capabilities.cores; cores > 0) {
    const int64_t rows = query.size(query.rank() - 2);
    node.chunk = delta.numel() / rows * ceil_div(rows, 64) >= cores ? 64 : 32;
  }
  const Value attention = Graph::current().add(std::move(node));
  return {result_of(attention, query.shape(), order), result_of(attention, key.shape(), order),
          result_of(attention, value.shape(), order)};
}

}  // namespace sinter
