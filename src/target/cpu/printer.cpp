#include "target/cpu/printer.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "target/cpu/dots.h"
#include "target/cpu/expressions.h"

namespace sinter::target::cpu {
namespace {

using kernel::Axis;
using kernel::Effect;
using kernel::Statement;

std::vector<std::string> vector_flags(int lanes, bool has_64_bit_vectors, bool wide) {
  return {text("-DW=", has_64_bit_vectors ? lanes / 2 : lanes), text("-DDOT_LANES=", lanes),
          text("-DHAS_64=", has_64_bit_vectors), text("-DWIDE_OFFSETS=", wide)};
}

// The text of a sweep's effects, by where it goes.
struct Effects {
  std::string before_row, in_vector, after_row;
};

class Printer {
 public:
  explicit Printer(const kernel::Program& program) : program_(program), unit_{program} {}

  Source print(int lanes) {
    place_instance();
    place_variables();
    is_matmul(program_) ? print_matmul() : print(program_.body);
    std::string head = text("/* ", program_.name, " */\n__attribute__((visibility(\"default\")))\n",
                            "void NAME(const i64* parameters, char* const* buffers, i64 instance, ",
                            "const struct context* context) {\n");
    for (const int32_t i : unit_.parameters) head += text("const i64 p", i, " = parameters[", i, "];\n");
    for (const int32_t i : unit_.buffers) head += text("char* const b", i, " = buffers[", i, "];\n");
    // The loops are already vectorized and hoisted, so little is left for an optimizer to find.
    std::vector<std::string> flags = vector_flags(lanes, unit_.has_64_bit_vectors || program_.wide, program_.wide);
    flags.insert(flags.end(), {"-O1", "-ffp-contract=off"});
    return {head + out_ + "}\n", flags};
  }

 private:
  template <class... Parts>
  void line(const Parts&... parts) {
    out_ += text(parts..., '\n');
  }
  std::string extent(Axis axis) { return unit_.parameter(extent_parameter(axis)); }
  std::string block(Axis axis) { return unit_.parameter(block_parameter(axis)); }
  std::string part_size(Axis axis, size_t i) { return unit_.parameter(program_.parts[axis][i]); }

  void place_instance() {
    for (size_t i = program_.grid.size(); i-- > 0;) {
      const Axis axis = program_.grid[i];
      const std::string count = text("((", extent(axis), " + ", block(axis), " - 1) / ", block(axis), ')');
      line("const i64 ", start_name(axis), " = ", i > 0 ? "instance % " + count : "instance", " * ", block(axis), ';');
      if (i > 0) line("instance /= ", count, ';');
      line("const i64 ", length_name(axis), " = min(", block(axis), ", ", extent(axis), " - ", start_name(axis), ");");
      if (axis <= kernel::kSplit) unfold(axis);
    }
    for (int i = 0; i < kernel::kAxes; ++i) {
      const auto axis = static_cast<Axis>(i);
      if (program_.parts[axis].empty() || std::ranges::count(program_.grid, axis) > 0) continue;
      line("const i64 ", start_name(axis), " = 0, ", length_name(axis), " = ", extent(axis), ';');
    }
  }

  void place_variables() {
    line("char* room = context->variables;");
    for (size_t i = 0; i < program_.variables.size(); ++i) {
      const auto& [dtype, axes, is_operand] = program_.variables[i];
      line("i64 pitch", i, " = pitch(", block(axes.back()), ");");
      line(unit_.lane(dtype), "* variable", i, " = (void*)room;");
      line("room += ", axes.size() == 2 ? block(axes.front()) : "1", " * pitch", i, " * ", lane_bytes(dtype), ';');
    }
  }

  // Declares the coordinates of the block's first position.
  void unfold(Axis axis) {
    line("i64 ", coordinate_name(axis, 0), " = ", start_name(axis), ';');
    for (size_t i = program_.parts[axis].size(); i-- > 1;) {
      line("i64 ", coordinate_name(axis, i), " = ", coordinate_name(axis, 0), " % ", part_size(axis, i), ';');
      line(coordinate_name(axis, 0), " /= ", part_size(axis, i), ';');
    }
  }

