#include "target/cpu/dots.h"

#include "base/error.h"

namespace sinter::target::cpu {
namespace {

using kernel::Axis;
using kernel::Effect;
using kernel::Form;
using kernel::Id;
using kernel::kColumn;
using kernel::kDepth;
using kernel::kNone;
using kernel::kRow;

// The members of a `struct operand`.
std::string operand(Unit& unit, Expressions& values, Id id, Axis rows, Axis columns) {
  const std::vector<kernel::Node>& nodes = unit.program.nodes;
  const kernel::Node& node = nodes[id];
  if (node.form == Form::Read) {
    const bool transposed = unit.program.variables[node.index].axes.back() == rows;
    return text("variable", node.index, transposed ? ", 1" : "", ", pitch", node.index, transposed ? "" : ", 1");
  }
  const Id offset = node.operands[0];
  const std::string buffer = unit.buffer(node.index, node.dtype);
  if (const auto [first, second, none] = nodes[offset].operands; first != kNone && nodes[first].form == Form::Read) {
    return text(buffer, ", 0, 0, variable", nodes[first].index, ", variable", nodes[second].index);
  }
  const std::string start = values.scalar(offset);
  const std::string row = values.stride(offset, rows).value_or("");
  return text(buffer, " + ", start, ", ", row, ", ", values.stride(offset, columns).value_or(""));
}

// The distance between the tile's rows at this offset, if each row is one run of memory.
std::optional<std::string> row_stride(const kernel::Program& program, Expressions& values, Id offset, Axis rows = kRow,
                                      Axis columns = kColumn) {
  const bool has_runs = program.parts[rows].size() == 1 && program.parts[columns].size() == 1 &&
                        values.stride(offset, columns) == "1" && values.stride(offset, rows) != "0";
  return has_runs ? values.stride(offset, rows) : std::nullopt;
}

std::vector<kernel::Node> loads_of(const kernel::Program& program, const kernel::Statement& sweep) {
  std::vector<kernel::Node> loads;
  std::vector<bool> is_used(program.nodes.size());
  for (const Effect& effect : sweep.effects) is_used[effect.value] = true;
  for (auto id = static_cast<Id>(is_used.size()); id-- > 0;) {
    const kernel::Node& node = program.nodes[id];
    if (!is_used[id]) continue;
    for (const Id operand : node.operands) {
      if (operand != kNone) is_used[operand] = true;
    }
    if (node.form == Form::Load) loads.push_back(node);
  }
  return loads;
}

// Declares what a matmul kernel wants next: the sources of the next block of its computed operands, or else the tiles
// of its epilogue. One that is updated in place counts only as stored.
std::string declare_wants(Unit& unit, Expressions& values, const kernel::Statement& dot) {
  const kernel::Program& program = unit.program;
  const auto region = [&](const kernel::Statement& sweep, int32_t buffer, DType dtype, Id offset,
                          const std::string& is_wanted) {
    const Axis rows = sweep.axes.front();
    const Axis columns = sweep.axes.back();
    const auto row = rows != columns ? row_stride(program, values, offset, rows, columns) : std::nullopt;
    if (!row) return std::string();
    const std::string ahead = text(length_name(kDepth), " * ", values.stride(offset, kDepth).value_or("0"));
    return text('{', unit.buffer(buffer, dtype), " + ", values.scalar(offset), " + ", ahead, ", ", is_wanted, " ? ",
                length_name(rows), " : 0, ", *row, " * ", bytes_of(dtype), ", ", length_name(columns), " * ",
                bytes_of(dtype), "}, ");
  };
  std::string loaded;
  std::string stored;
  for (const kernel::Statement& prologue : program.body.front().body) {
    for (const kernel::Node& load : loads_of(program, prologue)) {
      loaded += region(prologue, load.index, load.dtype, load.operands[0], "!is_last");
    }
  }
  const kernel::Statement& epilogue = program.body.back();
  for (const Effect& effect : epilogue.effects)
    stored += region(epilogue, effect.target, effect.stored, effect.offset, "is_last");
  for (const kernel::Node& load : loads_of(program, epilogue)) {
    std::string is_apart = "is_last";
    for (const Effect& effect : epilogue.effects) {
      is_apart += text(" && ", unit.buffer(load.index, DType::U8), " != ", unit.buffer(effect.target, DType::U8));
    }
    loaded += region(epilogue, load.index, load.dtype, load.operands[0], is_apart);
  }
  return text("const i32 is_last = ", start_name(kDepth), " + ", length_name(kDepth), " == end;\n",
              "const struct region loaded[] = {", loaded, "{0}}, stored[] = {", stored, "{0}};\n",
              "const struct wants wants = {loaded, stored, ", program.nodes[dot.right].form == Form::Load,
              " && !is_last};\n");
}

}  // namespace

std::string print_dot(Unit& unit, const kernel::Statement& dot) {
  const Axis m = dot.axes[0];
  const Axis n = dot.axes[1];
  const Axis k = dot.axes[2];
  Expressions values(unit, {}, {});
  const std::string left = operand(unit, values, dot.left, m, k);
  const std::string right = operand(unit, values, dot.right, k, n);
  const std::string accumulate = values.scalar(dot.accumulate);
  const std::string wants = is_matmul(unit.program) ? declare_wants(unit, values, dot) : "";
  return text(values.definitions(kTile), wants, "const struct operand left = {", left, "}, right = {", right, "};\n",
              "context->dot_", name_of(unit.program.variables[dot.target].dtype), '(', length_name(m), ", ",
              length_name(n), ", ", length_name(k), ", &left, &right, variable", dot.target, ", pitch", dot.target,
              ", ", accumulate, ", ", wants.empty() ? "0" : "&wants", ", context);\n");
}

std::string place_product(Unit& unit) {
  const kernel::Program& program = unit.program;
  const DType dtype = program.variables.front().dtype;
  const std::vector<Effect>& effects = program.body.back().effects;
  Expressions values(unit, {}, {});
  for (const Effect& effect : effects) {
    const auto row = row_stride(program, values, effect.offset);
    if (!row || effect.stored != dtype || effect.mask != kNone) continue;
    // A dot writes whole vectors, and an update in place still needs the old values.
    const std::string buffer = unit.buffer(effect.target, dtype);
    std::string is_safe = text(length_name(kColumn), " % DOT_LANES == 0");
    // Threads that went over tiles side by side again and again would keep fetching each other's lines.
    const auto is_whole = [&](Axis axis) {
      return text(unit.parameter(block_parameter(axis)), " >= ", unit.parameter(extent_parameter(axis)));
    };
    is_safe += text(" && (", is_whole(kColumn), " || ", is_whole(kernel::kDepth), ')');
    for (const kernel::Node& node : program.nodes) {
      if (node.form == Form::Load && node.dtype == dtype)
        is_safe += text(" && ", unit.buffer(node.index, dtype), " != ", buffer);
    }
    const std::string start = values.scalar(effect.offset);
    const bool is_plain = effects.size() == 1 && program.nodes[effect.value].form == Form::Read;
    return text(values.definitions(kTile), "if (", is_safe, ") variable0 = ", buffer, " + ", start, ", pitch0 = ", *row,
                ", is_stored = ", is_plain, ";\n");
  }
  return "";
}

}  // namespace sinter::target::cpu
