#include "target/cpu/expressions.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"

namespace sinter::target::cpu {
namespace {

using kernel::Axis;
using kernel::Form;
using kernel::Id;
using kernel::kNone;
using kernel::Node;

// C's operator for the op, on scalars and vectors alike.
const char* operator_of(Op op) {
  static const std::map<Op, const char*> kOperators{
      {Op::Neg, "-"}, {Op::Not, "~"}, {Op::Add, "+"}, {Op::Sub, "-"}, {Op::Mul, "*"},  {Op::Div, "/"},
      {Op::Rem, "%"}, {Op::And, "&"}, {Op::Or, "|"},  {Op::Xor, "^"}, {Op::Shl, "<<"}, {Op::Shr, ">>"},
      {Op::Eq, "=="}, {Op::Ne, "!="}, {Op::Lt, "<"},  {Op::Le, "<="},
  };
  const auto found = kOperators.find(op);
  return found == kOperators.end() ? nullptr : found->second;
}

std::string spell_constant(const Node& node) {
  if (node.dtype == DType::Bool) return node.bits != 0 ? "-1" : "0";
  if (!is_float(node.dtype)) return node.bits == INT64_MIN ? "(1LL << 63)" : text(node.bits);
  const auto number = std::bit_cast<double>(node.bits);
  if (std::isnan(number)) return "__builtin_nan(\"\")";
  if (std::isinf(number)) return number < 0 ? "-__builtin_inf()" : "__builtin_inf()";
  return text(std::hexfloat, number);
}

// Scalar indices are always 64 bits wide.
const char* scalar_type(DType type) {
  if (type == DType::Index) return "i64";
  return type == DType::Bool ? "i32" : name_of(type);
}

}  // namespace

std::string start_name(Axis a) { return text("start", int{a}); }
std::string length_name(Axis a) { return text("length", int{a}); }
std::string step_name(Axis a) { return text("step", int{a}); }
std::string coordinate_name(Axis a, size_t i) { return text("at", int{a}, '_', i); }

std::string Unit::parameter(int32_t index) {
  parameters.insert(index);
  return text('p', index);
}

std::string Unit::buffer(int32_t index, DType type) {
  buffers.insert(index);
  return text("((", name_of(type), "*)b", index, ')');
}

const char* Unit::lane(DType type) const { return type == DType::Index && !program.wide ? "i32" : scalar_type(type); }

std::string Expressions::define(Level level, const std::string& type, const std::string& value) {
  std::string name = text('x', defined_++);
  definitions_[level] += text("const ", type, ' ', name, " = ", value, ";\n");
  return name;
}

Level Expressions::level_along(Axis axis) const {
  if (axis == minor_) return kVector;
  return axis == outer_ ? kOuter : kTile;
}

Level Expressions::level_of(Id id) {
  if (id == kNone) return kTile;
  if (const auto known = levels_.find(id); known != levels_.end()) return known->second;
  const Node& n = node(id);
  Level level = kTile;
  if (n.form == Form::Coordinate || n.form == Form::Position) level = level_along(n.axis);
  if (n.form == Form::Coordinate && n.index + 1 < std::ssize(unit_.program.parts[n.axis]))
    level = std::min(level, kRun);
  if (n.form == Form::Read) {
    for (const Axis axis : unit_.program.variables[n.index].axes) level = std::max(level, level_along(axis));
  }
  for (const Id operand : n.operands) level = std::max(level, level_of(operand));
  return levels_[id] = level;
}

// Arithmetic on floats is always done in vectors, so that it has one spelling.
bool Expressions::has_scalar_form(Id id) {
  const Node& n = node(id);
  if (level_of(id) == kVector) return false;
  if (n.form != Form::Map) return true;
  return !is_float(type_of(n.operands[0])) && (n.op == Op::Cast || !is_float(n.dtype));
}

std::optional<Affine> Expressions::as_affine(Id id) {
  const Node& n = node(id);
  if (n.dtype != DType::Index) return std::nullopt;
  if (level_of(id) == kTile) return Affine{scalar(id)};
  if (n.form == Form::Coordinate) return Affine{.factors = {{{n.axis, n.index}, "1"}}};
  const bool scales = n.op == Op::Mul && level_of(n.operands[1]) == kTile;
  if (n.form != Form::Map || (n.op != Op::Add && !scales)) return std::nullopt;
  std::optional<Affine> a = as_affine(n.operands[0]);
  const std::optional<Affine> b = as_affine(n.operands[1]);
  if (!a || !b) return std::nullopt;
  a->constant = text('(', a->constant, scales ? " * " : " + ", b->constant, ')');
  for (auto& [at, factor] : a->factors) factor += scales ? " * " + b->constant : "";
  for (const auto& [at, factor] : b->factors) {
    if (!a->factors.emplace(at, factor).second) return std::nullopt;
  }
  return a;
}

std::string Expressions::scalar(Id id) {
  if (const auto known = scalars_.find(id); known != scalars_.end()) return known->second;
  if (const auto affine = level_of(id) > kTile ? as_affine(id) : std::nullopt; affine && affine->factors.size() > 1) {
    return scalars_[id] = define(std::min(level_of(id), kRun), "i64", walks_.add(*affine));
  }
  const bool is_direct = has_scalar_form(id) || level_of(id) == kVector;
  const std::string value = is_direct ? spell_scalar(id) : vector(id) + "[0]";
  return scalars_[id] = define(std::min(level_of(id), kRun), scalar_type(type_of(id)), value);
}

std::string Expressions::vector(Id id) {
  if (const auto known = vectors_.find(id); known != vectors_.end()) return known->second;
  const DType type = type_of(id);
  const std::string value = has_scalar_form(id) ? splat(type, scalar(id)) : spell_vector(id);
  const std::string lane = unit_.lane(type);
  if (lane.ends_with("64")) unit_.has_64_bit_vectors = true;
  return vectors_[id] = define(level_of(id), "v" + lane, value);
}

std::string Expressions::splat(DType type, const std::string& value) {
  return text("splat_", unit_.lane(type), '(', value, ')');
}

std::string Expressions::spell_scalar(Id id) {
  const Node& n = node(id);
  switch (n.form) {
    case Form::Constant:
      return spell_constant(n);
    case Form::Parameter:
      return unit_.parameter(n.index);
    case Form::Coordinate:
      return coordinate_name(n.axis, n.index);
    case Form::Position:
      return text(start_name(n.axis), " + ", step_name(n.axis));
    case Form::BlockStart:
      return start_name(n.axis);
    case Form::Read:
      return "*" + element(n.index);
    case Form::Load: {
      const std::string offset = scalar(n.operands[0]);
      const std::string value = text(unit_.buffer(n.index, n.dtype), '[', offset, ']');
      return n.operands[1] == kNone ? value : text(scalar(n.operands[1]), " ? ", value, " : 0");
    }
    default:
      break;
  }
  std::array<std::string, 3> x;
  for (int i = 0; i < info(n.op).arity; ++i) x[i] = scalar(n.operands[i]);
  if (n.op == Op::Cast) return x[0];
  if (n.op == Op::Select) return text(x[0], " ? ", x[1], " : ", x[2]);
  if (n.op == Op::Min || n.op == Op::Max) return text(info(n.op).name, '(', x[0], ", ", x[1], ')');
  if (n.op == Op::ShrUnsigned) return text(n.dtype == DType::I32 ? "(u32)" : "(u64)", x[0], " >> ", x[1]);
  if (n.op == Op::MulHigh) return text("(u64)(u32)", x[0], " * (u32)", x[1], " >> 32");
  if (info(n.op).arity == 1) return operator_of(n.op) + x[0];
  return text(is_comparison(n.op) ? "-(" : "(", x[0], ' ', operator_of(n.op), ' ', x[1], ')');
}

std::string Expressions::spell_vector(Id id) {
  const Node& n = node(id);
  if (n.form == Form::Map) return spell_vector_map(n);
  if (n.form == Form::Load) return access(n.index, n.dtype, n.operands[0], n.operands[1]);
  if (n.form != Form::Read) return splat(DType::Index, scalar(id) + " + j") + " + LANE_NUMBERS";
  const char* lane = unit_.lane(n.dtype);
  SINTER_ASSERT(unit_.program.variables[n.index].axes.back() == minor_, "a variable is read across its rows");
  return text("*(v", lane, "*)(", element(n.index), " + j)");
}

std::string Expressions::spell_vector_map(const Node& n) {
  const std::string result = unit_.lane(n.dtype);
  const std::string lane = unit_.lane(type_of(n.operands[n.op == Op::Select ? 1 : 0]));
  std::array<std::string, 3> x;
  std::string list;
  std::string lane_list;
  for (int i = 0; i < info(n.op).arity; ++i) {
    x[i] = vector(n.operands[i]);
    list += (i > 0 ? ", " : "") + x[i];
    lane_list += (i > 0 ? ", " : "") + x[i] + "[i]";
  }
  if (n.op == Op::Cast) return text("CONVERT(", x[0], ", v", result, ')');
  if (n.op == Op::Bitcast) return text("(v", result, ')', x[0]);
  if (n.op == Op::ShrUnsigned) {
    const std::string bits = "(vu" + lane.substr(1) + ")";
    return text("(v", lane, ")(", bits, x[0], " >> ", bits, x[1], ')');
  }
  const bool is_in_prelude = (n.op == Op::Sin || n.op == Op::Cos) && n.dtype == DType::F32;
  if ((n.op >= Op::Exp && !is_in_prelude) || (n.op == Op::Rem && is_float(n.dtype))) {
    const char* function = n.op == Op::Rem ? "fmod" : info(n.op).name;
    return text("LANEWISE(", lane, ", __builtin_", function, n.dtype == DType::F32 ? "f(" : "(", lane_list, "))");
  }
  const char* symbol = operator_of(n.op);
  if (symbol == nullptr) return text(info(n.op).name, '_', lane, '(', list, ')');
  if (info(n.op).arity == 1) return symbol + x[0];
  std::string value = text(x[0], ' ', symbol, ' ', x[1]);
  if (!is_comparison(n.op)) return value;
  return lane.ends_with("64") ? text("CONVERT(", value, ", vi32)") : value;
}

std::optional<std::string> Expressions::stride(Id id, Axis axis) {
  const Node& n = node(id);
  if (n.form == Form::Coordinate || n.form == Form::Position) {
    const bool is_last = n.form == Form::Position || n.index + 1 == std::ssize(unit_.program.parts[n.axis]);
    return n.axis == axis && is_last ? "1" : "0";
  }
  if (level_of(id) == kTile && minor_) return "0";
  if (n.form == Form::Read) return level_of(id) == kVector ? std::nullopt : std::optional<std::string>("0");
  std::array<std::optional<std::string>, 3> strides{"0", "0", "0"};
  for (size_t i = 0; i < strides.size(); ++i) {
    if (n.operands[i] != kNone) strides[i] = stride(n.operands[i], axis);
    if (!strides[i]) return std::nullopt;
  }
  const std::string a = strides[0].value_or("");
  const std::string b = strides[1].value_or("");
  if (a == "0" && b == "0" && strides[2] == "0") return "0";
  if (n.form != Form::Map || n.dtype != DType::Index) return std::nullopt;
  if (n.op == Op::Add) return a == "0" || b == "0" ? (a == "0" ? b : a) : text('(', a, " + ", b, ')');
  if (n.op == Op::Mul && b == "0") return text('(', a, " * ", scalar(n.operands[1]), ')');
  return std::nullopt;
}

void Expressions::split_mask(Id mask, std::string& uniform, std::string& varying) {
  if (mask == kNone) return;
  const Node& n = node(mask);
  if (level_of(mask) != kVector) {
    uniform += " & " + scalar(mask);
  } else if (n.form == Form::Map && n.op == Op::And) {
    split_mask(n.operands[0], uniform, varying);
    split_mask(n.operands[1], uniform, varying);
  } else {
    varying += " & " + vector(mask);
  }
}

std::string Expressions::access(int32_t buffer, DType type, Id offset, Id mask, const std::string& value) {
  const bool stores = !value.empty();
  const std::string start = unit_.buffer(buffer, type);
  const auto step = minor_ ? stride(offset, *minor_) : std::nullopt;
  std::string uniform;
  std::string varying;
  split_mask(mask, uniform, varying);
  // A run that is all outside its bounds is read from elsewhere, which saves a test for each vector.
  const bool is_diverted =
      step == "1" && !stores && !uniform.empty() && unit_.program.builder == kernel::Builder::Sweeps;
  const std::string rest = text(", ", stores ? value + ", " : "", 'm', is_diverted ? "" : uniform,
                                varying.empty() ? "" : text(" & lanes_of(", varying.substr(3), ')'), ')');
  if (step == "1") {
    std::string first = text(start, " + ", scalar(offset));
    if (is_diverted) first = text(uniform.substr(3), " ? ", first, " : (", name_of(type), "*)context->zeros");
    return text(stores ? "store_" : "load_", name_of(type), '(', define(kRun, "__auto_type", first), " + j", rest);
  }
  const std::string call = text(stores ? "scatter_" : "gather_", name_of(type), '(');
  if (!step) return text(call, start, ", ", vector(offset), rest);
  return text(call, start, " + ", scalar(offset), " + j * ", *step, ", LANE_NUMBERS * (offset_type)", *step, rest);
}

std::string Expressions::element(int32_t variable) {
  const auto& axes = unit_.program.variables[variable].axes;
  const std::string row = axes.size() == 2 ? text(" + ", step_name(axes.front()), " * pitch", variable) : "";
  return text("(variable", variable, row, " + ", step_name(axes.back()), ')');
}

bool Expressions::reads_variables() const {
  return std::ranges::any_of(levels_, [&](const auto& entry) { return node(entry.first).form == Form::Read; });
}

bool Expressions::is_vector(int32_t variable) const { return unit_.program.variables[variable].axes.back() == minor_; }

}  // namespace sinter::target::cpu
