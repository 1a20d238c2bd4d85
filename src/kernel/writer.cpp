#include "kernel/writer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "kernel/narrow.h"

namespace sinter::kernel {
namespace {

// Whether the op's result is always a value that its operands' dtype can hold.
bool needs_no_rounding(Op op) {
  return op == Op::Copy || op == Op::Select || op == Op::Min || op == Op::Max || op == Op::And || op == Op::Or;
}

}  // namespace

Writer::Writer(const Spec& spec, const char* name)
    : spec_(spec), imported_(spec.nodes.size(), kNone), substituted_(spec.nodes.size(), kNone) {
  program_.name = name;
  program_.builder = spec.builder;
  program_.wide = spec.wide;
  program_.precision = spec.precision;
  program_.minor = spec.minor;
  program_.variant = spec.variant;
  program_.parts = spec.parts;
}

Program Writer::finish() && { return std::move(program_); }

Tile Writer::import(Id id) {
  if (id == kNone) return {};
  if (imported_[id] == kNone) imported_[id] = translate(spec_.nodes[id]).id;
  return {&nodes_, imported_[id]};
}

Tile Writer::translate(const Node& node) {
  const DType computed = computed_in(node.dtype);
  switch (node.form) {
    case Form::Constant: {
      const Tile exact = is_float(computed) ? nodes_.real(std::bit_cast<double>(node.bits), computed)
                                            : nodes_.integer(node.bits, computed);
      return node.bits == 0 ? exact : round_to(exact, node.dtype);
    }
    case Form::Load: {
      const Id offset = import(node.operands[0]).id;
      return load(node.index, node.dtype, offset, import(node.operands[1]).id);
    }
    case Form::Map: {
      const Tile a = import(node.operands[0]);
      const Tile b = import(node.operands[1]);
      const Tile c = import(node.operands[2]);
      if (node.op == Op::Bitcast) return bitcast(a, computed);
      const Tile result = node.op == Op::Cast ? cast(a, computed) : map(node.op, a, b, c);
      return needs_no_rounding(node.op) ? result : round_to(result, node.dtype);
    }
    default:
      SINTER_ASSERT(node.form != Form::Reduce && node.form != Form::Result, "used before it is computed");
      return nodes_.add(node);
  }
}

Tile Writer::load(int32_t buffer, DType dtype, Id offset, Id mask) {
  const Node node{.form = Form::Load, .dtype = stored_as(dtype), .index = buffer, .operands = {offset, mask, kNone}};
  return from_stored(nodes_.add(node), dtype);
}

void Writer::substitute(Id id, Tile value) {
  substituted_[id] = value.id;
  imported_ = substituted_;
}

void Writer::substitute_result(Tile value) {
  for (Id id = 0; id < std::ssize(spec_.nodes); ++id) {
    if (spec_.nodes[id].form == Form::Result) substitute(id, value);
  }
}

Writer::Span Writer::depth_span() {
  if (spec_.chunk_parameter < 0) return whole(kDepth);
  const Tile chunk = nodes_.parameter(spec_.chunk_parameter);
  const Tile begin = block_start(kSplit) * chunk;
  return {begin, minimum(begin + chunk, extent(kDepth))};
}

void Writer::grid(std::initializer_list<Axis> axes) {
  for (const Axis axis : axes) {
    if (!spec_.parts[axis].empty()) program_.grid.push_back(axis);
  }
}

Tile Writer::variable(DType dtype, const Axes& axes) {
  program_.variables.push_back({dtype, axes});
  return nodes_.add({.form = Form::Read, .dtype = dtype, .index = static_cast<int32_t>(program_.variables.size() - 1)});
}

Effect Writer::assign(Tile variable, Tile value) { return {Effect::Kind::Assign, nodes_[variable.id].index, value.id}; }

Effect Writer::accumulate(Tile variable, Op op, Tile value) {
  if (value.dtype() == DType::Bool) op = op == Op::Add || op == Op::Max ? Op::Or : Op::And;
  return {Effect::Kind::Accumulate, nodes_[variable.id].index, value.id, op};
}

Effect Writer::store(const Output& output, Tile value) {
  return {.kind = Effect::Kind::Store,
          .target = output.buffer,
          .value = to_stored(value, output.dtype).id,
          .stored = stored_as(output.dtype),
          .offset = import(output.offset).id,
          .mask = import(output.mask).id};
}

Tile Writer::reload(const Output& output, Id mask) {
  return load(output.buffer, output.dtype, import(output.offset).id, mask);
}

void Writer::sweep(const Axes& axes, std::vector<Effect> effects) {
  if (effects.empty()) return;
  body_->push_back({.kind = Statement::Kind::Sweep, .axes = {axes.begin(), axes.end()}, .effects = std::move(effects)});
}

void Writer::loop(Axis axis, const Span& span, const std::function<void()>& body) {
  Statement loop{.kind = Statement::Kind::Loop, .axes = {axis}, .begin = span.begin.id, .end = span.end.id};
  std::vector<Statement>* outer = std::exchange(body_, &loop.body);
  body();
  body_ = outer;
  body_->push_back(std::move(loop));
}

Tile Writer::hold(Tile value, const Axes& axes) {
  const Tile held = variable(value.dtype(), axes);
  sweep(axes, {assign(held, value)});
  return held;
}

bool Writer::is_linear(Id id) const {
  const Node& node = nodes_[id];
  if (nodes_.axes_of(id) == 0) return true;
  if (node.form == Form::Coordinate) return program_.parts[node.axis].size() == 1;
  if (node.form != Form::Map || (node.op != Op::Add && node.op != Op::Mul)) return false;
  const auto [a, b, unused] = node.operands;
  if (node.op == Op::Mul && nodes_.axes_of(a) != 0 && nodes_.axes_of(b) != 0) return false;
  return is_linear(a) && is_linear(b);
}

Tile Writer::matrix(int which, Axis a, Axis b) {
  const Tile value = operand(which);
  const Node& node = nodes_[value.id];
  if (!spec_.for_gpu && node.form == Form::Load && node.operands[1] == kNone && is_linear(node.operands[0]))
    return value;
  // The room that attention needs is reckoned for rows of features.
  const bool swaps = spec_.operands[which].minor == a && (!spec_.for_gpu || spec_.builder == Builder::Matmul);
  return swaps ? held_matrix(which, b, a) : held_matrix(which, a, b);
}

// Adds each term of a sum to one of two. Returns false if a term varies along both axes.
bool Writer::split_terms(Id id, Axis a, Axis b, Tile& along_a, Tile& along_b) {
  const AxisSet axes = nodes_.axes_of(id);
  if ((axes & set_of(a)) == 0 || (axes & set_of(b)) == 0) {
    Tile& sum = (axes & set_of(b)) == 0 ? along_a : along_b;
    sum = sum + Tile{&nodes_, id};
    return true;
  }
  const Node node = nodes_[id];
  return node.form == Form::Map && node.op == Op::Add && split_terms(node.operands[0], a, b, along_a, along_b) &&
         split_terms(node.operands[1], a, b, along_a, along_b);
}

Tile Writer::left_matrix(int which, Axis a, Axis b) {
  Node node = nodes_[operand(which).id];
  Tile along_a = index(0);
  Tile along_b = along_a;
  if (!spec_.reads_tables || spec_.wide || node.form != Form::Load || node.operands[1] != kNone ||
      is_linear(node.operands[0]) || !split_terms(node.operands[0], a, b, along_a, along_b)) {
    return matrix(which, a, b);
  }
  const Tile rows = hold(along_a, {a});
  node.operands[0] = (rows + hold(along_b, {b})).id;
  return nodes_.add(node);
}

Tile Writer::held_matrix(int which, Axis a, Axis b) {
  const Tile held = hold(operand(which), {a, b});
  program_.variables.back().is_operand = spec_.for_gpu;
  if (spec_.for_gpu) body_->back().effects[0].copy_of = stored_operand(which);
  return held;
}

// The load that gives the operand in the spec's precision, if there is one.
Id Writer::stored_operand(int which) {
  const Node* node = &spec_.nodes[spec_.operands[which].value];
  DType wanted = node->dtype;
  if (is_16_bit(spec_.precision)) {
    wanted = spec_.precision == Precision::Bf16 ? DType::BF16 : DType::F16;
    if (node->form == Form::Map && node->op == Op::Cast) node = &spec_.nodes[node->operands[0]];
  }
  if (node->form != Form::Load || node->dtype != wanted) return kNone;
  const std::array operands{import(node->operands[0]).id, import(node->operands[1]).id, kNone};
  return nodes_.add({.form = Form::Load, .dtype = stored_as(wanted), .index = node->index, .operands = operands}).id;
}

Tile Writer::operand_variable(Tile source) {
  if (!spec_.for_gpu) return source;
  const Variable like = program_.variables[nodes_[source.id].index];
  const Tile held = variable(like.dtype, like.axes);
  program_.variables.back().is_operand = true;
  return held;
}

void Writer::dot(Tile target, Tile left, Tile right, Axis inner, Tile accumulate) {
  const int32_t variable = nodes_[target.id].index;
  const Axes& axes = program_.variables[variable].axes;
  body_->push_back({.kind = Statement::Kind::Dot,
                    .axes = {axes[0], axes[1], inner},
                    .target = variable,
                    .left = left.id,
                    .right = right.id,
                    .accumulate = accumulate.id});
}

}  // namespace sinter::kernel
