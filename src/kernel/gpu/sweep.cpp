#include "kernel/gpu/sweep.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "kernel/gpu/totals.h"

namespace sinter::kernel::gpu {
namespace {

bool is_store(const Effect& effect) { return effect.kind <= Effect::Kind::Scatter; }

std::vector<Id> nodes_of(const Program& program, const Statement& sweep) {
  std::vector<Id> roots;
  for (const Effect& effect : sweep.effects) roots.insert(roots.end(), {effect.value, effect.offset, effect.mask});
  return reachable(program, roots);
}

// The type that holds four elements of this many bytes.
const char* quad_type(int bytes) {
  if (bytes == 1) return "u32";
  return bytes == 2 ? "u32x2" : "u32x4";
}

std::string unpacked(const std::string& quad, DType stored, int lane) {
  const int bits = 8 * bytes_of(stored);
  const std::string word = bits == 8 ? quad : quad + kMembers.at(lane * bits / 32);
  if (bits == 32) return text(stored == DType::F32 ? "as_f32" : "", "(i32(", word, "))");
  const std::string at_top = text('(', word, " << ", 32 - bits - lane * bits % 32, ')');
  return text("i32(", stored == DType::U8 ? "" : "i32", at_top, " >> ", 32 - bits, ')');
}

std::string packed(const std::string& lanes, DType stored) {
  const int bits = 8 * bytes_of(stored);
  std::string words;
  for (int lane = 0; lane < 4; ++lane) {
    if (lane > 0) words += lane * bits % 32 == 0 ? ", " : " | ";
    words += text("((u32(", stored == DType::F32 ? "as_i32" : "", '(', lanes, '[', lane, "])) & ",
                  UINT32_MAX >> (32 - bits), "u) << ", lane * bits % 32, ')');
  }
  return bits == 8 ? words : text("make_", quad_type(bytes_of(stored)), '(', words, ')');
}

class Sweep {
 public:
  Sweep(Unit& unit, const Values& outside, const Statement& sweep)
      : unit_(unit),
        program_(unit.program),
        values_(outside),
        sweep_(sweep),
        nodes_(nodes_of(program_, sweep)),
        minor_(sweep.axes.back()),
        outer_(sweep.axes.size() == 2 ? std::optional(sweep.axes.front()) : std::nullopt),
        is_ordered_(std::ranges::count(sweep.effects, Effect::Kind::Scatter, &Effect::kind) > 0) {}

  void lower(const std::string& band) {
    arrange_threads();
    hoist(values_, 0);
    Totals totals(unit_, values_, sweep_, grid_);
    totals_ = &totals;
    outer_ ? lower_rows(band) : lower_row(values_, "true");
    totals.finish_columns();
  }

 private:
  bool is_padded(const Effect& effect) const {
    return !is_store(effect) && program_.variables[effect.target].is_operand;
  }
  bool pads() const {
    return std::ranges::any_of(sweep_.effects, [&](const Effect& effect) { return is_padded(effect); });
  }
  void hoist(Values& values, AxisSet axes) const {
    for (const Id id : nodes_) {
      if ((unit_.axes[id] & ~axes) == 0) values.of(id);
    }
  }

  void arrange_threads() {
    const Variant& variant = program_.variant;
    const int threads = unit_.threads;
    const int block = variant.blocks[minor_];
    grid_.vector = (block != 0 ? outer_.has_value() : minor_ == program_.minor) ? variant.vector : 1;
    std::string across = text(threads);
    if (outer_ && block != 0) {
      int most = 1 << std::countr_zero(static_cast<unsigned>(block / grid_.vector));
      // A row's total is quickest if the row has few threads.
      if (std::ranges::count(sweep_.effects, Effect::Kind::Accumulate, &Effect::kind) > 0) {
        most = std::clamp(threads / variant.blocks[*outer_], 1, std::min(most, unit_.capabilities.subgroup));
      }
      across = text(grid_.most_across = std::min(most, threads));
    } else if (outer_ && !is_ordered_) {
      across = minor_ == kDepth ? text(threads, " / i32(", values_.block(kColumn), ')')
                                : text("i32(", values_.block(kColumn), ") / ", grid_.vector);
    }
    grid_.across = unit_.define("i32", across);
    grid_.down = unit_.define("i32", text(threads, " / ", grid_.across));
    grid_.y = unit_.define("i32", text("THREAD / ", grid_.across));
    grid_.x = unit_.define("i32", text("THREAD - ", grid_.y, " * ", grid_.across));
  }

