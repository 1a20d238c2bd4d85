// The Metal dialect: the names that kernel/gpu/lower.h lists, in MSL 3.1. Many kernels follow it, so whatever depends
// on one's constants is a macro.
#include <metal_stdlib>
// Safe math alone would still fuse a multiply with an add.
#pragma METAL fp contract(off)

typedef char i8;
typedef uchar u8;
typedef short i16;
typedef ushort u16;
typedef int i32;
typedef uint u32;
typedef long i64;
typedef ulong u64;
typedef float f32;
typedef uint2 u32x2;
typedef uint4 u32x4;

// Its addresses count from the start of `tables`.
struct Arguments {
  u64 parameters, buffers, ends;
  u32 items, parameters_each, buffers_each, first, end;
};

#define INLINE static inline __attribute__((always_inline))
#define make_u32x2(x, y) u32x2(x, y)
#define make_u32x4(x, y, z, w) u32x4(x, y, z, w)
#define ZERO_u32 0u
#define ZERO_u32x2 u32x2(0u)
#define ZERO_u32x4 u32x4(0u)
#define as_f32(x) as_type<f32>(i32(x))
#define as_i32(x) as_type<i32>(f32(x))
#define EXACT const
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")
#define THREAD i32(subgroup_number * 32u + lane)
#define INSTANCE group_number
#define BARRIER metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup)
#define ARGUMENT(name) arguments.name
#define ROUNDED_f32(x) (x)
#define mulhigh(a, b) i32(metal::mulhi(u32(a), u32(b)))
#define min(a, b) metal::min(a, b)
#define max(a, b) metal::max(a, b)
#define divide(a, b) metal::precise::divide(a, b)
#define root(x) metal::precise::sqrt(x)
#define fabs(x) metal::fabs(x)
#define fma(a, b, c) metal::fma(a, b, c)
#define fmod(a, b) metal::precise::fmod(a, b)
#define floor(x) metal::floor(x)
#define ceil(x) metal::ceil(x)
#define trunc(x) metal::trunc(x)
#define rint(x) metal::rint(x)

template <typename T>
INLINE T OPAQUE(T x) {
  volatile T hidden = x;
  return hidden;
}

// Apple's shuffles take neither truth values nor 64 bits.
INLINE f32 SHUFFLE_XOR(f32 x, i32 distance) { return metal::simd_shuffle_xor(x, u16(distance)); }
INLINE i32 SHUFFLE_XOR(i32 x, i32 distance) { return metal::simd_shuffle_xor(x, u16(distance)); }
INLINE bool SHUFFLE_XOR(bool x, i32 distance) { return SHUFFLE_XOR(i32(x), distance) != 0; }
INLINE i64 SHUFFLE_XOR(i64 x, i32 distance) {
  return i64(u64(u32(SHUFFLE_XOR(i32(x >> 32), distance))) << 32 | u64(u32(SHUFFLE_XOR(i32(x), distance))));
}

// ---- Memory

// On macOS 26, a loop may reload a stale value of its own store, and a sum of loads may be wrong after any store, unless
// the memory is volatile.
#define PASTE(a, b) a##b
#define DEVICE_IF(is_volatile) PASTE(DEVICE_, is_volatile)
#define DEVICE_0 device
#define DEVICE_1 volatile device
#define DEVICE DEVICE_IF(LOADS_AFTER_STORE)
// Only a buffer's base is cast from an integer. Apple's compiler drops stores through an integer sum (FB26036749).
#define AT(type, base, index) (reinterpret_cast<DEVICE type*>(base)[index])
#define VECTOR_AT(vector, type, base, index) (*reinterpret_cast<DEVICE vector*>(&AT(type, base, index)))
#define AT_i8(base, index) AT(i8, base, index)
#define AT_u8(base, index) AT(u8, base, index)
#define AT_i16(base, index) AT(i16, base, index)
#define AT_u16(base, index) AT(u16, base, index)
#define AT_i32(base, index) AT(i32, base, index)
#define AT_u32(base, index) AT(u32, base, index)
#define AT_i64(base, index) AT(i64, base, index)
#define AT_f32(base, index) AT(f32, base, index)
#define AT_u8x4(base, index) VECTOR_AT(u32, u8, base, index)
#define AT_u16x4(base, index) VECTOR_AT(u32x2, u16, base, index)
#define AT_u16x8(base, index) VECTOR_AT(u32x4, u16, base, index)
#define AT_u32x4(base, index) VECTOR_AT(u32x4, u32, base, index)
#define FIXED_i64(address) tables[u32(address) / 8u]
#define FIXED_i32(address) i32(FIXED_i64(address))

