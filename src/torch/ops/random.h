// Turns random bits into decisions to keep or drop.
#pragma once

#include <c10/core/Scalar.h>

#include <cmath>

#include "plan/value.h"

namespace sinter::aten {

// The threshold at which `keeps` is false with probability p, which must be in [0, 1]. Both ends are exact.
inline c10::Scalar keep_threshold(double p) { return static_cast<int64_t>(std::llround(p * 0x1p31)) - 1; }

// `bits` come from random_bits or mask_bits. One is given up so that "never" and "always" both have a threshold.
inline Value keeps(Value bits, Number threshold) { return shift_right_unsigned(bits, 1) > threshold.as(DType::I32); }

}  // namespace sinter::aten
