// The elementwise primitives, one row each. The graph and the tile IR share them.
#pragma once

#include <array>
#include <cstdint>

namespace sinter {

// Operands have one dtype, which is also the result's, except that comparisons give Bool, Select's first operand is
// Bool, and Cast and Bitcast name their result. Results are rounded (or wrapped) to their dtype.
//
//   Not, And, Or, Xor  logical on Bool, bitwise on integers. On Bool, Add and Max are Or; Mul and Min are And.
//   Div, Rem           as in C. On integers they truncate, and give 0 where C is undefined.
//   Min, Max           propagate NaN.
//   Round              to the nearest even.
//   Shl, Shr           the count must be less than the width. Shr keeps the sign; ShrUnsigned does not.
//   MulHigh            the upper half of the unsigned product of two I32.
//   Philox0, Philox1   the two words of Philox2x32-10 for (counter low, counter high, key), all I32.
//
// Cost is in vector instructions, roughly. Ops from Sqrt to Pow take floats only.
#define SINTER_OPS_TABLE(X)    \
  X(Copy, "copy", 1, 0)        \
  X(Cast, "cast", 1, 1)        \
  X(Bitcast, "bitcast", 1, 0)  \
  X(Neg, "neg", 1, 1)          \
  X(Abs, "abs", 1, 1)          \
  X(Not, "not", 1, 1)          \
  X(Add, "add", 2, 1)          \
  X(Sub, "sub", 2, 1)          \
  X(Mul, "mul", 2, 1)          \
  X(Div, "div", 2, 16)         \
  X(Rem, "rem", 2, 100)        \
  X(Min, "min", 2, 2)          \
  X(Max, "max", 2, 2)          \
  X(And, "and", 2, 1)          \
  X(Or, "or", 2, 1)            \
  X(Xor, "xor", 2, 1)          \
  X(Shl, "shl", 2, 1)          \
  X(Shr, "shr", 2, 1)          \
  X(ShrUnsigned, "shru", 2, 1) \
  X(MulHigh, "mulhigh", 2, 4)  \
  X(Eq, "eq", 2, 1)            \
  X(Ne, "ne", 2, 1)            \
  X(Lt, "lt", 2, 1)            \
  X(Le, "le", 2, 1)            \
  X(Select, "select", 3, 1)    \
  X(Philox0, "philox0", 3, 70) \
  X(Philox1, "philox1", 3, 70) \
  X(Sqrt, "sqrt", 1, 20)       \
  X(Fma, "fma", 3, 1)          \
  X(Floor, "floor", 1, 2)      \
  X(Ceil, "ceil", 1, 2)        \
  X(Trunc, "trunc", 1, 2)      \
  X(Round, "rint", 1, 2)       \
  X(Exp, "exp", 1, 20)         \
  X(Log, "log", 1, 30)         \
  X(Tanh, "tanh", 1, 40)       \
  X(Erf, "erf", 1, 40)         \
  X(Erfc, "erfc", 1, 300)      \
  X(Exp2, "exp2", 1, 300)      \
  X(Expm1, "expm1", 1, 300)    \
  X(Log2, "log2", 1, 300)      \
  X(Log10, "log10", 1, 300)    \
  X(Log1p, "log1p", 1, 300)    \
  X(Sin, "sin", 1, 300)        \
  X(Cos, "cos", 1, 300)        \
  X(Tan, "tan", 1, 300)        \
  X(Asin, "asin", 1, 300)      \
  X(Acos, "acos", 1, 300)      \
  X(Atan, "atan", 1, 300)      \
  X(Sinh, "sinh", 1, 300)      \
  X(Cosh, "cosh", 1, 300)      \
  X(Asinh, "asinh", 1, 300)    \
  X(Acosh, "acosh", 1, 300)    \
  X(Atanh, "atanh", 1, 300)    \
  X(Lgamma, "lgamma", 1, 300)  \
  X(Atan2, "atan2", 2, 300)    \
  X(Hypot, "hypot", 2, 300)    \
  X(Pow, "pow", 2, 300)

#define SINTER_OP_NAME(name, spelling, arity, cost) name,
enum class Op : uint8_t { SINTER_OPS_TABLE(SINTER_OP_NAME) };
#undef SINTER_OP_NAME

struct OpInfo {
  const char* name;
  int arity;
  int cost;
};

#define SINTER_OP_INFO(name, spelling, arity, cost) OpInfo{spelling, arity, cost},
inline constexpr std::array kOps{SINTER_OPS_TABLE(SINTER_OP_INFO)};
#undef SINTER_OP_INFO

constexpr const OpInfo& info(Op op) { return kOps[static_cast<int>(op)]; }
constexpr bool is_comparison(Op op) { return op >= Op::Eq && op <= Op::Le; }
constexpr bool needs_float(Op op) { return op >= Op::Sqrt; }

}  // namespace sinter
