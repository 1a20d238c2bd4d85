#include "kernel/gpu/values.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace sinter::kernel::gpu {
namespace {

const char* operator_of(Op op, bool logical) {
  static const std::map<Op, std::pair<const char*, const char*>> kOperators{
      {Op::Neg, {"-", ""}},  {Op::Not, {"~", "!"}},  {Op::Add, {"+", ""}},   {Op::Sub, {"-", ""}},
      {Op::Mul, {"*", ""}},  {Op::Div, {"/", ""}},   {Op::Rem, {"%", ""}},   {Op::And, {"&", "&&"}},
      {Op::Or, {"|", "||"}}, {Op::Xor, {"^", "!="}}, {Op::Shl, {"<<", ""}},  {Op::ShrUnsigned, {">>", ""}},
      {Op::Shr, {">>", ""}}, {Op::Eq, {"==", "=="}}, {Op::Ne, {"!=", "!="}}, {Op::Lt, {"<", ""}},
      {Op::Le, {"<=", ""}},
  };
  const auto found = kOperators.find(op);
  if (found == kOperators.end()) return nullptr;
  return logical ? found->second.second : found->second.first;
}

std::string function_of(Op op, DType dtype) {
  switch (op) {
    case Op::Abs:
      return "fabs";
    case Op::Div:
      return "divide";
    case Op::Rem:
      return "fmod";
    case Op::Sqrt:
      return "root";
    case Op::Bitcast:
      return text("as_", name_of(dtype));
    default:
      return info(op).name;
  }
}

bool is_rounding_cast(const Program& program, const Node& node) {
  return node.form == Form::Map && node.op == Op::Cast && is_float(node.dtype) &&
         bytes_of(computed_in(program.nodes[node.operands[0]].dtype)) >= bytes_of(node.dtype);
}

std::string word(uint64_t bits) { return text("0x", std::hex, static_cast<uint32_t>(bits), 'u'); }
std::string long_word(uint64_t bits) {
  return text("i64((u64(", word(bits >> 32), ") << 32) | u64(", word(bits), "))");
}

}  // namespace

std::vector<Id> reachable(const Program& program, const std::vector<Id>& roots) {
  std::vector<bool> seen(program.nodes.size());
  for (const Id root : roots) {
    if (root != kNone) seen[root] = true;
  }
  std::vector<Id> found;
  for (auto id = static_cast<Id>(seen.size()); id-- > 0;) {
    if (!seen[id]) continue;
    found.push_back(id);
    for (const Id operand : program.nodes[id].operands) {
      if (operand != kNone) seen[operand] = true;
    }
  }
  std::ranges::reverse(found);
  return found;
}

const char* shared_type(DType dtype) { return dtype == DType::Bool ? "i32" : name_of(dtype); }

std::string DeviceElement::access(const std::string& type) const {
  return text("AT_", type, '(', base, ", ", index, ')');
}

std::string DeviceElement::access_vector(int lane_count) const {
  return access(text('u', 8 * element_bytes, 'x', lane_count));
}

std::string DeviceElement::get_misalignment(int lane_count) const {
  return text("(u32(", base, " + u64(i64(", index, ") * ", element_bytes, ")) & ", lane_count * element_bytes - 1,
              "u)");
}

std::string Values::parameter(int32_t index) const {
  return text("FIXED_", unit_->index(), "(parameters + u64(", 8 * index, "))");
}

std::string Values::block(Axis axis) const {
  const int fixed = axis <= kSplit ? 1 : unit_->program.variant.blocks[axis];
  return fixed != 0 ? text(unit_->index(), '(', fixed, ')') : parameter(block_parameter(axis));
}

void Values::set_block(Axis axis, const std::string& start, const std::string& end) {
  places_[axis].start = unit_->define(unit_->index(), start);
  places_[axis].length =
      unit_->define(unit_->index(), text("min(", block(axis), ", ", end, " - ", places_[axis].start, ')'));
  known_.clear();
}

void Values::forget(Axis axis) {
  std::erase_if(known_, [&](const auto& entry) { return (unit_->axes[entry.first] & set_of(axis)) != 0; });
}