  // Every thread goes through every round, since rows' totals need them all.
  void lower_rows(const std::string& band) {
    const int fixed = program_.variant.blocks[*outer_];
    const int rows = pads() ? fixed : fixed / program_.variant.bands;
    const std::string first = unit_.define("i32", text(band, " * ", rows));
    values_.set_band(first);
    const std::string round =
        unit_.count(0, fixed != 0 ? text(rows) : values_.length(*outer_), grid_.down, unit_.index());
    const std::string row = unit_.define(unit_.index(), text(round, " + ", grid_.y));
    Values values = values_;
    values.move_to(*outer_, text(first, " + ", row));
    const std::string in_block = fixed != 0 ? text(row, " < ", rows) : "true";
    const std::string inside =
        unit_.define("bool", text(in_block, " && ", first, " + ", row, " < ", values.length(*outer_)));
    totals_->start_row();
    unit_.line("if (", pads() ? in_block : inside, ") {");
    Values in_row = values;
    if (!pads() && !is_ordered_) hoist(in_row, set_of(*outer_));
    lower_row(in_row, inside);
    unit_.close();
    totals_->finish_row(values, inside);
    unit_.close();
  }

  void lower_row(const Values& row, const std::string& inside) {
    const int vector = grid_.vector;
    const std::string end = pads() ? text(program_.variant.blocks[minor_]) : row.length(minor_);
    const std::string step =
        unit_.count(text(grid_.x, " * ", vector), end, text(grid_.across, " * ", vector), unit_.index());
    if (vector > 1) {
      Values values = row;
      values.move_to(minor_, step);
      lower_quad(values, inside);
    }
    const std::string lane = vector > 1 ? unit_.rolled(vector) : "0";
    Values values = row;
    values.move_to(minor_, text(step, " + ", lane));
    unit_.line("if (", inside, " && ", step, " + ", lane, " < ", row.length(minor_), ") {");
    lower_element(values, lane, {}, false);
    unit_.line("} else {");
    for (const Effect& effect : sweep_.effects) {
      if (is_padded(effect))
        values.write(effect.target, text(unit_.type(program_.variables[effect.target].dtype), "(0)"));
    }
    unit_.close(vector > 1 ? 3 : 2);
  }

  bool moves_quads(const Values& values, DType stored, Id offset, Id mask) const {
    return bytes_of(stored) <= 4 && values.change(offset, minor_) == Change::PlusOne &&
           values.change(mask, minor_) == Change::None;
  }
  bool has_quads(int32_t variable) const {
    const Variable& v = program_.variables[variable];
    return v.axes.back() == minor_ && (v.dtype == DType::F32 || v.dtype == DType::I32);
  }
  std::string declare_lanes(DType stored) {
    std::string lanes = unit_.new_name();
    unit_.line(unit_.type(stored), ' ', lanes, "[4];");
    return lanes;
  }
  std::string fetch_lanes(DType stored, const std::string& quad) {
    const std::string held = unit_.define(quad_type(bytes_of(stored)), quad);
    std::string lanes = declare_lanes(stored);
    for (int lane = 0; lane < 4; ++lane) unit_.line(lanes, '[', lane, "] = ", unpacked(held, stored, lane), ';');
    return lanes;
  }

  // Four elements at once, if they allow it. It then goes on to the next four.
  void lower_quad(Values& values, const std::string& inside) {
    unit_.line("if (", inside, " && ", values.has_run(minor_, 4), ") {");
    std::string misalignment = "0u";
    const auto access_quad = [&](int32_t buffer, DType stored, Id offset) {
      const DeviceElement first = values.get_element(buffer, stored, offset);
      misalignment += " | " + first.get_misalignment(4);
      return first.access_vector(4);
    };
    std::map<Id, std::string> inputs;
    for (const Id id : nodes_) {
      const Node& node = program_.nodes[id];
      if (node.form != Form::Load || !moves_quads(values, node.dtype, node.operands[0], node.operands[1])) continue;
      inputs[id] = access_quad(node.index, node.dtype, node.operands[0]);
    }
    std::map<const Effect*, std::string> destinations;
    for (const Effect& effect : sweep_.effects) {
      if (is_store(effect) && effect.mask == kNone && moves_quads(values, effect.stored, effect.offset, kNone)) {
        destinations[&effect] = access_quad(effect.target, effect.stored, effect.offset);
      } else if (effect.kind == Effect::Kind::Assign && has_quads(effect.target)) {
        destinations[&effect] =
            text("SHARED_", unit_.is_narrow(effect.target) ? "u32x2(" : "u32x4(", values.byte(effect.target), ')');
      }
    }
    unit_.line("if ((", misalignment, ") == 0u) {");
    fetch_inputs(values, inputs);
    std::map<const Effect*, std::string> outputs;
    for (const auto& [effect, destination] : destinations) outputs[effect] = declare_lanes(stored_type(*effect));

    const std::string lane = unit_.unrolled(4);
    values.move_along(minor_, lane);
    for (const auto& [id, lanes] : inputs) values.set(id, text(lanes, '[', lane, ']'));
    lower_element(values, lane, outputs, true);
    unit_.close();
    for (const auto& [effect, lanes] : outputs) store_lanes(*effect, destinations[effect], lanes);
    unit_.line("continue;");
    unit_.close(2);
  }