#define SHARED_BYTE(byte) (reinterpret_cast<threadgroup u8*>(shared_memory) + (byte))
#define SHARED(type, byte) (*reinterpret_cast<threadgroup type*>(SHARED_BYTE(byte)))
#define SHARED_u16(byte) SHARED(u16, byte)
#define SHARED_i32(byte) SHARED(i32, byte)
#define SHARED_i64(byte) SHARED(i64, byte)
#define SHARED_f32(byte) SHARED(f32, byte)
#define SHARED_u32x2(byte) SHARED(u32x2, byte)
#define SHARED_u32x4(byte) SHARED(u32x4, byte)

// ---- Fragments. They always hold float32: before M3, Apple's bfloat is half as fast.

typedef metal::simdgroup_float8x8 left_fragment;
typedef metal::simdgroup_float8x8 right_fragment;
typedef metal::simdgroup_float8x8 sum_fragment;

INLINE u32 narrowed(f32 x, bool is_half) {
  if (is_half) return u32(as_type<u16>(half(x)));
  const u32 bits = as_type<u32>(x);
  return (bits << 1) > 0xff000000u ? 0x7fc0u : (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
}
INLINE f32 widened(u32 bits, bool is_half) { return is_half ? f32(as_type<half>(u16(bits))) : as_type<f32>(bits << 16); }
#define narrow_pair(low, high) (narrowed(low, USES_F16) | narrowed(high, USES_F16) << 16)

// A lane holds two neighbours in one row. Apple does not promise which, so the self-check tries this.
INLINE void load_narrow(thread sum_fragment& f, const threadgroup u8* start, i32 pitch, bool is_transposed,
                        bool is_half, i32 lane) {
  const i32 row = (lane >> 1 & 3) + (lane >> 2 & 4), column = (lane << 1 & 2) + (lane >> 1 & 4);
  const threadgroup u8* place = start + (is_transposed ? column * pitch + row * 2 : row * pitch + column * 2);
  u32 first, second;
  if (is_transposed) {
    first = *reinterpret_cast<const threadgroup u16*>(place);
    second = *reinterpret_cast<const threadgroup u16*>(place + pitch);
  } else {
    first = *reinterpret_cast<const threadgroup u32*>(place);
    second = first >> 16;
  }
  f.thread_elements()[0] = widened(first, is_half);
  f.thread_elements()[1] = widened(second, is_half);
}

#define FLOATS_AT(byte) reinterpret_cast<threadgroup f32*>(SHARED_BYTE(byte))
#define LOAD_FLOATS(f, byte, pitch, is_transposed) \
  metal::simdgroup_load(f, FLOATS_AT(byte), u64((pitch) / 4), ulong2(0), is_transposed)
#define LOAD_OPERAND(f, byte, pitch, is_transposed)                                                        \
  (USES_BF16 || USES_F16 ? load_narrow(f, SHARED_BYTE(byte), pitch, is_transposed, USES_F16, i32(lane)) \
                         : LOAD_FLOATS(f, byte, pitch, is_transposed))
#define LOAD_LEFT(f, byte, pitch, k_is_minor) LOAD_OPERAND(f, byte, pitch, !k_is_minor)
#define LOAD_RIGHT(f, byte, pitch, k_is_minor) LOAD_OPERAND(f, byte, pitch, k_is_minor)
#define MULTIPLY(sum, left, right) metal::simdgroup_multiply_accumulate(sum, left, right, sum)
#define CLEAR_SUM(f) f = metal::make_filled_simdgroup_matrix<f32, 8, 8>(0.0f)
#define LOAD_SUM(f, byte, pitch) LOAD_FLOATS(f, byte, pitch, false)
#define STORE_SUM(f, byte, pitch) metal::simdgroup_store(f, FLOATS_AT(byte), u64((pitch) / 4), ulong2(0), false)