void Values::move_to(Axis axis, const std::string& step) {
  Place& place = places_[axis];
  const auto& parts = unit_->program.parts[axis];
  const char* index = unit_->index();
  place.step = unit_->define(index, text(index, '(', step, ')'));
  place.position = unit_->define(index, text(place.start, " + ", place.step));
  place.coordinates.assign(parts.size(), place.position);
  for (size_t i = parts.size(); i-- > 1;) {
    const std::string size = unit_->define(index, parameter(parts[i]));
    const std::string whole =
        i + 1 == parts.size() ? place.position : unit_->define(index, text("OPAQUE(", place.coordinates[0], ')'));
    place.coordinates[0] = unit_->define(index, combine(Op::Div, DType::Index, whole, size));
    place.coordinates[i] = unit_->define(index, text(whole, " - ", place.coordinates[0], " * ", size));
  }
  forget(axis);
}

void Values::move_along(Axis axis, const std::string& distance) {
  Place& place = places_[axis];
  for (std::string* name : {&place.step, &place.position, &place.coordinates.back()}) {
    *name = unit_->define(unit_->index(), text(*name, " + ", distance));
  }
  std::erase_if(known_, [&](const auto& entry) { return change(entry.first, axis) != Change::None; });
}

std::string Values::has_run(Axis axis, int count) const {
  const Place& place = places_[axis];
  const auto& parts = unit_->program.parts[axis];
  std::string inside = text(place.step, " + ", count, " <= ", place.length);
  if (parts.size() == 1) return inside;
  return text(inside, " && ", place.coordinates.back(), " + ", count, " <= ", parameter(parts.back()));
}

Change Values::change(Id id, Axis axis) const {
  if (id == kNone || (unit_->axes[id] & set_of(axis)) == 0) return Change::None;
  const Node& node = unit_->program.nodes[id];
  if (node.form == Form::Position) return Change::PlusOne;
  if (node.form == Form::Coordinate) {
    return node.index + 1 == std::ssize(unit_->program.parts[axis]) ? Change::PlusOne : Change::None;
  }
  if (node.form == Form::Read) return Change::Other;
  int steps = 0;
  for (const Id operand : node.operands) {
    const Change own = change(operand, axis);
    if (own == Change::Other) return own;
    steps += own == Change::PlusOne ? 1 : 0;
  }
  if (steps == 0) return Change::None;
  return steps == 1 && node.form == Form::Map && node.op == Op::Add ? Change::PlusOne : Change::Other;
}

std::string Values::of(Id id) {
  if (const auto known = known_.find(id); known != known_.end()) return known->second;
  const Node& node = unit_->program.nodes[id];
  if (node.form == Form::Coordinate) return places_[node.axis].coordinates[node.index];
  if (node.form == Form::Position) return places_[node.axis].position;
  if (node.form == Form::BlockStart) return places_[node.axis].start;
  if (node.form == Form::Constant) return literal(node.dtype, node.bits);
  std::string value = spell(node);
  if (unit_->feeds_float_cast[id] && is_rounding_cast(unit_->program, node)) {
    value = text("ROUNDED_", name_of(node.dtype), '(', value, ')');
  }
  return known_[id] = unit_->define(unit_->type(node.dtype), value);
}

std::string Values::literal(DType dtype, int64_t bits) const {
  const std::string type = unit_->type(dtype);
  if (dtype == DType::Bool) return bits != 0 ? "true" : "false";
  if (dtype == DType::F64) return text("as_f64(", long_word(bits), ')');
  if (dtype == DType::F32) {
    return text("as_f32(i32(", word(std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(bits)))), "))");
  }
  if (bits > INT32_MIN && bits <= INT32_MAX) return text(type, '(', bits, ')');
  return type == "i64" ? long_word(bits) : text("i32(", word(bits), ')');
}

std::string Values::identity(Op op, DType dtype) const {
  if (dtype == DType::Bool) return literal(dtype, op == Op::And ? 1 : 0);
  const auto real = [&](double number) { return literal(dtype, std::bit_cast<int64_t>(number)); };
  const int unit = op == Op::Mul ? 1 : 0;
  if (op == Op::Add || op == Op::Mul) return is_float(dtype) ? real(unit) : literal(dtype, unit);
  if (is_float(dtype)) return real((op == Op::Max ? -1 : 1) * std::numeric_limits<double>::infinity());
  const int64_t greatest = dtype == DType::I32 ? INT32_MAX : INT64_MAX;
  return literal(dtype, op == Op::Max ? -greatest - 1 : greatest);
}

DeviceElement Values::get_element(int32_t buffer, DType stored, Id offset) {
  return {text('b', buffer), of(offset), bytes_of(stored)};
}

