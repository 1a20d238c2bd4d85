// The random numbers that an op turns into its distribution.
#pragma once

#include <cmath>
#include <numbers>

#include "torch/ops/formulas.h"
#include "torch/record.h"

namespace sinter::aten {

using Generator = std::optional<at::Generator>;

// The random numbers of one op: a draw from the generator, for a result of this shape and dtype.
struct Draw {
  Dims shape;
  Number stream;
  DType type;
  int64_t turn = 0;

  Value bits64() const { return (cast(word(1), DType::I64) << 32) | (cast(word(0), DType::I64) & int64_t{0xffffffff}); }
  // The type that floats are drawn in.
  DType real() const { return type == DType::F64 ? DType::F64 : DType::F32; }
  Value operator()(Number number) const { return number.as(real()); }

  // Further numbers for each element, independent of those of any other `turn`.
  Draw in_turn(int64_t turn) const { return {shape, stream, type, turn}; }

  // Uniform on [0, 1), with every digit of the significand random.
  Value unit() const { return type == DType::F64 ? top(bits64(), 53) * 0x1p-53 : top(word(0), 24) * 0x1p-24; }
  // Uniform on (0, 1), so that its logarithm is neither zero nor infinite.
  Value open_unit() const { return type == DType::F64 ? (top(bits64(), 52) + 0.5) * 0x1p-52 : open_unit(0); }
  // Standard normal, by the Box-Muller transform. The radius and the angle take a word each.
  Value normal() const {
    const Value angle = (open_unit(1) - 0.5) * std::numbers::pi;
    // On this half turn, the sine is distributed as on a whole one, and a short series is exact enough for float32.
    constexpr std::array kSine{-1 / 39916800., 1 / 362880., -1 / 5040., 1 / 120., -1 / 6., 1.};
    const Value sine = type == DType::F64 ? map(Op::Sin, angle) : angle * polynomial(angle * angle, kSine);
    return sqrt(log(open_unit(0)) * -2) * sine;
  }

  // One of two independent numbers on (0, 1), with at most 31 random bits each.
  Value open_unit(int which) const {
    const int count = type == DType::F64 ? 31 : 23;
    return (top(word(which), count) + 0.5) * std::ldexp(1.0, -count);
  }

 private:
  Value word(int which) const {
    return turn == 0 ? random_bits(shape, stream, which)
                     : select(random_bits(join({turn + 1}, shape), stream, which), 0, turn);
  }
  Value top(Value bits, int count) const {
    return cast(shift_right_unsigned(bits, 8 * bytes_of(bits.dtype()) - count), real());
  }
};

// Overwrites `self` with `formula(draw, arguments...)`.
template <Kind kKind = Kind::Exact, class Formula, class... Arguments>
Tensor sample(const char* name, const Tensor& self, const Generator& generator, Formula /*formula*/,
              const Arguments&... arguments) {
  const DType type = dtype_of(self.scalar_type());
  if (self.numel() == 0) return self;
  at::assert_no_internal_overlap(self);
  const auto expansion = [](const Dims& shape, Number stream, DType type, auto... rest) {
    return Formula{}(Draw{shape, stream, type}, rest...);
  };
  record(name, kKind, {self}, expansion, self.sizes(), draw_stream(generator), type, arguments...);
  return self;
}

}  // namespace sinter::aten
