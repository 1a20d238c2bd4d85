// Puts an op on the tape, with its expansion written as a lambda over values:
//
//   record("softmax", Kind::Sum, {result}, [](Value x, int64_t dim) { ... return y; }, input, dim);
//
// The lambda captures nothing, runs only when a plan is built, and gets each argument in this form:
//
//   Tensor                        Value
//   std::optional<Tensor>         std::optional<Value>, empty for an undefined tensor too
//   std::vector<Tensor>           std::vector<Value>
//   c10::Scalar, double           Number: an argument of the plan, free to change from step to step
//   integer, bool or enum         itself: part of the plan's key
//   IntArrayRef, Dims             Dims: part of the plan's key
//
// It returns a Value, or a std::vector<Value> with one for each output. Each is cast and broadcast to its output.
// Outputs may be inputs too. Undefined outputs are allowed, and their values are dropped.
#pragma once

#include <ATen/Context.h>

#include <initializer_list>
#include <optional>
#include <tuple>
#include <type_traits>
#include <vector>

#include "plan/value.h"
#include "tape/instruction.h"
#include "torch/tensor.h"

namespace sinter::aten {

using tape::Kind;

// Declines complex numbers.
Scalar scalar_of(const c10::Scalar& scalar);
void add_output(tape::Instruction& instruction, const Tensor& output);
// `precision_setting` selects which of PyTorch's TF32 settings applies to a Kind::Product.
void submit(tape::Instruction&& instruction, at::Float32Op precision_setting = at::Float32Op::MATMUL);

// Raises if an index is outside [low, high) and is not `ignored`: now if the host knows the indices, and otherwise when
// the tape runs, in which case the op recorded next is dropped.
// `kind` is that of the exception which PyTorch's CPU kernel raises.
void check_indices(const char* op, const Tensor& indices, int64_t low, int64_t high,
                   Error::Kind kind = Error::Kind::Index, std::optional<int64_t> ignored = {});

// States that the op just recorded leaves all elements of the integer tensor `result` in [min, max], so that they need
// no check on the device when they are used as indices.
void declare_range(const Tensor& result, int64_t min, int64_t max);

namespace detail {

template <class T>
void put(tape::Instruction& instruction, const T& argument) {
  if constexpr (std::is_same_v<T, Tensor>) {
    instruction.inputs.push_back(view_of(argument));
  } else if constexpr (std::is_same_v<T, std::optional<Tensor>>) {
    put(instruction, present(argument));
    if (argument.has_value() && argument->defined()) put(instruction, *argument);
  } else if constexpr (std::is_same_v<T, c10::Scalar> || std::is_floating_point_v<T>) {
    instruction.scalars.push_back(scalar_of(argument));
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    instruction.attributes.push_back(static_cast<int64_t>(argument));
  } else {
    put(instruction, argument.size());
    for (const auto& element : argument) put(instruction, element);
  }
}

template <class T>
auto take(tape::Expansion& from) {
  if constexpr (std::is_same_v<T, Tensor>) {
    return from.next_input();
  } else if constexpr (std::is_same_v<T, std::optional<Tensor>>) {
    return take<bool>(from) ? std::optional(from.next_input()) : std::nullopt;
  } else if constexpr (std::is_same_v<T, c10::Scalar> || std::is_floating_point_v<T>) {
    return from.next_scalar();
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    return static_cast<T>(from.next_attribute());
  } else {
    using Element = typename T::value_type;
    std::conditional_t<std::is_same_v<Element, Tensor>, std::vector<Value>, Dims> list;
    for (auto count = take<size_t>(from); count > 0; --count) list.push_back(take<Element>(from));
    return list;
  }
}

template <class Lambda, class... Arguments>
std::vector<Value> expand(tape::Expansion& from) {
  // Braces, so that the arguments are taken from left to right.
  const std::tuple<decltype(take<Arguments>(from))...> arguments{take<Arguments>(from)...};
  return {std::apply(Lambda{}, arguments)};
}

template <class Lambda, class... Arguments>
tape::Instruction make_instruction(const char* name, Kind kind, c10::ArrayRef<Tensor> outputs,
                                   const Arguments&... arguments) {
  tape::Instruction instruction;
  instruction.name = name;
  instruction.kind = kind;
  instruction.expand = expand<Lambda, Arguments...>;
  for (const Tensor& output : outputs) add_output(instruction, output);
  (put(instruction, arguments), ...);
  return instruction;
}

}  // namespace detail

template <class Lambda, class... Arguments>
void record(const char* name, Kind kind, c10::ArrayRef<Tensor> outputs, Lambda /*expansion*/,
            const Arguments&... arguments) {
  submit(detail::make_instruction<Lambda>(name, kind, outputs, arguments...));
}

// Records a Kind::Product that follows PyTorch's TF32 setting for convolutions.
template <class Lambda, class... Arguments>
void record_convolution(const char* name, c10::ArrayRef<Tensor> outputs, Lambda /*expansion*/,
                        const Arguments&... arguments) {
  submit(detail::make_instruction<Lambda>(name, Kind::Product, outputs, arguments...), at::Float32Op::CONV);
}

}  // namespace sinter::aten
