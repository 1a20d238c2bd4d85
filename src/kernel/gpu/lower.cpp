#include "kernel/gpu/lower.h"

#include <algorithm>
#include <list>
#include <map>

#include "kernel/gpu/product.h"
#include "kernel/gpu/staging.h"
#include "kernel/gpu/sweep.h"

namespace sinter::kernel::gpu {
namespace {

class Lowering {
 public:
  Lowering(const Program& program, const Capabilities& capabilities)
      : program_(program), unit_(program, capabilities) {}

  Lowered run() && {
    find_item();
    Values values(unit_);
    place_instance(values);
    declare_products(program_.body);
    lower(program_.body, values);

    const Fragment& fragment = unit_.capabilities.fragment(program_.precision);
    Lowered lowered{.threads = unit_.threads};
    lowered.shared_bytes = unit_.place_variables(lowered.definitions);
    SINTER_ASSERT(lowered.shared_bytes <= unit_.capabilities.shared_bytes, to_string(program_));
    bool has_stored = false;
    const std::initializer_list<std::pair<const char*, int>> constants{
        {"THREADS", unit_.threads},
        {"SUBGROUP", unit_.capabilities.subgroup},
        {"SHARED_BYTES", lowered.shared_bytes},
        {"FRAGMENT_M", fragment.m},
        {"FRAGMENT_N", fragment.n},
        {"FRAGMENT_K", fragment.k},
        {"USES_TF32", program_.precision == Precision::Tf32},
        {"USES_BF16", program_.precision == Precision::Bf16},
        {"USES_F16", program_.precision == Precision::F16},
        {"USES_F64", std::ranges::count(program_.nodes, DType::F64, &Node::dtype) > 0},
        {"LOADS_AFTER_STORE", reloads(program_.body) || accumulates_after_store(program_.body, has_stored)},
    };
    for (const auto& [name, value] : constants) lowered.definitions += text("#define ", name, ' ', value, '\n');
    lowered.body = text("// ", program_.name, '\n', unit_.take_text());
    return lowered;
  }

 private:
  // Where a product's sums are now.
  enum class Home : uint8_t { Nowhere, Registers, Shared };

  // Whether a thread may load from the device's memory what it has stored there.
  bool reloads(const std::vector<Statement>& body) const {
    const auto is_loaded = [&](const Effect& effect) {
      return effect.kind <= Effect::Kind::Scatter && std::ranges::any_of(program_.nodes, [&](const Node& node) {
               return node.form == Form::Load && node.index == effect.target;
             });
    };
    return std::ranges::any_of(
        body, [&](const Statement& s) { return std::ranges::any_of(s.effects, is_loaded) || reloads(s.body); });
  }

  // Whether a reduction or a scan loads from device memory after any store to it. `has_stored` tracks the stores so
  // far.
  bool accumulates_after_store(const std::vector<Statement>& body, bool& has_stored) const {
    const auto accumulates = [](const Effect& effect) {
      return effect.kind == Effect::Kind::Accumulate || effect.kind == Effect::Kind::Scatter;
    };
    for (const Statement& statement : body) {
      const Uses uses = uses_of(program_, statement);
      has_stored = has_stored || uses.writes.contains(Unit::kGlobal);
      if (has_stored && uses.reads.contains(Unit::kGlobal) && std::ranges::any_of(statement.effects, accumulates))
        return true;
      // A loop's second iteration follows the stores of its first.
      for (int iteration = 0; iteration < 2; ++iteration) {
        if (accumulates_after_store(statement.body, has_stored)) return true;
      }
    }
    return false;
  }

  void find_item() {
    unit_.line("u32 instance = ARGUMENT(first) + INSTANCE;\nif (instance >= ARGUMENT(end)) return;\nu32 item = 0u;");
    unit_.line("for (u32 last = ARGUMENT(items) - 1u; item < last;) {\nconst u32 middle = (item + last) / 2u;");
    unit_.line(
        "if (instance < u32(FIXED_i32(ARGUMENT(ends) + u64(middle * 8u)))) last = middle; else item = middle + 1u;\n}");
    unit_.line("if (item > 0u) instance -= u32(FIXED_i32(ARGUMENT(ends) + u64(item * 8u) - u64(8)));");
    for (const char* table : {"parameters", "buffers"}) {
      unit_.line("const u64 ", table, " = ARGUMENT(", table, ") + u64(item * ARGUMENT(", table, "_each) * 8u);");
    }
  }

  // Each statement fetches its own addresses, so that they do not take up registers throughout.
  void declare_buffers(const Statement& statement) {
    std::set<int32_t> buffers;
    std::vector<Id> roots;
    for (const Effect& effect : statement.effects) {
      roots.insert(roots.end(), {effect.value, effect.offset, effect.mask});
      if (effect.kind <= Effect::Kind::Scatter) buffers.insert(effect.target);
    }
    for (const Id id : reachable(program_, roots)) {
      if (program_.nodes[id].form == Form::Load) buffers.insert(program_.nodes[id].index);
    }
    for (const int32_t i : buffers) unit_.line("const u64 b", i, " = u64(FIXED_i64(buffers + u64(", 8 * i, ")));");
  }

