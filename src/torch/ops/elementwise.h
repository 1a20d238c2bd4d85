// Defines elementwise ops, one row each:
//
//   const Rows kRows{{"hypot", kFloats, [](Value a, Value b) { return map(Op::Hypot, a, b); }}};
//
// A row serves all of the op's overloads: tensors or numbers in any place, out=, in-place and _foreach_. The formula
// takes the schema's arguments in order, and may leave out trailing ones:
//
//   Value, std::optional<Value>   a tensor or a number, in the promoted dtype (float32 for the 16-bit floats)
//   bool, integer or enum         a bool or int argument, or a choice that the row's `prepare` added: part of the key
//
// A row of the same name among ComplexRows takes the calls that promote to a complex dtype. Its formula has Complex
// where this has Value, except for a mask.
#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "torch/ops/complex.h"
#include "torch/tensor.h"

namespace sinter::aten {

enum Rule : uint16_t {
  // The promoted dtypes that the op takes.
  kBools = 1 << 0,
  kIntegers = 1 << 1,
  kFloats = 1 << 2,
  kNumbers = kIntegers | kFloats,
  kAllTypes = kBools | kNumbers,

  kToFloat = 1 << 3,          // takes all, and promotes bools and integers to the default float
  kToBool = 1 << 4,           // the result is bool
  kExactOut = 1 << 5,         // a tensor to write must have the result's dtype
  kSameTypes = 1 << 6,        // the operands must have the promoted dtype already
  kWideScalar = 1 << 7,       // a second operand of one element is not rounded to a 16-bit float
  kRoundedSettings = 1 << 8,  // settings are rounded to a 16-bit float, as operands are
  kSecondLeads = 1 << 9,      // the second operand has the first say in the result's strides
  kDivides = 1 << 10,         // it is an error if the second operand is an integer zero
  kToReal = 1 << 11,          // the result has the dtype of a complex number's parts
  kSums = 1 << 12,            // the formula holds a sum, whose order may follow the plan
};

// What an argument is to the op, which its name and type in the schema tell.
enum class Role : uint8_t {
  Operand,  // takes part in type promotion
  Setting,  // such as alpha: takes the promoted dtype, and must fit it
  Mask,     // a bool tensor
  Choice,   // a bool or an int
  Word,     // a string
};

// A tensor on the device, a number (a tensor of rank 0 on the CPU is one), or neither if the argument is None.
struct Term {
  Role role = Role::Setting;
  bool is_scalar = false;  // in the schema, so not a tensor of rank 0
  ScalarType type = ScalarType::Undefined;
  const Tensor* tensor = nullptr;
  std::optional<c10::Scalar> number;

  bool given() const { return tensor != nullptr || number.has_value(); }
};

// One use of an op, after type promotion.
struct Call {
  SmallVector<Term, 4> terms;
  SmallVector<int64_t, 1> choices;
  std::optional<std::string_view> word;
  ScalarType type = ScalarType::Undefined;
  const Tensor* destination = nullptr;  // null if the op makes its result
  Dims sizes;
  bool contiguous = false;  // a new result is, whatever the operands are

  template <class T>
  void choose(T choice) {
    choices.push_back(static_cast<int64_t>(choice));
  }
};

// A formula's arguments. Those that an overload lacks are empty or zero.
class FormulaArguments {
 public:
  FormulaArguments(c10::ArrayRef<std::optional<Value>> values, IntArrayRef choices)
      : values_(values), choices_(choices) {}

  template <class T>
  T next() {
    if constexpr (std::is_same_v<T, Value>) {
      return next<std::optional<Value>>().value();
    } else if constexpr (std::is_same_v<T, Complex>) {
      return Complex::of_pairs(next<Value>());
    } else if constexpr (std::is_same_v<T, std::optional<Complex>>) {
      const auto pairs = next<std::optional<Value>>();
      return pairs ? std::optional(Complex::of_pairs(*pairs)) : std::nullopt;
    } else if constexpr (std::is_same_v<T, std::optional<Value>>) {
      return next_value_ < values_.size() ? values_[next_value_++] : std::nullopt;
    } else {
      return static_cast<T>(next_choice_ < choices_.size() ? choices_[next_choice_++] : 0);
    }
  }

 private:
  c10::ArrayRef<std::optional<Value>> values_;
  IntArrayRef choices_;
  size_t next_value_ = 0;
  size_t next_choice_ = 0;
};

struct Row {
  // Runs at each call. It may decline the call or change it.
  using Prepare = void (*)(Call&);

  template <class Formula>
  Row(const char* name, int rules, Formula formula, Prepare prepare = nullptr)
      : name(name), rules(rules), formula(unpacking(+formula)), prepare(prepare) {}

  bool has(Rule rule) const { return (rules & rule) != 0; }

  const char* name;
  int rules;
  std::function<Value(FormulaArguments)> formula;
  Prepare prepare;

 private:
  static Value as_value(Value x) { return x; }
  static Value as_value(Complex z) { return z.pairs(); }

  template <class Result, class... Parameters>
  static std::function<Value(FormulaArguments)> unpacking(Result (*formula)(Parameters...)) {
    return [formula](FormulaArguments from) {
      // Braces, so that the arguments are taken from left to right.
      return as_value(std::apply(formula, std::tuple<Parameters...>{from.next<Parameters>()...}));
    };
  }
};

struct Rows {
  Rows(std::initializer_list<Row> rows);
};
struct ComplexRows {
  ComplexRows(std::initializer_list<Row> rows);
};

// Formulas that are one primitive.
template <Op kOp>
Value unary(Value x) {
  return map(kOp, x);
}
template <Op kOp>
Value binary(Value a, Value b) {
  return map(kOp, a, b);
}

// For real and complex rows alike.
inline void prepare_masked_fill(Call& call) {
  expect(call.terms[2].number || call.terms[2].tensor->dim() == 0);
  call.contiguous = true;
}

template <void (*PrepareAdd)(Call&)>
void prepare_subtract(Call& call) {
  for (const Term& term : call.terms) expect(term.type != ScalarType::Bool);
  PrepareAdd(call);
}

}  // namespace sinter::aten
