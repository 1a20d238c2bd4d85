#include "tape/checks.h"

#include <algorithm>

#include "tape/host_graph.h"
#include "tape/segment.h"

namespace sinter::tape {
namespace {

// The attributes of an index check. Its only scalar, if it has one, is the ignored index.
enum IndexCheckAttribute : uint8_t { kLow, kHigh, kErrorKind };

Error describe_invalid_index(const Instruction& check, int64_t index) {
  const auto& attributes = check.attributes;
  return {static_cast<Error::Kind>(attributes[kErrorKind]),
          text(check.name, ": index ", index, " is out of range [", attributes[kLow], ", ", attributes[kHigh], ").")};
}

std::vector<Value> expand_index_check(Expansion& from) {
  const auto& attributes = from.instruction().attributes;
  const Value index = cast(from.next_input(), DType::I64);
  Value is_invalid = (index < extent(attributes[kLow], DType::I64)) | (index >= extent(attributes[kHigh], DType::I64));
  if (!from.instruction().scalars.empty()) is_invalid = is_invalid & (index != from.next_scalar().as(DType::I64));
  fail_if(is_invalid, index);
  return {};
}

// Unlike interval arithmetic on the check's graph, this can prove a range with an ignored index valid.
bool try_index_check(const Instruction& check) {
  const View& view = check.inputs[0];
  const plan::Interval bounds{check.attributes[kLow], check.attributes[kHigh] - 1};
  const auto is_valid = [&](plan::Interval indices) {
    if (!check.scalars.empty() && indices.min == check.scalars[0].i64) {
      if (indices.min == indices.max) return true;
      ++indices.min;
    }
    if (!check.scalars.empty() && indices.max == check.scalars[0].i64) --indices.max;
    return bounds.contains(indices);
  };
  const auto require_valid = [&](int64_t index) {
    if (!is_valid({index, index})) throw describe_invalid_index(check, index);
  };

  HostValue* value = HostValue::find(view);
  if (value == nullptr) return is_valid(plan::get_dtype_limits(view.dtype));
  if (std::ranges::all_of(value->get_range(), is_valid)) return true;
  if (const auto indices = value->get_elements(view, kMaxHostCheckCost)) {
    std::ranges::for_each(*indices, require_valid);
    return true;
  }
  if (!value->is_range_tight() || !covers_buffer(view)) return false;
  for (const auto [min, max] : value->get_range()) require_valid(min), require_valid(max);
  return false;
}

bool try_general_check(const Instruction& check) {
  const std::optional<HostInputs> inputs = collect_host_inputs(check);
  if (!inputs) return false;
  const HostGraph host_graph(check, *inputs);
  const plan::Graph& graph = host_graph.get_graph();
  for (plan::NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].primitive != plan::Primitive::Check) continue;
    const plan::NodeId condition = graph[id].operands[0];
    if (host_graph.infer_range(condition).get_hull().max == 0) continue;
    const auto conditions = host_graph.interpret(condition);
    if (!conditions) return false;
    const auto failure = std::ranges::find(*conditions, 1);
    if (failure == conditions->end()) continue;
    const auto values = host_graph.interpret(graph[id].operands[1]);
    if (!values) return false;
    throw check.describe(check, (*values)[failure - conditions->begin()]);
  }
  return true;
}

}  // namespace

Instruction make_index_check(const char* op, View indices, int64_t low, int64_t high, Error::Kind error_kind,
                             std::optional<int64_t> ignored) {
  for (size_t i = 0; i < indices.sizes.size(); ++i) indices.sizes[i] = indices.strides[i] == 0 ? 1 : indices.sizes[i];
  Instruction check{.name = op,
                    .kind = Kind::Check,
                    .expand = expand_index_check,
                    .describe = describe_invalid_index,
                    .inputs = {std::move(indices)},
                    .attributes = {low, high, static_cast<int64_t>(error_kind)}};
  if (ignored) check.scalars.push_back(Scalar::integer(*ignored));
  return check;
}

bool try_check_on_host(const Instruction& check) {
  return check.expand == expand_index_check ? try_index_check(check) : try_general_check(check);
}

}  // namespace sinter::tape
