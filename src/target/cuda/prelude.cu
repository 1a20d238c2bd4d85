// The CUDA dialect: the names that kernel/gpu/lower.h lists.
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef uint2 u32x2;
typedef uint4 u32x4;

struct Arguments {
  u64 parameters, buffers, ends;
  u32 items, parameters_each, buffers_each, first, end;
};

#define INLINE static __device__ __forceinline__
#define make_u32x2 make_uint2
#define make_u32x4 make_uint4
#define ZERO_u32 0u
#define ZERO_u32x2 make_uint2(0, 0)
#define ZERO_u32x4 make_uint4(0, 0, 0, 0)
#define as_f32 __int_as_float
#define as_i32 __float_as_int
#define as_f64 __longlong_as_double
#define as_i64 __double_as_longlong
#define EXACT const
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define THREAD i32(threadIdx.x)
#define INSTANCE blockIdx.x
#define BARRIER __syncthreads()
#define SHUFFLE_XOR(x, distance) __shfl_xor_sync(0xffffffffu, x, distance)
#define ARGUMENT(name) arguments.name
#define OPAQUE(x) (x)
#define ROUNDED_f32(x) (x)
#define ROUNDED_f64(x) (x)
#define mulhigh(a, b) i32(__umulhi(a, b))
#define divide(a, b) ((a) / (b))
#define root sqrt

extern __shared__ uint4 shared_memory[];

#define GLOBAL(name, type, element)                                         \
  INLINE type& AT_##name(u64 base, i64 index) {                             \
    return *(type*)__cvta_global_to_generic(base + u64(index * i64(sizeof(element)))); \
  }
#define SHARED(type) \
  INLINE type& SHARED_##type(i32 byte) { return *(type*)((char*)shared_memory + byte); }
#define MEMORY(type) GLOBAL(type, type, type) SHARED(type)
MEMORY(i8)
MEMORY(u8)
MEMORY(i16)
MEMORY(u16)
MEMORY(i32)
MEMORY(u32)
MEMORY(i64)
MEMORY(f32)
MEMORY(f64)
GLOBAL(u8x4, u32, u8)
GLOBAL(u16x4, u32x2, u16)
GLOBAL(u16x8, u32x4, u16)
GLOBAL(u32x4, u32x4, u32)
SHARED(u32x2)
SHARED(u32x4)

// The instructions that CUDA C++ has no name for.
#ifdef __CUDA_ARCH__
// A load that the compiler may move, merge and repeat as it likes.
INLINE i32 FIXED_i32(u64 address) {
  i32 x;
  asm("ld.global.nc.s32 %0, [%1];" : "=r"(x) : "l"(address));
  return x;
}
INLINE i64 FIXED_i64(u64 address) {
  i64 x;
  asm("ld.global.nc.s64 %0, [%1];" : "=l"(x) : "l"(address));
  return x;
}

#if FRAGMENT_M
#if USES_TF32
#define MMA "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
#elif USES_BF16
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
#define PAIR "bf16x2"
#else
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#define PAIR "f16x2"
#endif

INLINE void mma(f32* c, const u32* a, const u32* b) {
  asm(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

#define LDMATRIX(form)                                                                  \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])                         \
               : "r"(u32(__cvta_generic_to_shared(shared_memory)) + byte)               \
               : "memory")
INLINE void ldmatrix(u32* x, i32 byte, bool transposed) {
  if (transposed) {
    LDMATRIX(".trans");
  } else {
    LDMATRIX("");
  }
}

#if USES_TF32
INLINE u32 to_tf32(u32 x) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(x) : "f"(as_f32(x)));
  return x;
}
#else
INLINE u32 narrow_pair(f32 low, f32 high) {
  u32 x;
  asm("cvt.rn." PAIR ".f32 %0, %1, %2;" : "=r"(x) : "f"(high), "f"(low));
  return x;
}
#endif
#endif
#endif

#if FRAGMENT_M
// A fragment is 16 x 16, or 16 x 8 numbers of 32 bits: four quarters, each of 8 rows of 16 bytes.
struct operand_fragment {
  u32 x[4];
};
typedef operand_fragment left_fragment;
typedef operand_fragment right_fragment;
struct sum_fragment {
  f32 x[8];
};
#define LANE (threadIdx.x % 32)

// In the left operand the second quarter is further along m, and in the right one it is further along k.
INLINE void load_operand(operand_fragment& f, i32 byte, i32 pitch, bool k_is_minor, bool is_left) {
#if USES_TF32
  if (!k_is_minor) {
    UNROLL for (i32 i = 0; i < 4; ++i) {
      const i32 k = LANE % 4 + 4 * (is_left ? i / 2 : i % 2), other = LANE / 4 + 8 * (is_left ? i % 2 : i / 2);
      f.x[i] = to_tf32(SHARED_u32(byte + k * pitch + other * 4));
    }
    return;
  }
#endif
  const i32 second = LANE / 8 % 2, third = LANE / 16;
  const bool rows_first = k_is_minor == is_left;
  ldmatrix(f.x, byte + (LANE % 8 + 8 * (rows_first ? second : third)) * pitch + 16 * (rows_first ? third : second),
           !k_is_minor);
#if USES_TF32
  UNROLL for (i32 i = 0; i < 4; ++i) f.x[i] = to_tf32(f.x[i]);
#endif
}
#define LOAD_LEFT(f, byte, pitch, k_is_minor) load_operand(f, byte, pitch, k_is_minor, true)
#define LOAD_RIGHT(f, byte, pitch, k_is_minor) load_operand(f, byte, pitch, k_is_minor, false)

INLINE void MULTIPLY(sum_fragment& sum, const left_fragment& left, const right_fragment& right) {
  mma(sum.x, left.x, right.x);
  mma(sum.x + 4, left.x, right.x + 2);
}

INLINE void CLEAR_SUM(sum_fragment& f) {
  UNROLL for (i32 i = 0; i < 8; ++i) f.x[i] = 0;
}
INLINE u32x2& pair_of_sums(i32 byte, i32 pitch, i32 i) {
  return SHARED_u32x2(byte + (LANE / 4 + 8 * (i % 2)) * pitch + LANE % 4 * 8 + i / 2 * 32);
}
INLINE void LOAD_SUM(sum_fragment& f, i32 byte, i32 pitch) {
  UNROLL for (i32 i = 0; i < 4; ++i) {
    const u32x2 pair = pair_of_sums(byte, pitch, i);
    f.x[2 * i] = as_f32(pair.x);
    f.x[2 * i + 1] = as_f32(pair.y);
  }
}
INLINE void STORE_SUM(const sum_fragment& f, i32 byte, i32 pitch) {
  UNROLL for (i32 i = 0; i < 4; ++i) pair_of_sums(byte, pitch, i) = make_u32x2(as_i32(f.x[2 * i]), as_i32(f.x[2 * i + 1]));
}
#endif
