#include "kernel/gpu/unit.h"

#include <algorithm>
#include <numeric>

namespace sinter::kernel::gpu {

Unit::Unit(const Program& program, const Capabilities& capabilities)
    : program(program),
      capabilities(capabilities),
      threads(program.variant.threads),
      feeds_float_cast(program.nodes.size()),
      lives_(program.variables.size() + 1) {
  for (const Node& node : program.nodes) axes.push_back(program.axes_of(node, axes));
  for (size_t id = program.nodes.size(); id-- > 0;) {
    const Node& node = program.nodes[id];
    const bool casts_float =
        node.form == Form::Map && node.op == Op::Cast && is_float(program.nodes[node.operands[0]].dtype);
    for (const Id operand : node.operands) {
      if (operand != kNone && (casts_float || feeds_float_cast[id])) feeds_float_cast[operand] = true;
    }
  }
}

std::string Unit::define(const std::string& type, const std::string& value) {
  std::string name = new_name();
  line(type.front() == 'f' ? "EXACT " : "const ", type, ' ', name, " = ", value, ';');
  return name;
}

const char* Unit::type(DType dtype) const {
  if (dtype == DType::Index) return program.wide ? "i64" : "i32";
  return dtype == DType::Bool ? "bool" : name_of(computed_in(dtype));
}

int Unit::element_bytes(int32_t variable) const {
  const Variable& v = program.variables[variable];
  if (v.is_operand && is_16_bit(program.precision)) return 2;
  return bytes_of(v.dtype) == 8 ? 8 : 4;
}

int Unit::capacity(Axis axis) const {
  const Variant& variant = program.variant;
  return variant.blocks[axis] != 0 ? variant.blocks[axis] : threads * (program.minor == axis ? variant.vector : 1);
}

int Unit::pitch(int32_t variable) const {
  return pitch_of(capacity(program.variables[variable].axes.back()), element_bytes(variable));
}

int Unit::bytes(int32_t variable) const {
  if (variable == scratch()) return scratch_bytes_;
  const Variable& v = program.variables[variable];
  if (v.axes.size() == 1) return pitch(variable);
  return pitch(variable) * capacity(v.axes.front()) / (v.is_operand ? 1 : program.variant.bands);
}

std::string Unit::byte(int32_t variable, const std::string& row, const std::string& column) const {
  const bool has_rows = program.variables[variable].axes.size() == 2;
  return text("VARIABLE", variable, has_rows ? text(" + i32(", row, ") * ", pitch(variable)) : "", " + i32(", column,
              ") * ", element_bytes(variable));
}

void Unit::need_scratch(int bytes) { scratch_bytes_ = std::max(scratch_bytes_, bytes); }

void Unit::barrier() {
  line("BARRIER;");
  ++now_;
  must_wait_ = false;
  read_.clear();
  written_.clear();
}

// A thread reads back from the device's memory only what it stored itself, so such a read needs no barrier.
void Unit::begin_work(const Variables& reads, const Variables& writes) {
  const auto is_written = [&](int32_t v) { return v != kGlobal && written_.contains(v); };
  const auto is_in_use = [&](int32_t v) { return read_.contains(v) || is_written(v); };
  if (must_wait_ || std::ranges::any_of(reads, is_written) || std::ranges::any_of(writes, is_in_use)) barrier();
  read_.insert(reads.begin(), reads.end());
  written_.insert(writes.begin(), writes.end());
  for (const Variables* used : {&reads, &writes}) {
    for (const int32_t variable : *used) {
      if (variable != kGlobal) keep_alive(variable);
    }
  }
}

void Unit::keep_alive(int32_t variable) {
  Life& life = lives_[variable];
  life = {life.first < 0 ? now_ : life.first, now_};
}

void Unit::begin_loop() {
  loops_.push_back(now_);
  must_wait_ = !program.variables.empty();
}

// What was set before the loop and is used in it lives through all its rounds.
void Unit::end_loop() {
  for (Life& life : lives_) {
    if (life.first <= loops_.back() && life.last > loops_.back()) life.last = now_;
  }
  loops_.pop_back();
  must_wait_ = !program.variables.empty();
}

int Unit::place_variables(std::string& definitions) const {
  std::vector<int32_t> order(lives_.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](int32_t v) { return lives_[v].first < 0; });
  std::ranges::stable_sort(order, std::greater(), [&](int32_t v) { return bytes(v); });
  std::vector<std::pair<int, int32_t>> placed;  // in order of their places
  int total = 0;
  for (const int32_t v : order) {
    int place = 0;
    for (const auto& [start, other] : placed) {
      const bool meet = lives_[v].first <= lives_[other].last && lives_[other].first <= lives_[v].last;
      if (meet && start < place + bytes(v)) place = std::max(place, start + bytes(other));
    }
    placed.insert(std::ranges::upper_bound(placed, std::pair(place, v)), {place, v});
    total = std::max(total, place + bytes(v));
    definitions += text("#define VARIABLE", v, ' ', place, '\n');
  }
  return total;
}

}  // namespace sinter::kernel::gpu