  void place_instance(Values& values) {
    for (int i = kAxes; i-- > 0;) {
      const auto axis = static_cast<Axis>(i);
      if (program_.parts[axis].empty()) continue;
      std::string number = "0";
      if (!program_.grid.empty() && axis == program_.grid.front()) {
        number = "instance";
      } else if (std::ranges::count(program_.grid, axis) > 0) {
        const std::string count =
            unit_.define("u32", text("u32((", values.extent(axis), " - 1) / ", values.block(axis), ") + 1u"));
        number = unit_.define("u32", text("OPAQUE(instance) % ", count));
        unit_.line("instance /= ", count, ';');
      }
      values.set_block(axis, text(unit_.index(), '(', number, ") * ", values.block(axis)), values.extent(axis));
      if (axis <= kSplit) values.move_to(axis, "0");
    }
  }

  void declare_products(const std::vector<Statement>& body) {
    for (const Statement& statement : body) {
      if (statement.kind == Statement::Kind::Dot) products_.try_emplace(statement.target, unit_, statement);
      declare_products(statement.body);
    }
  }

  void move(int32_t variable, Home to) {
    const Home from = std::exchange(homes_[variable], to);
    if (from == Home::Registers && to == Home::Shared) products_.at(variable).store("0");
    if (from == Home::Shared && to == Home::Registers) products_.at(variable).load();
  }

  bool is_zero(Id id) const { return program_.nodes[id].form == Form::Constant && program_.nodes[id].bits == 0; }

  void lower(const std::vector<Statement>& body, const Values& values, bool staged_already = false) {
    for (const Statement& statement : body) {
      unit_.line('{');
      if (statement.kind == Statement::Kind::Loop) {
        lower_loop(statement, values);
      } else if (statement.kind == Statement::Kind::Dot) {
        lower_dot(statement);
      } else if (!Staging::can_do(unit_, statement)) {
        lower_effects(statement, values);
      } else if (!staged_already) {
        declare_buffers(statement);
        Staging staging(unit_, statement);
        staging.fetch(values);
        staging.commit();
      }
      unit_.close();
    }
  }

  void lower_dot(const Statement& dot) {
    SINTER_ASSERT(program_.nodes[dot.accumulate].form == Form::Constant, to_string(program_));
    if (is_zero(dot.accumulate)) {
      homes_[dot.target] = Home::Nowhere;
      products_.at(dot.target).clear();
    }
    move(dot.target, Home::Registers);
    products_.at(dot.target).multiply(dot);
  }

  void lower_effects(const Statement& sweep, const Values& values) {
    const Effect& first = sweep.effects.front();
    if (sweep.effects.size() == 1 && first.kind == Effect::Kind::Assign && products_.contains(first.target) &&
        is_zero(first.value)) {
      homes_[first.target] = Home::Registers;
      return products_.at(first.target).clear();
    }
    declare_buffers(sweep);
    const Uses uses = uses_of(program_, sweep);
    for (auto& [variable, product] : products_) {
      if (!uses.reads.contains(variable) && !uses.writes.contains(variable)) continue;
      if (program_.variant.bands > 1) {
        const std::string band = unit_.rolled(program_.variant.bands);
        unit_.begin_loop();
        product.store(band);
        lower_sweep(unit_, values, sweep, band);
        unit_.end_loop();
        return unit_.close();
      }
      move(variable, Home::Shared);
    }
    lower_sweep(unit_, values, sweep);
  }

  // An innermost loop that stages operands starts one round early, and fetches each block during the round before.
  void lower_loop(const Statement& loop, const Values& outside) {
    const Axis axis = loop.axes.front();
    Values values = outside;
    const std::string begin = values.of(loop.begin);
    const std::string end = values.of(loop.end);
    const std::string block = unit_.define(unit_.index(), values.block(axis));
    std::list<std::pair<const Statement*, Staging>> stagings;
    if (std::ranges::count(loop.body, Statement::Kind::Loop, &Statement::kind) == 0) {
      for (const Statement& statement : loop.body) {
        if (Staging::can_do(unit_, statement)) stagings.emplace_back(&statement, Staging(unit_, statement));
      }
    }
    const std::map<int32_t, Home> homes = homes_;
    unit_.line("ROLLED");
    const std::string start =
        unit_.count(stagings.empty() ? begin : text(begin, " - ", block), end, block, unit_.index());
    unit_.begin_loop();
    if (!stagings.empty()) {
      unit_.line("if (", start, " >= ", begin, ") {");
      for (auto& [statement, staging] : stagings) staging.commit();
      unit_.barrier();
      unit_.line("}\nif (", start, " + ", block, " < ", end, ") {");
      Values next = values;
      next.set_block(axis, text(start, " + ", block), end);
      for (auto& [statement, staging] : stagings) {
        unit_.line('{');
        declare_buffers(*statement);
        staging.fetch(next);
        unit_.close();
      }
      unit_.line("}\nif (", start, " < ", begin, ") continue;");
    }
    values.set_block(axis, start, end);
    lower(loop.body, values, !stagings.empty());
    for (const auto& [variable, home] : homes) {
      if (home != Home::Nowhere) move(variable, home);
    }
    unit_.end_loop();
    unit_.close();
  }

  const Program& program_;
  Unit unit_;
  std::map<int32_t, Product> products_;
  std::map<int32_t, Home> homes_;
};

}  // namespace

Lowered lower(const Program& program, const Capabilities& capabilities) {
  return Lowering(program, capabilities).run();
}

}  // namespace sinter::kernel::gpu
