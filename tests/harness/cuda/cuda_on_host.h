// What lets a CUDA kernel's text compile as C++. Warp-wide instructions follow the layouts in NVIDIA's PTX manual.
// It comes after group.h, and before the kernel's source.
#pragma once

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(threads, instances)

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct Index {
  unsigned x;
};

static inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
static inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

static Group* group;
extern uint4 shared_memory[];
#define threadIdx (Index{group->thread})
#define blockIdx (Index{group->instance})
#define __syncthreads() group->barrier()
#define __int_as_float(x) __builtin_bit_cast(float, int(x))
#define __float_as_int(x) __builtin_bit_cast(int, float(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, double(x))
#define __umulhi(a, b) unsigned((unsigned long long)unsigned(a) * unsigned(b) >> 32)
#define __cvta_global_to_generic(address) ((void*)(address))
#define FIXED_i32(address) (*(const int*)(address))
#define FIXED_i64(address) (*(const long long*)(address))

template <class T>
T min(T a, T b) {
  return a < b ? a : b;
}
template <class T>
T max(T a, T b) {
  return a > b ? a : b;
}

// clang-format off
#define UNARY(name) \
  static inline float cuda_##name(float x) { return __builtin_##name##f(x); } \
  static inline double cuda_##name(double x) { return __builtin_##name(x); } \
  template <class T> T name(T x) { return cuda_##name(x); }
#define BINARY(name) \
  static inline float cuda_##name(float x, float y) { return __builtin_##name##f(x, y); } \
  static inline double cuda_##name(double x, double y) { return __builtin_##name(x, y); } \
  template <class T> T name(T x, T y) { return cuda_##name(x, y); }
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log)
UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh)
UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf) UNARY(erfc) UNARY(lgamma)
BINARY(fmod) BINARY(atan2) BINARY(hypot) BINARY(pow)
    // clang-format on
    template <class T>
    T fma(T a, T b, T c) {
  return sizeof(T) == sizeof(float) ? __builtin_fmaf(a, b, c) : __builtin_fma(a, b, c);
}

// Calls `read` with a function that gives any lane's `own`.
template <class T, class Read>
void with_lanes(const T& own, Read read) {
  const void* const* all = group->exchange(&own);
  read([&](unsigned lane) -> const T& { return *static_cast<const T*>(all[lane]); });
  group->exchange(nullptr);
}

template <class T>
T __shfl_xor_sync(unsigned /*mask*/, T x, int distance) {
  T other{};
  with_lanes(x, [&](auto of) { other = of((group->thread % 32) ^ (group->spoils_shuffles ? 0 : distance)); });
  return other;
}

// Lane 8 i + r names row r of matrix i. Lane 4 r + c gets that row's elements 2 c and 2 c + 1, or else that column's.
static inline void ldmatrix(unsigned* x, int byte, bool transposed) {
  if (byte % 16 != 0) __builtin_trap();
  const unsigned r = group->thread % 32 / 4;
  const unsigned c = group->thread % 4;
  with_lanes(byte, [&](auto of) {
    for (unsigned i = 0; i < 4; ++i) {
      const auto at = [&](unsigned row, unsigned column) -> unsigned {
        return reinterpret_cast<unsigned short*>(shared_memory)[of(8 * i + row) / 2 + column];
      };
      x[i] = transposed ? at(2 * c, r) | at(2 * c + 1, r) << 16 : at(r, 2 * c) | at(r, 2 * c + 1) << 16;
    }
  });
}

enum Format { kTf32, kBf16, kF16 };
#define FORMAT (USES_TF32 ? kTf32 : USES_BF16 ? kBf16 : kF16)

static inline unsigned to_tf32(unsigned x) { return (x & 0x7f800000) == 0x7f800000 ? x : (x + 0x1000) & ~0x1fffU; }

static inline unsigned narrowed(float x, Format format) {
  if (format == kF16) return __builtin_bit_cast(unsigned short, _Float16(x));
  const auto bits = __builtin_bit_cast(unsigned, x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#define narrow_pair(low, high) (narrowed(low, FORMAT) | narrowed(high, FORMAT) << 16)

// (16 x k) by (k x 8), where k takes 32 bytes. Lanes 4 g to 4 g + 3 hold rows g and g + 8 of a, and column g of b.
static inline void multiply_in_warp(float* c, const unsigned* a, const unsigned* b, Format format) {
  struct Operands {
    const unsigned *a, *b;
  };
  const auto number = [&](unsigned word, unsigned part) {
    if (format == kTf32) return __int_as_float(word & ~0x1fffU);
    const auto bits = static_cast<unsigned short>(word >> 16 * part);
    return format == kBf16 ? __int_as_float(unsigned{bits} << 16) : float(__builtin_bit_cast(_Float16, bits));
  };
  const unsigned lane = group->thread % 32;
  with_lanes(Operands{a, b}, [&](auto of) {
    for (unsigned i = 0; i < 4; ++i) {
      for (unsigned word = group->spoils_matrices ? 1 : 0; word < 8; ++word) {
        const unsigned left = of(lane / 4 * 4 + word % 4).a[i / 2 + word / 4 * 2];
        const unsigned right = of((lane % 4 * 2 + i % 2) * 4 + word % 4).b[word / 4];
        for (unsigned part = 0; part < (format == kTf32 ? 1 : 2); ++part)
          c[i] += number(left, part) * number(right, part);
      }
    }
  });
}
#define mma(c, a, b) multiply_in_warp(c, a, b, FORMAT)