  // Steps the first `count` coordinates like an odometer.
  std::string advance(Axis axis, size_t count, const Walks& walks, bool is_outer) {
    const std::string last = coordinate_name(axis, count - 1);
    std::string step = text("++", last, "; ", walks.move({axis, count - 1}, is_outer, "1"));
    if (count == 1) return step;
    return text(step, "if (", last, " == ", part_size(axis, count - 1), ") { ", carry(axis, count, walks, is_outer),
                " }");
  }
  // Sets the last of them back to zero, and steps those before it.
  std::string carry(Axis axis, size_t count, const Walks& walks, bool is_outer) {
    const std::string last = coordinate_name(axis, count - 1);
    return text(walks.move({axis, count - 1}, is_outer, "-" + last), last, " = 0; ",
                advance(axis, count - 1, walks, is_outer));
  }

  void print_matmul() {
    line("i32 is_stored = 0;\n{");
    unfold(kernel::kRow);
    unfold(kernel::kColumn);
    line(place_product(unit_), '}');
    print(std::span(program_.body).first(program_.body.size() - 1));
    line("if (is_stored) return;");
    print(std::span(program_.body).last(1));
  }

  void print(std::span<const Statement> body) {
    for (const Statement& statement : body) {
      line('{');
      if (statement.kind == Statement::Kind::Sweep) print_sweep(statement);
      if (statement.kind == Statement::Kind::Loop) print_loop(statement);
      if (statement.kind == Statement::Kind::Dot) {
        for (const Axis axis : statement.axes) unfold(axis);
        out_ += print_dot(unit_, statement);
      }
      line('}');
    }
  }

  void print_loop(const Statement& loop) {
    const Axis axis = loop.axes.front();
    const std::string start = start_name(axis);
    Expressions values(unit_, {}, {});
    const std::string begin = values.scalar(loop.begin);
    const std::string end = values.scalar(loop.end);
    out_ += values.definitions(kTile);
    line("for (i64 end = ", end, ", ", start, " = ", begin, "; ", start, " < end; ", start, " += ", block(axis), ") {");
    line("const i64 ", length_name(axis), " = min(", block(axis), ", end - ", start, ");");
    print(loop.body);
    line('}');
  }

  // A reduction along the minor axis gathers in a register, whose lanes are combined at the end of the row.
  void print_row_total(Expressions& values, const Effect& effect, size_t number, Effects& out) {
    const std::string lane = unit_.lane(program_.variables[effect.target].dtype);
    const std::string combine = text(info(effect.op).name, '_', lane);
    const std::string total = text("total", number);
    const std::string element = values.element(effect.target);
    const bool idempotent = effect.op != Op::Add && effect.op != Op::Mul;
    const std::string neutral = idempotent ? "*" + element : text(effect.op == Op::Mul ? 1 : 0);
    out.before_row += text("OPEN_TOTAL(", lane, ", ", total, ", ", neutral, ");\n");
    out.in_vector += text("ADD_TO_TOTAL(", lane, ", ", total, ", ", combine, ", ", values.vector(effect.value), ");\n");
    out.after_row +=
        text("CLOSE_TOTAL(", total, ", ", combine, ");\nREDUCE(", combine, ", vi", lane.substr(1), ", ", total, ");\n*",
             element, " = ", combine, "(splat_", lane, "(*", element, "), ", total, ")[0];\n");
  }

