// Checks, records and expands one call of an elementwise op.
#include "torch/ops/elementwise_call.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/native/Resize.h>
#include <ATen/native/TypeProperties.h>

#include <deque>
#include <map>

#include "torch/ops/check_elements.h"
#include "torch/ops/operands.h"
#include "torch/record.h"

namespace sinter::aten {
namespace {

std::deque<Elementwise>& table() {
  // Never destroyed: plans may be built after static destructors have run.
  static auto& ops = *new std::deque<Elementwise>;
  return ops;
}

std::map<std::string_view, const Elementwise*>& complex_forms() {
  static auto& by_name = *new std::map<std::string_view, const Elementwise*>;
  return by_name;
}

// The op itself, or its form for complex numbers.
const Elementwise& form_for(const Elementwise& op, ScalarType type) {
  if (!c10::isComplexType(type)) return op;
  const auto found = complex_forms().find(op.row.name);
  expect(found != complex_forms().end());
  return *found->second;
}

// ---- The instruction

// The choices follow these attributes.
enum Attribute : uint8_t { kRow, kPromoted, kTerms, kFirstChoice };
// kTerms has a byte for each term, the first lowest: one of these, plus the dtype that the term is rounded to.
enum TermCode : uint8_t { kNone = 0x10, kTensor = 0x20, kNumber = 0x40, kTypeBits = 0x0f };
// Added to a term that comes as complex numbers, and to kPromoted.
constexpr int kComplex = 0x80;

std::vector<Value> expand_elementwise(tape::Expansion& from) {
  const IntArrayRef attributes(from.instruction().attributes.data(), from.instruction().attributes.size());
  std::vector<std::optional<Value>> values;
  for (int64_t codes = attributes[kTerms]; codes != 0; codes >>= 8) {
    const auto type = static_cast<DType>(codes & kTypeBits);
    values.emplace_back();
    if ((codes & kNone) != 0) continue;
    const auto next = [&] {
      return widen((codes & kTensor) != 0 ? cast(from.next_input(), type) : from.next_scalar().as(type));
    };
    Value value = next();
    const bool is_pairs = (codes & kComplex) != 0 && (codes & kTensor) != 0;
    if ((attributes[kPromoted] & kComplex) != 0 && type != DType::Bool && !is_pairs) {
      value = interleave(value, (codes & kComplex) != 0 ? next() : value.literal(0));
    }
    values.back() = value;
  }
  const Value result = table()[attributes[kRow]].row.formula({values, attributes.slice(kFirstChoice)});
  // The destination may be wider than the promoted dtype, and must then get the rounded result.
  return {result.dtype() == DType::Bool ? result : cast(result, static_cast<DType>(attributes[kPromoted] & kTypeBits))};
}

// The dtype that a term is rounded to before the formula sees it.
ScalarType rounded_to(const Row& row, const Call& call, size_t position) {
  const Term& term = call.terms[position];
  if (term.role == Role::Mask) return ScalarType::Bool;
  if (!c10::isReducedFloatingType(call.type)) return call.type;
  const bool wide = term.role == Role::Setting
                        ? !row.has(kRoundedSettings)
                        : row.has(kWideScalar) && position == 1 && (term.number || term.tensor->numel() == 1);
  return wide ? ScalarType::Float : call.type;
}

// ---- Checks

void expect_usable(const Tensor& tensor) {
  if (!on_device(tensor)) raise_mixed_devices(tensor.device());
  dtype_of(c10::toRealValueType(tensor.scalar_type()));
}

tape::View view_of_parts(const Tensor& tensor) {
  return tensor.is_complex() ? view_of(as_stored(tensor)) : view_of(tensor);
}

void add_term(Call& call, Role role, const c10::IValue& argument, at::native::ResultTypeState& promotion) {
  call.terms.push_back({.role = role});
  Term& term = call.terms.back();
  if (argument.isTensor()) {
    const Tensor& tensor = argument.toTensor();
    if (!tensor.defined()) return;
    term.type = tensor.scalar_type();
    if (role == Role::Operand && term.type != promotion.dimResult) {
      promotion = at::native::update_result_type_state(tensor, promotion);
    }
    if (is_host_number(tensor)) {
      term.number = read_number(tensor);
    } else {
      expect_usable(tensor);
      term.tensor = &tensor;
      broadcast_into(call.sizes, tensor.sizes());
    }
  } else if (!argument.isNone()) {
    term.is_scalar = true;
    term.number = argument.toScalar();
    term.type = term.number->type();
    if (role == Role::Operand) promotion = at::native::update_result_type_state(*term.number, promotion);
  }
}

bool divides_integers(const Row& row, const Call& call) {
  return row.has(kDivides) && !c10::isFloatingType(call.type) && product(call.sizes) > 0;
}

void check_types(const Row& row, const Call& call) {
  const bool is_complex = c10::isComplexType(call.type);
  const DType type = dtype_of(c10::toRealValueType(call.type));
  expect(is_complex || row.has(kToFloat) ||
         row.has(type == DType::Bool ? kBools
                 : is_float(type)    ? kFloats
                                     : kIntegers));
  for (size_t i = 0; i < call.terms.size(); ++i) {
    const Term& term = call.terms[i];
    if (term.role == Role::Mask) expect(term.type == ScalarType::Bool);
    if (term.role == Role::Operand && row.has(kSameTypes)) expect(term.type == call.type);
    expect(is_complex || !c10::isComplexType(term.type));
    if (!term.number || is_complex) continue;
    expect(term.number->type() != ScalarType::UInt64);
    if (term.role == Role::Setting) expect(fits(*term.number, rounded_to(row, call, i)));
  }
  if (divides_integers(row, call) && call.terms[1].number) {
    // What counts is the divisor as the dtype holds it: its low bytes.
    expect(static_cast<uint64_t>(call.terms[1].number->toLong()) << (64 - 8 * bytes_of(type)) != 0);
  }
}

ScalarType result_type(const Row& row, const Call& call) {
  if (row.has(kToBool)) return ScalarType::Bool;
  return row.has(kToReal) ? c10::toRealValueType(call.type) : call.type;
}

void check_destination(const Row& row, const Call& call) {
  const Tensor& destination = *call.destination;
  expect_usable(destination);
  const ScalarType result = result_type(row, call);
  expect(destination.scalar_type() == result ||
         (!row.has(kExactOut) && c10::canCast(result, destination.scalar_type())));
  expect(destination.is_complex() == c10::isComplexType(result));
  at::assert_no_internal_overlap(destination);
  for (const Term& term : call.terms) {
    if (term.tensor == nullptr) continue;
    if (term.tensor->is_same(destination)) {
      expect(destination.sizes() == ref(call.sizes));
    } else {
      at::assert_no_partial_overlap(destination, *term.tensor);
    }
  }
}

// ---- The result

Tensor new_result(const Row& row, const Call& call) {
  if (call.contiguous) return empty(ref(call.sizes), result_type(row, call));
  c10::SmallVector<const Tensor*, 4> tensors;
  bool with_numbers = false;
  for (const Term& term : call.terms) {
    if (term.tensor != nullptr) tensors.push_back(term.tensor);
    with_numbers |= term.number && term.role == Role::Operand;
  }
  if (row.has(kSecondLeads) && tensors.size() > 1) std::swap(tensors[0], tensors[1]);
  return empty_result(call.sizes, result_type(row, call), tensors, with_numbers);
}

const Tensor& fitted_destination(const Row& row, const Call& call) {
  const Tensor& destination = *call.destination;
  if (destination.sizes() != ref(call.sizes)) {
    at::native::resize_output(destination, ref(call.sizes));
    destination.unsafeGetTensorImpl()->set_sizes_and_strides(ref(call.sizes), new_result(row, call).strides());
  }
  return destination;
}

}  // namespace

const Elementwise& add_elementwise(const Row& row, std::vector<Role> roles) {
  return table().emplace_back(row, std::ssize(table()), std::move(roles));
}

ComplexRows::ComplexRows(std::initializer_list<Row> rows) {
  for (const Row& row : rows) complex_forms()[row.name] = &add_elementwise(row, {});
}

void resolve(const Elementwise& op, c10::ArrayRef<const c10::IValue*> arguments, Call& call) {
  at::native::ResultTypeState promotion;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::IValue& argument = *arguments[i];
    if (op.roles[i] == Role::Choice) {
      call.choose(argument.isBool() ? int64_t{argument.toBool()} : argument.toInt());
    } else if (op.roles[i] != Role::Word) {
      add_term(call, op.roles[i], argument, promotion);
    } else if (!argument.isNone()) {
      call.word = argument.toStringView();
    }
  }
  call.type = at::native::result_type(promotion);
  if (op.row.has(kToFloat)) call.type = float_type(call.type);
  const Row& row = form_for(op, call.type).row;
  if (row.prepare != nullptr) row.prepare(call);
  check_types(row, call);
  if (call.destination != nullptr) check_destination(row, call);
}

