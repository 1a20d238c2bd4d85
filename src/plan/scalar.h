// A number passed to a plan.
#pragma once

#include <cstdint>

namespace sinter {

// It holds every form that a kernel may load, so that no kernel needs float64 to read a float32.
struct Scalar {
  double f64 = 0;
  int64_t i64 = 0;
  float f32 = 0;
  int32_t nonzero = 0;

  static Scalar integer(int64_t x) { return {static_cast<double>(x), x, static_cast<float>(x), x != 0}; }
  static Scalar real(double x) {
    const bool fits = x >= -0x1p63 && x < 0x1p63;
    return {x, fits ? static_cast<int64_t>(x) : INT64_MIN, static_cast<float>(x), x != 0};
  }
};

}  // namespace sinter