std::string Values::byte(int32_t variable) const {
  const auto& axes = unit_->program.variables[variable].axes;
  return unit_->byte(variable, text(places_[axes.front()].step, " - ", first_row_), places_[axes.back()].step);
}

std::string Values::read(int32_t variable) const {
  const DType dtype = unit_->program.variables[variable].dtype;
  return text(unit_->type(dtype), "(SHARED_", shared_type(dtype), '(', byte(variable), "))");
}

void Values::write(int32_t variable, const std::string& value) const {
  const char* type = unit_->is_narrow(variable) ? "u16" : shared_type(unit_->program.variables[variable].dtype);
  unit_->line("SHARED_", type, '(', byte(variable), ") = ", type, '(',
              unit_->is_narrow(variable) ? text("narrow_pair(", value, ", f32(0))") : value, ");");
}

std::string Values::spell(const Node& node) {
  const char* type = unit_->type(node.dtype);
  if (node.form == Form::Parameter) return parameter(node.index);
  if (node.form == Form::Read) return read(node.index);
  if (node.form == Form::Load) {
    DeviceElement element = get_element(node.index, node.dtype, node.operands[0]);
    const auto load = [&] { return text(type, '(', element.access(name_of(node.dtype)), ')'); };
    if (node.operands[1] == kNone) return load();
    const std::string mask = of(node.operands[1]);
    if (!unit_->capabilities.speculates) return text(mask, " ? ", load(), " : ", type, "(0)");
    element.base = text(mask, " ? ", element.base, " : parameters");
    element.index = text(mask, " ? ", element.index, " : ", unit_->index(), "(0)");
    return text(mask, " ? ", unit_->define(type, load()), " : ", type, "(0)");
  }
  const Node& first = unit_->program.nodes[node.operands[0]];
  // A parameter that is used as a number may be wider than the kernel's indices.
  if (node.op == Op::Cast && first.form == Form::Parameter) {
    return text(type, "(FIXED_i64(parameters + u64(", 8 * first.index, ")))");
  }
  std::array<std::string, 3> x;
  for (int i = 0; i < info(node.op).arity; ++i) x[i] = of(node.operands[i]);
  return spell_map(node.op, node.dtype, computed_in(first.dtype), x);
}

std::string Values::combine(Op op, DType dtype, const std::string& a, const std::string& b) const {
  return spell_map(op, dtype, dtype, {a, b, ""});
}

std::string Values::spell_map(Op op, DType dtype, DType operand, const std::array<std::string, 3>& x) const {
  const std::string type = unit_->type(dtype);
  const auto& [a, b, c] = x;
  if (op == Op::Cast) return text(type, '(', a, ')');
  if (op == Op::Select) return text(a, " ? ", b, " : ", c);
  if (op == Op::Min || op == Op::Max) {
    if (!is_float(dtype)) return text(info(op).name, '(', a, ", ", b, ')');
    return text('(', b, op == Op::Min ? " < " : " > ", a, " || ", b, " != ", b, ") ? ", b, " : ", a);
  }
  const char* symbol = operator_of(op, operand == DType::Bool);
  const bool divides = op == Op::Div || op == Op::Rem;
  if (symbol == nullptr || (divides && is_float(dtype))) {
    return text(function_of(op, dtype), '(', a, b.empty() ? "" : ", ", b, c.empty() ? "" : ", ", c, ')');
  }
  // GLSL leaves the remainder of negative numbers undefined.
  if (op == Op::Rem && dtype != DType::Index) return text(a, " - OPAQUE(", a, ") / ", b, " * ", b);
  // Integers wrap around, and indices that are divided are never negative.
  const bool wraps = (op == Op::Neg || op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::Shl) &&
                     (dtype == DType::I32 || dtype == DType::I64);
  if (wraps || op == Op::ShrUnsigned || (divides && dtype == DType::Index)) {
    const std::string bits = "u" + type.substr(1);
    const std::string left = text(bits, '(', b.empty() ? "0" : a, ')');
    return text(type, '(', op == Op::Rem ? "OPAQUE(" + left + ')' : left, ' ', symbol, ' ', bits, '(',
                b.empty() ? a : b, "))");
  }
  return b.empty() ? symbol + a : text(a, ' ', symbol, ' ', b);
}

}  // namespace sinter::kernel::gpu
