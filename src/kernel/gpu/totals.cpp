#include "kernel/gpu/totals.h"

namespace sinter::kernel::gpu {

Totals::Totals(Unit& unit, const Values& values, const Statement& sweep, const Grid& grid)
    : unit_(unit), values_(values), grid_(grid), minor_(sweep.axes.back()) {
  for (const Effect& effect : sweep.effects) {
    if (effect.kind != Effect::Kind::Accumulate) continue;
    const std::string total = unit.new_name();
    if (unit.program.variables[effect.target].axes.back() != minor_) {
      of_rows_[&effect] = total;
      continue;
    }
    of_columns_[&effect] = total;
    unit.line(unit.type(dtype(effect)), ' ', total, '[', grid.vector, "];");
    for (int i = 0; i < grid.vector; ++i)
      unit.line(total, '[', i, "] = ", values.identity(effect.op, dtype(effect)), ';');
  }
}

void Totals::start_row() {
  for (const auto& [effect, total] : of_rows_) {
    unit_.line(unit_.type(dtype(*effect)), ' ', total, " = ", values_.identity(effect->op, dtype(*effect)), ';');
  }
}

void Totals::gather(const Effect& effect, const std::string& total, const std::string& value) {
  const char* type = unit_.type(dtype(effect));
  const std::string held = unit_.define(type, text(type, '(', value, ')'));
  unit_.line(total, " = ", unit_.define(type, values_.combine(effect.op, dtype(effect), total, held)), ';');
}

void Totals::add(const Effect& effect, const std::string& value, const std::string& lane, bool is_unrolled) {
  if (of_rows_.contains(&effect)) return gather(effect, of_rows_[&effect], value);
  if (is_unrolled) return gather(effect, text(of_columns_[&effect], '[', lane, ']'), value);
  // An array stays in registers only if all its indices are constants.
  for (int i = 0; i < grid_.vector; ++i) {
    unit_.line("if (", lane, " == ", i, ") {");
    gather(effect, text(of_columns_[&effect], '[', i, ']'), value);
    unit_.close();
  }
}

void Totals::deliver(const Effect& effect, const Values& at, const std::string& total) {
  gather(effect, total, at.read(effect.target));
  at.write(effect.target, total);
}

std::string Totals::scratch(const Effect& effect, const std::string& index) const {
  return text("SHARED_", shared_type(dtype(effect)), "(VARIABLE", unit_.scratch(), " + (", index, ") * ",
              unit_.element_bytes(effect.target), ')');
}

// The barriers around the scratch memory stand in loops and branches, so they are not the unit's to count.
void Totals::claim_scratch(const Effect& effect, int count) {
  unit_.need_scratch((count * unit_.element_bytes(effect.target) + 15) / 16 * 16);
  unit_.keep_alive(unit_.scratch());
}

void Totals::finish_row(const Values& row, const std::string& inside) {
  const int subgroup = unit_.capabilities.subgroup;
  for (const auto& [effect, total] : of_rows_) {
    for (int distance = 1; distance < std::min(subgroup, grid_.most_across); distance *= 2) {
      unit_.line("if (", distance, " < ", grid_.across, ") {");
      gather(*effect, total, text("SHUFFLE_XOR(", total, ", ", distance, ')'));
      unit_.close();
    }
    if (grid_.most_across > subgroup) {
      claim_scratch(*effect, unit_.threads / subgroup);
      const std::string own = text("THREAD / ", subgroup);
      unit_.line("if (", grid_.across, " > ", subgroup, ") {");
      unit_.line("if (", modulo("THREAD", subgroup), " == 0) ", scratch(*effect, own), " = ",
                 shared_type(dtype(*effect)), '(', total, ");");
      unit_.line("BARRIER;\nif (", grid_.x, " == 0) {");
      const std::string other = unit_.count(1, text(grid_.across, " / ", subgroup));
      gather(*effect, total, scratch(*effect, text(own, " + ", other)));
      unit_.line("}}\nBARRIER;\n}");
    }
    unit_.line("if (", inside, " && ", grid_.x, " == 0) {");
    deliver(*effect, row, total);
    unit_.close();
  }
}

// The lower half of the threads hands its totals to the upper half, until one row of threads is left.
void Totals::finish_columns() {
  for (const auto& [effect, totals] : of_columns_) {
    claim_scratch(*effect, unit_.threads / 2 * grid_.vector);
    const auto total = [&, &totals = totals](int lane) { return text(totals, '[', lane, ']'); };
    const auto place = [&](int lane, const std::string& thread) {
      return text(lane * unit_.threads / 2, " + ", thread);
    };
    const std::string kept = unit_.new_name();
    unit_.line("for (i32 ", kept, " = ", unit_.threads / 2, "; ", kept, " >= ", grid_.across, "; ", kept, " /= 2) {");
    unit_.line("if (THREAD >= ", kept, " && THREAD < 2 * ", kept, ") {");
    for (int lane = 0; lane < grid_.vector; ++lane) {
      unit_.line(scratch(*effect, place(lane, "THREAD - " + kept)), " = ", shared_type(dtype(*effect)), '(',
                 total(lane), ");");
    }
    unit_.line("}\nBARRIER;\nif (THREAD < ", kept, ") {");
    for (int lane = 0; lane < grid_.vector; ++lane)
      gather(*effect, total(lane), scratch(*effect, place(lane, "THREAD")));
    unit_.line("}\nBARRIER;\n}\nif (", grid_.y, " == 0) {");
    for (int lane = 0; lane < grid_.vector; ++lane) {
      Values at = values_;
      at.move_to(minor_, text(grid_.x, " * ", grid_.vector, " + ", lane));
      deliver(*effect, at, total(lane));
    }
    unit_.close();
  }
}

}  // namespace sinter::kernel::gpu
