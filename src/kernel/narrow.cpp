#include "kernel/narrow.h"

#include <limits>

namespace sinter::kernel {
namespace {

constexpr int32_t kExponentMask = 0x7f800000;
// Half's exponent is biased by 15 and float's by 127, and float has 13 more bits of fraction.
constexpr int32_t kRebias = (127 - 15) << 23;
constexpr int kExtraBits = 13;
constexpr double kLeastNormalHalf = 0x1p-14;

Tile bits_of(Tile x) { return bitcast(x, DType::I32); }
Tile float_of(Tile bits) { return bitcast(bits, DType::F32); }

Tile round_to_bfloat16(Tile x) {
  const Tile bits = bits_of(x);
  const Tile rounded = (bits + 0x7fff + ((bits >> 16) & 1)) & 0xffff0000;
  return float_of(where(is_nan(x), 0x7fc00000, rounded));
}

Tile round_to_half(Tile x) {
  // Adding a number 2^13 times as large pushes the extra bits out, rounding to even.
  const Tile magnitude = abs(x);
  const Tile exponent = bits_of(minimum(maximum(magnitude, kLeastNormalHalf), 65536)) & kExponentMask;
  const Tile pusher = float_of(exponent) * (1 << kExtraBits);
  const Tile rounded = (magnitude + pusher) - pusher;
  const Tile capped = where(rounded > 65504, std::numeric_limits<double>::infinity(), rounded);
  return float_of(bits_of(capped) | (bits_of(x) & INT32_MIN));
}

Tile half_to_float(Tile half) {
  const Tile magnitude = half & 0x7fff;
  const Tile normal = (magnitude << kExtraBits) + where(magnitude >= 0x7c00, half.literal(2 * kRebias), kRebias);
  const Tile subnormal = bits_of(cast(magnitude, DType::F32) * 0x1p-24);
  return float_of(where(magnitude < 0x400, subnormal, normal) | (half & INT32_MIN));
}

Tile float_to_half(Tile x) {
  const Tile magnitude = abs(x);
  const Tile normal = minimum((bits_of(magnitude) - kRebias) >> kExtraBits, 0x7c00);
  // In the fraction of 0.5 + x, the last bit is worth 2^-24, as it is in a subnormal half.
  const Tile subnormal = bits_of(magnitude + 0.5) & 0x7ff;
  const Tile half = where(is_nan(x), 0x7e00, where(magnitude < kLeastNormalHalf, subnormal, normal));
  return half | ((bits_of(x) >> 16) & 0x8000);
}

}  // namespace

Tile round_to(Tile x, DType dtype) {
  switch (dtype) {
    case DType::U8:
      return x & 0xff;
    case DType::I8:
      return (x << 24) >> 24;
    case DType::I16:
      return (x << 16) >> 16;
    case DType::F16:
      return round_to_half(x);
    case DType::BF16:
      return round_to_bfloat16(x);
    default:
      return x;
  }
}

DType stored_as(DType dtype) {
  if (dtype == DType::Bool) return DType::U8;
  return bytes_of(dtype) == 2 ? DType::I16 : dtype;
}

Tile from_stored(Tile element, DType dtype) {
  if (dtype == DType::Bool) return element != 0;
  if (dtype == DType::BF16) return float_of(element << 16);
  return dtype == DType::F16 ? half_to_float(element) : element;
}

Tile to_stored(Tile x, DType dtype) {
  if (dtype == DType::Bool) return cast(x, DType::I32);
  if (dtype == DType::BF16) return bits_of(x) >> 16;
  return dtype == DType::F16 ? float_to_half(x) : x;
}

}  // namespace sinter::kernel