Tensor perform(const Elementwise& op, const Call& call) {
  const Elementwise& form = form_for(op, call.type);
  const Row& row = form.row;
  Tensor result = call.destination != nullptr ? fitted_destination(row, call) : new_result(row, call);
  if (result.numel() == 0) return result;

  const DType promoted = dtype_of(c10::toRealValueType(call.type));
  if (divides_integers(row, call) && call.terms[1].tensor != nullptr) {
    check_elements(
        row.name, [] { return "ZeroDivisionError: an integer is divided by zero."; },
        [](Value divisor, DType type) { return cast(divisor, type) == 0; }, *call.terms[1].tensor, promoted);
  }

  tape::Instruction instruction;
  instruction.name = row.name;
  instruction.kind = row.has(kSums) ? Kind::Sum : Kind::Exact;
  instruction.expand = expand_elementwise;
  int64_t codes = 0;
  for (size_t i = 0; i < call.terms.size(); ++i) {
    const Term& term = call.terms[i];
    int64_t code = kNone;
    if (term.given()) {
      const ScalarType type = rounded_to(row, call, i);
      code = (term.number ? kNumber : kTensor) | static_cast<int>(type == call.type ? promoted : dtype_of(type));
    }
    if (c10::isComplexType(term.type)) code |= kComplex;
    if (term.tensor != nullptr) instruction.inputs.push_back(view_of_parts(*term.tensor));
    if (term.number && c10::isComplexType(term.type)) {
      instruction.scalars.push_back(Scalar::real(term.number->toComplexDouble().real()));
      instruction.scalars.push_back(Scalar::real(term.number->toComplexDouble().imag()));
    } else if (term.number) {
      instruction.scalars.push_back(scalar_of(*term.number));
    }
    codes |= code << (8 * i);
  }
  const int64_t complexity = c10::isComplexType(call.type) ? kComplex : 0;
  instruction.attributes = {form.index, static_cast<int64_t>(promoted) | complexity, codes};
  instruction.attributes.append(call.choices.begin(), call.choices.end());
  instruction.outputs.push_back(view_of_parts(result));
  submit(std::move(instruction));
  return result;
}

}  // namespace sinter::aten
