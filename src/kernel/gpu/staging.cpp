#include "kernel/gpu/staging.h"

#include "base/dims.h"

namespace sinter::kernel::gpu {

bool Staging::can_do(const Unit& unit, const Statement& statement) {
  if (statement.effects.size() != 1 || statement.effects[0].copy_of == kNone) return false;
  const Effect& effect = statement.effects[0];
  const int bytes = unit.element_bytes(effect.target);
  return bytes <= 4 && unit.capacity(statement.axes.back()) * bytes % 16 == 0;
}

Staging::Staging(Unit& unit, const Statement& sweep)
    : unit_(unit),
      variable_(sweep.effects[0].target),
      load_(unit.program.nodes[sweep.effects[0].copy_of]),
      outer_(sweep.axes.front()),
      minor_(sweep.axes.back()),
      lanes_(16 / unit.element_bytes(variable_)),
      across_(unit.capacity(minor_) / lanes_),
      vectors_(across_ * unit.capacity(outer_)),
      held_(unit.new_name()) {
  unit.line("u32x4 ", held_, '[', ceil_div(vectors_, unit.threads), "];");
}

std::array<std::string, 3> Staging::for_each_vector() {
  const int threads = unit_.threads;
  const std::string i = unit_.unrolled(static_cast<int>(ceil_div(vectors_, threads)));
  const std::string vector = unit_.define("i32", text("THREAD + ", i, " * ", threads));
  unit_.line(vectors_ % threads == 0 ? "{" : text("if (", vector, " < ", vectors_, ") {"));
  // Written so that the compiler sees when all of a thread's vectors are in the same column.
  const std::string place = threads % across_ == 0 ? "THREAD" : vector;
  return {text(held_, '[', i, ']'), unit_.define("i32", text("i32(u32(", vector, ") / ", across_, "u)")),
          unit_.define("i32", text(modulo(place, across_), " * ", lanes_))};
}

void Staging::fetch(const Values& outside) {
  const Id offset = load_.operands[0];
  const Id mask = load_.operands[1];
  const auto [held, row, column] = for_each_vector();
  Values in_row = outside;
  in_row.move_to(outer_, row);
  unit_.line(held, " = ZERO_u32x4;");
  unit_.line("bool is_done = ", row, " >= ", outside.length(outer_), " || ", column, " >= ", outside.length(minor_),
             ';');
  if (in_row.change(offset, minor_) == Change::PlusOne && in_row.change(mask, minor_) == Change::None) {
    unit_.line("if (!is_done) {");
    Values values = in_row;
    values.move_to(minor_, column);
    const DeviceElement first = values.get_element(load_.index, load_.dtype, offset);
    const std::string wanted = mask == kNone ? "true" : values.of(mask);
    unit_.line("is_done = ", values.has_run(minor_, lanes_), " && ", first.get_misalignment(lanes_), " == 0u;");
    unit_.line("if (is_done && ", wanted, ") ", held, " = ", first.access_vector(lanes_), ';');
    unit_.close();
  }

  // Otherwise the elements are shifted in one at a time, which needs no index into the registers.
  unit_.line("if (!is_done) {");
  const bool is_simple = unit_.program.parts[minor_].size() == 1 && lanes_ == 4;
  const std::string lane = is_simple ? unit_.unrolled(lanes_) : unit_.rolled(lanes_);
  Values values = in_row;
  values.move_to(minor_, text(column, " + ", lane));
  unit_.line("u32 bits = 0u;\nif (", column, " + ", lane, " < ", outside.length(minor_), ") {");
  const DeviceElement element = values.get_element(load_.index, load_.dtype, offset);
  unit_.line(mask == kNone ? "" : text("if (", values.of(mask), ") "), "bits = u32(",
             element.access(lanes_ == 4 ? "u32" : "u16"), ");\n}");
  const std::array<std::string, 5> words{held + ".x", held + ".y", held + ".z", held + ".w", "bits"};
  for (size_t i = 0; i < 4; ++i) {
    unit_.line(words[i], " = ",
               lanes_ == 4 ? words[i + 1] : text('(', words[i], " >> 16) | (", words[i + 1], " << 16)"), ';');
  }
  unit_.close(4);
}

void Staging::commit() {
  unit_.begin_work({}, {variable_});
  const auto [held, row, column] = for_each_vector();
  unit_.line("SHARED_u32x4(", unit_.byte(variable_, row, column), ") = ", held, ';');
  unit_.close(2);
}

}  // namespace sinter::kernel::gpu
