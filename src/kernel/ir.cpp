#include "kernel/ir.h"

#include <bit>

#include "base/error.h"

namespace sinter::kernel {
namespace {

constexpr std::array<const char*, kAxes> kAxisNames{"batch", "split", "row", "column", "depth", "width"};

template <class Axes>
std::string names_of(const Axes& axes) {
  std::string names;
  for (const Axis axis : axes) names += text(names.empty() ? "" : ", ", kAxisNames[axis]);
  return names;
}

std::string describe(const Node& node) {
  std::string operands;
  for (const Id operand : node.operands) operands += operand == kNone ? "" : text(" %", operand);
  switch (node.form) {
    case Form::Constant:
      return is_float(node.dtype) ? text(std::bit_cast<double>(node.bits)) : text(node.bits);
    case Form::Parameter:
      return text("parameter ", node.index);
    case Form::Coordinate:
      return text(kAxisNames[node.axis], '.', node.index);
    case Form::Position:
      return kAxisNames[node.axis];
    case Form::BlockStart:
      return text("start of ", kAxisNames[node.axis]);
    case Form::Load:
      return text("load buffer ", node.index, operands);
    case Form::Read:
      return text("variable ", node.index);
    default:
      return info(node.op).name + operands;
  }
}

void print(const std::vector<Statement>& body, const std::string& indent, std::string& out) {
  constexpr std::array kEffects{"store buffer ", "scatter buffer ", "assign variable ", "accumulate variable "};
  for (const Statement& s : body) {
    if (s.kind == Statement::Kind::Loop) {
      out += text(indent, "loop ", names_of(s.axes), " from %", s.begin, " to %", s.end, '\n');
      print(s.body, indent + "  ", out);
    } else if (s.kind == Statement::Kind::Dot) {
      out += text(indent, "dot (", names_of(s.axes), ") variable ", s.target, " %", s.left, " %", s.right, '\n');
    } else {
      out += text(indent, "sweep (", names_of(s.axes), ")\n");
    }
    for (const Effect& effect : s.effects) {
      out += text(indent, "  ", kEffects[static_cast<int>(effect.kind)], effect.target,
                  effect.offset == kNone ? "" : text(" at %", effect.offset), ' ', info(effect.op).name, " %",
                  effect.value, effect.mask == kNone ? "" : text(" if %", effect.mask), '\n');
    }
  }
}

void verify(const Program& program, const std::vector<Statement>& body, const std::vector<AxisSet>& axes) {
  for (const Statement& statement : body) {
    AxisSet tile = 0;
    for (const Axis axis : statement.axes) {
      SINTER_ASSERT(!program.parts[axis].empty(), to_string(program));
      tile |= set_of(axis);
    }
    const auto within = [&](Id id, AxisSet allowed) { return id == kNone || (axes[id] & ~allowed) == 0; };
    for (const Effect& effect : statement.effects) {
      SINTER_ASSERT(within(effect.value, tile) && within(effect.offset, tile) && within(effect.mask, tile),
                    to_string(program));
    }
    SINTER_ASSERT(within(statement.left, tile) && within(statement.right, tile), to_string(program));
    SINTER_ASSERT(within(statement.begin, 0) && within(statement.end, 0), to_string(program));
    verify(program, statement.body, axes);
  }
}

}  // namespace

AxisSet Program::axes_of(const Node& node, const std::vector<AxisSet>& known) const {
  AxisSet axes = 0;
  if ((node.form == Form::Coordinate || node.form == Form::Position) && node.axis > kSplit) axes = set_of(node.axis);
  if (node.form == Form::Read) {
    for (const Axis axis : variables[node.index].axes) axes |= set_of(axis);
  }
  for (const Id operand : node.operands) axes |= operand == kNone ? 0 : known[operand];
  return axes;
}

std::string to_string(const Program& program) {
  std::string out = text("kernel ", program.name, " over (", names_of(program.grid), ")\n");
  for (size_t i = 0; i < program.variables.size(); ++i) {
    const Variable& variable = program.variables[i];
    out += text("  variable ", i, ": ", name_of(variable.dtype), " (", names_of(variable.axes), ")\n");
  }
  for (size_t i = 0; i < program.nodes.size(); ++i) {
    out += text("  %", i, ": ", name_of(program.nodes[i].dtype), " = ", describe(program.nodes[i]), '\n');
  }
  print(program.body, "  ", out);
  return out;
}

void verify(const Program& program) {
  std::vector<AxisSet> axes;
  for (const Node& node : program.nodes) {
    SINTER_ASSERT(node.form != Form::Reduce && node.form != Form::Result, to_string(program));
    SINTER_ASSERT(node.form == Form::Load || node.dtype == computed_in(node.dtype), to_string(program));
    for (const Id operand : node.operands) SINTER_ASSERT(operand < std::ssize(axes), to_string(program));
    axes.push_back(program.axes_of(node, axes));
  }
  verify(program, program.body, axes);
}

}  // namespace sinter::kernel
