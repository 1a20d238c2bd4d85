// The GLSL dialect: the names that kernel/gpu/lower.h lists, but for those of memory, which compiler.cpp adds.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_subgroup_extended_types_int64 : require
#extension GL_EXT_shared_memory_block : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#if FRAGMENT_M
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#if USES_BF16
#extension GL_EXT_bfloat16 : require
#endif
#endif

// SignedZeroInfNanPreserve: without it, a driver may assume that there are none.
spirv_execution_mode(capabilities = [4466], 4461, 32);
#if USES_F64
spirv_execution_mode(capabilities = [4466], 4461, 64);
#endif

#if KEEPS_SUBNORMALS
spirv_execution_mode(capabilities = [4464], 4459, 32);
#endif

#define i8 int8_t
#define u8 uint8_t
#define i16 int16_t
#define u16 uint16_t
#define i32 int
#define u32 uint
#define i64 int64_t
#define u64 uint64_t
#define f32 float
#define f64 double
#define u32x2 uvec2
#define u32x4 uvec4

layout(local_size_x = THREADS) in;
layout(push_constant) uniform Arguments {
  u64 parameters, buffers, ends;
  u32 items, parameters_each, buffers_each, first, end;
} arguments;
layout(buffer_reference, std430, buffer_reference_align = 4) restrict readonly buffer fixed_i32 { i32 x; };
layout(buffer_reference, std430, buffer_reference_align = 8) restrict readonly buffer fixed_i64 { i64 x; };

#define FIXED_i32(address) fixed_i32(address).x
#define FIXED_i64(address) fixed_i64(address).x
#define make_u32x2 uvec2
#define make_u32x4 uvec4
#define ZERO_u32 0u
#define ZERO_u32x2 uvec2(0u)
#define ZERO_u32x4 uvec4(0u)
#define as_f32 intBitsToFloat
#define as_i32 floatBitsToInt
#define as_f64 int64BitsToDouble
#define as_i64 doubleBitsToInt64
#define EXACT precise
#define UNROLL [[unroll]]
#define ROLLED [[dont_unroll]]
#define THREAD i32(gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID)
#define INSTANCE (gl_WorkGroupID.y * INSTANCES_PER_ROW + gl_WorkGroupID.x)
#define BARRIER barrier()
#define SHUFFLE_XOR(x, distance) subgroupShuffleXor(x, u32(distance))
#define ARGUMENT(name) arguments.name
#define OPAQUE(x) (x)
// `precise` does not apply to conversions, so the bits pass through an XOR with a zero that the driver cannot see.
#define ROUNDED_f32(x) as_f32(as_i32(x) ^ i32(arguments.items >> 31))
#define ROUNDED_f64(x) as_f64(as_i64(x) ^ i64(arguments.items >> 31))
#define fabs abs

i32 mulhigh(i32 a, i32 b) {
  u32 high, low;
  umulExtended(u32(a), u32(b), high, low);
  return i32(high);
}

// Vulkan lets quotients and roots be a few units off, so that 6 / 3 need not be 2. One correction mends that.
// Lavapipe takes a constant 0 over anything for 0.
// Its mod is not exact either, so fmod takes away the divisor times ever smaller powers of two. Some drivers' roundEven
// is not, so rint adds a number that leaves no bits for a fraction.
#define FUNCTIONS(real, whole)                                         \
  real rint(real x) {                                                  \
    precise real r = (abs(x) + whole) - whole;                         \
    return abs(x) < whole && x != real(0) ? (x < real(0) ? -r : r) : x; \
  }                                                                    \
  real divide(real a, real b) {                                        \
    if (a == real(0) && !(abs(b) > real(0))) return real(as_f32(0x7fc00000)); \
    precise real q = a / b;                                            \
    precise real rest = fma(-q, b, a) / b;                             \
    return abs(rest) < abs(q) ? q + rest : q;                          \
  }                                                                    \
  real root(real x) {                                                  \
    precise real r = sqrt(x);                                          \
    precise real rest = fma(-r, r, x) / (r + r);                       \
    return abs(rest) < r ? r + rest : x < real(0) ? real(as_f32(0x7fc00000)) : r; \
  }                                                                    \
  real fmod(real a, real b) {                                          \
    if (isnan(a) || isnan(b) || isinf(a) || b == real(0)) return real(as_f32(0x7fc00000)); \
    precise real rest = abs(a);                                        \
    precise real part = abs(b);                                        \
    while (part + part <= rest) part += part;                          \
    for (; part >= abs(b) && !isinf(part); part *= real(0.5)) {        \
      if (rest >= part) rest -= part;                                  \
    }                                                                  \
    return a == real(0) ? a : a < real(0) ? -rest : rest;              \
  }
FUNCTIONS(f32, 8388608.0)
#if USES_F64
FUNCTIONS(f64, 4503599627370496.0lf)
#endif

#if FRAGMENT_M
#if USES_BF16
#define narrow bfloat16_t
u32 to_bfloat16(f32 x) {
  const u32 bits = floatBitsToUint(x);
  return isnan(x) ? 0x7fc0u : (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16;
}
#define narrow_pair(low, high) (to_bfloat16(low) | to_bfloat16(high) << 16)
#else
#define narrow float16_t
#define narrow_pair(low, high) packHalf2x16(vec2(low, high))
#endif

#define left_fragment coopmat<narrow, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define right_fragment coopmat<narrow, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>
#define sum_fragment coopmat<f32, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define IN_SHARED(byte, pitch, is_row_major) \
  shared_u32x4, u32(byte) / 16u, pitch / 16, is_row_major ? gl_CooperativeMatrixLayoutRowMajor : gl_CooperativeMatrixLayoutColumnMajor
#define LOAD_LEFT(f, byte, pitch, k_is_minor) coopMatLoad(f, IN_SHARED(byte, pitch, k_is_minor))
#define LOAD_RIGHT(f, byte, pitch, k_is_minor) coopMatLoad(f, IN_SHARED(byte, pitch, !k_is_minor))
#define MULTIPLY(sum, left, right) sum = coopMatMulAdd(left, right, sum)
#define CLEAR_SUM(f) f = sum_fragment(0.0)
#define LOAD_SUM(f, byte, pitch) coopMatLoad(f, IN_SHARED(byte, pitch, true))
#define STORE_SUM(f, byte, pitch) coopMatStore(f, IN_SHARED(byte, pitch, true))
#endif