  Effects print_effects(Expressions& values, const std::vector<Effect>& effects, Axis minor) {
    Effects out;
    for (size_t i = 0; i < effects.size(); ++i) {
      const Effect& effect = effects[i];
      const std::string value = values.vector(effect.value);
      if (effect.kind == Effect::Kind::Store || effect.kind == Effect::Kind::Scatter) {
        out.in_vector += values.access(effect.target, effect.stored, effect.offset, effect.mask, value) + ";\n";
      } else if (!values.is_vector(effect.target)) {
        print_row_total(values, effect, i, out);
      } else {
        const char* lane = unit_.lane(program_.variables[effect.target].dtype);
        const std::string at = values.element(effect.target) + " + j";
        const std::string combined = effect.kind == Effect::Kind::Assign ? value
                                                                         : text(info(effect.op).name, '_', lane, "(*(v",
                                                                                lane, "*)(", at, "), ", value, ')');
        // Runs go in order and rows are padded, so the lanes past a run's end are free to take any value, unless the
        // next run has yet to read them.
        const bool overruns = program_.parts[minor].size() == 1 ||
                              (effects.size() == 1 && effect.kind == Effect::Kind::Assign && !values.reads_variables());
        out.in_vector += text("store_", lane, '(', at, ", ", combined, overruns ? ", ALL);\n" : ", m);\n");
      }
    }
    return out;
  }

  void print_sweep(const Statement& sweep) {
    const Axis minor = sweep.axes.back();
    const auto outer = sweep.axes.size() == 2 ? std::optional(sweep.axes.front()) : std::nullopt;
    const size_t parts = program_.parts[minor].size();
    const std::string step = step_name(minor);
    const std::string last = coordinate_name(minor, parts - 1);
    Expressions values(unit_, outer, minor);
    const Effects effects = print_effects(values, sweep.effects, minor);

    out_ += values.definitions(kTile);
    unfold(minor);
    for (size_t i = 0; i < parts; ++i) line("const i64 first", i, " = ", coordinate_name(minor, i), ';');
    const Walks& walks = values.walks();
    if (outer) unfold(*outer);
    out_ += walks.open();
    if (outer) {
      line("for (i64 ", step_name(*outer), " = 0; ", step_name(*outer), " < ", length_name(*outer), "; ++",
           step_name(*outer), ") {");
      for (size_t i = 0; i < parts; ++i) line(coordinate_name(minor, i), " = first", i, ';');
    }
    out_ += walks.open_row() + values.definitions(kOuter) + effects.before_row;
    if (parts == 1) {
      line("{\nconst i64 ", step, " = 0, run = ", length_name(minor), ';');
    } else {
      line("for (i64 ", step, " = 0, run; ", step, " < ", length_name(minor), "; ", step, " += run) {");
      line("run = min(", part_size(minor, parts - 1), " - ", last, ", ", length_name(minor), " - ", step, ");");
    }
    out_ += values.definitions(kRun);
    line("FOR_VECTORS(\n", values.definitions(kVector), effects.in_vector, ')');
    if (parts > 1) line(carry(minor, parts, walks, false));
    line('}');
    out_ += effects.after_row;
    if (outer) line(advance(*outer, program_.parts[*outer].size(), walks, true), "\n}");
  }

  const kernel::Program& program_;
  Unit unit_;
  std::string out_;
};

std::optional<DType> product_type(const kernel::Program& program, const std::vector<Statement>& body) {
  for (const Statement& statement : body) {
    if (statement.kind == Statement::Kind::Dot) return program.variables[statement.target].dtype;
    if (const auto type = product_type(program, statement.body)) return type;
  }
  return std::nullopt;
}

}  // namespace

Source print(const kernel::Program& program, int lanes) { return Printer(program).print(lanes); }

std::optional<DType> product_type(const kernel::Program& program) { return product_type(program, program.body); }

Source dot_source(DType type, int lanes) {
  const bool is_double = type == DType::F64;
  std::vector<std::string> flags = vector_flags(lanes, is_double, false);
  flags.insert(flags.end(), {text("-DREAL=", name_of(type)), is_double ? "-DMASK=vi64" : "-DMASK=vi32", "-O2",
                             "-ffp-contract=fast"});
  return {
#include "dot.c.inc"
      , flags};
}

}  // namespace sinter::target::cpu