  // Replaces each load's vector access by the name of its lanes, and adds the variables that are read.
  void fetch_inputs(Values& values, std::map<Id, std::string>& inputs) {
    for (auto& [id, input] : inputs) {
      const Node& node = program_.nodes[id];
      const char* type = quad_type(bytes_of(node.dtype));
      if (node.operands[1] != kNone) input = text(values.of(node.operands[1]), " ? ", input, " : ZERO_", type);
      input = fetch_lanes(node.dtype, input);
    }
    for (const Id id : nodes_) {
      const Node& node = program_.nodes[id];
      if (node.form != Form::Read || !has_quads(node.index)) continue;
      inputs[id] = fetch_lanes(node.dtype, text("SHARED_u32x4(", values.byte(node.index), ')'));
    }
  }

  DType stored_type(const Effect& effect) const {
    return is_store(effect) ? effect.stored : program_.variables[effect.target].dtype;
  }

  void store_lanes(const Effect& effect, const std::string& destination, const std::string& lanes) {
    if (!is_store(effect) && unit_.is_narrow(effect.target)) {
      unit_.line(destination, " = make_u32x2(narrow_pair(", lanes, "[0], ", lanes, "[1]), narrow_pair(", lanes, "[2], ",
                 lanes, "[3]));");
      return;
    }
    unit_.line(destination, " = ", packed(lanes, stored_type(effect)), ';');
  }

  // The effects in `collected` put their values in those arrays of lanes.
  void lower_element(Values values, const std::string& lane, const std::map<const Effect*, std::string>& collected,
                     bool is_unrolled) {
    // Most of a scatter's elements are another instance's, and then nothing else is worth loading.
    const Id shared_mask = is_ordered_ ? sweep_.effects.back().mask : kNone;
    if (shared_mask != kNone) unit_.line("if (", values.of(shared_mask), ") {");
    for (const Id id : nodes_) values.of(id);
    for (const Effect& effect : sweep_.effects) {
      const std::string value = values.of(effect.value);
      if (const auto lanes = collected.find(&effect); lanes != collected.end()) {
        unit_.line(lanes->second, '[', lane, "] = ", value, ';');
      } else if (is_store(effect)) {
        const char* type = name_of(effect.stored);
        unit_.line(effect.mask == kNone ? "" : text("if (", values.of(effect.mask), ") "),
                   values.get_element(effect.target, effect.stored, effect.offset).access(type), " = ", type, '(',
                   value, ");");
      } else if (effect.kind == Effect::Kind::Assign) {
        values.write(effect.target, value);
      } else {
        totals_->add(effect, value, lane, is_unrolled);
      }
    }
    if (shared_mask != kNone) unit_.close();
  }

  Unit& unit_;
  const Program& program_;
  Values values_;
  const Statement& sweep_;
  std::vector<Id> nodes_;
  Axis minor_;
  std::optional<Axis> outer_;
  bool is_ordered_;
  Grid grid_;
  Totals* totals_ = nullptr;
};

}  // namespace

Uses uses_of(const Program& program, const Statement& sweep) {
  Uses uses;
  for (const Id id : nodes_of(program, sweep)) {
    const Node& node = program.nodes[id];
    if (node.form == Form::Read) uses.reads.insert(node.index);
    if (node.form == Form::Load) uses.reads.insert(Unit::kGlobal);
  }
  for (const Effect& effect : sweep.effects) uses.writes.insert(is_store(effect) ? Unit::kGlobal : effect.target);
  return uses;
}

void lower_sweep(Unit& unit, const Values& outside, const Statement& sweep, const std::string& band) {
  const auto [reads, writes] = uses_of(unit.program, sweep);
  unit.begin_work(reads, writes);
  unit.line('{');
  Sweep(unit, outside, sweep).lower(band);
  unit.close();
}

}  // namespace sinter::kernel::gpu
