// Operators and named functions for any handle to an expression, so that formulas read as formulas in both IRs.
#pragma once

#include <concepts>
#include <type_traits>

#include "kernel/op.h"

namespace sinter {

// A handle `x` offers `map(op, x, ...)` and `x.literal(number)`, a constant of its own dtype.
template <class T>
concept Expression = T::kIsExpression;

template <class A, class B>
concept Operands =
    (Expression<A> && (std::same_as<A, B> || std::is_arithmetic_v<B>)) || (std::is_arithmetic_v<A> && Expression<B>);

// `operand` as an expression. A C++ number takes the dtype of `other`.
template <class A, class B>
auto beside(const A& operand, const B& other) {
  if constexpr (Expression<A>) {
    return operand;
  } else {
    return other.literal(operand);
  }
}

#define SINTER_BINARY(function, op, first, second)                    \
  template <class A, class B>                                         \
    requires Operands<A, B>                                           \
  auto function(const A& a, const B& b) {                             \
    return map(Op::op, beside(first, second), beside(second, first)); \
  }
SINTER_BINARY(operator+, Add, a, b)
SINTER_BINARY(operator-, Sub, a, b)
SINTER_BINARY(operator*, Mul, a, b)
SINTER_BINARY(operator/, Div, a, b)
SINTER_BINARY(operator%, Rem, a, b)
SINTER_BINARY(operator&, And, a, b)
SINTER_BINARY(operator|, Or, a, b)
SINTER_BINARY(operator^, Xor, a, b)
SINTER_BINARY(operator<<, Shl, a, b)
SINTER_BINARY(operator>>, Shr, a, b)
SINTER_BINARY(operator==, Eq, a, b)
SINTER_BINARY(operator!=, Ne, a, b)
SINTER_BINARY(operator<, Lt, a, b)
SINTER_BINARY(operator<=, Le, a, b)
SINTER_BINARY(operator>, Lt, b, a)
SINTER_BINARY(operator>=, Le, b, a)
SINTER_BINARY(minimum, Min, a, b)
SINTER_BINARY(maximum, Max, a, b)
SINTER_BINARY(shift_right_unsigned, ShrUnsigned, a, b)
#undef SINTER_BINARY

#define SINTER_UNARY(function, op) \
  template <Expression E>          \
  E function(const E& x) {         \
    return map(Op::op, x);         \
  }
SINTER_UNARY(operator-, Neg)
SINTER_UNARY(operator~, Not)
SINTER_UNARY(abs, Abs)
SINTER_UNARY(sqrt, Sqrt)
SINTER_UNARY(floor, Floor)
SINTER_UNARY(exp, Exp)
SINTER_UNARY(log, Log)
SINTER_UNARY(tanh, Tanh)
SINTER_UNARY(erf, Erf)
#undef SINTER_UNARY

template <Expression E, class A, class B>
  requires Operands<A, B>
E where(const E& condition, const A& a, const B& b) {
  return map(Op::Select, condition, beside(a, b), beside(b, a));
}

// a * b + c with one rounding.
template <Expression E, class B, class C>
E fma(const E& a, const B& b, const C& c) {
  return map(Op::Fma, a, beside(b, a), beside(c, a));
}

template <Expression E>
E is_nan(const E& x) {
  return map(Op::Ne, x, x);
}

template <Expression E>
E sigmoid(const E& x) {
  return 1 / (1 + exp(-x));
}

}  // namespace sinter
