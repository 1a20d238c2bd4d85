/* What every kernel of the cpu target starts with: vectors of W lanes, and the operations that C cannot spell.
 * It includes no header, since parsing <immintrin.h> takes longer than compiling a kernel.
 *
 * A `lanes` value has one bit for each lane that takes part. Loads give zero in the other lanes, and touch no memory
 * there. A Bool vector holds -1 or 0. */
typedef unsigned char u8;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef unsigned lanes;

#define INLINE static inline __attribute__((always_inline, unused))
#define VECTOR(type) typedef type v##type __attribute__((vector_size(W * sizeof(type)), aligned(sizeof(type))))
VECTOR(u8);
VECTOR(i8);
VECTOR(i16);
VECTOR(i32);
VECTOR(u32);
VECTOR(i64);
VECTOR(u64);
VECTOR(f32);
VECTOR(f64);

#define EACH2(f, x, i) f(x, i), f(x, i + 1)
#define EACH4(f, x, i) EACH2(f, x, i), EACH2(f, x, i + 2)
#define EACH8(f, x, i) EACH4(f, x, i), EACH4(f, x, i + 4)
#define EACH16(f, x, i) EACH8(f, x, i), EACH8(f, x, i + 8)
#define PASTE(a, b) a##b
#define EACH_OF(width, f, x) PASTE(EACH, width)(f, x, 0)
/* f(x, 0), f(x, 1), ... for every lane */
#define EACH(f, x) EACH_OF(W, f, x)
#define SAME(x, i) (x)
#define NUMBER(x, i) (i)
#define BIT(x, i) (1 << (i))
#define PARTNER(x, i) ((i) ^ ((x) % W))
#define FOR_LANES for (int i = 0; i < W; ++i)
#define ALL ((1U << W) - 1)
#define CONVERT __builtin_convertvector
#ifdef __clang__
#define SHUFFLE(mask, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(mask, a, b, ...) __builtin_shuffle(a, b, (mask){__VA_ARGS__})
#endif

#if defined(__AVX512F__) && defined(__AVX512VL__) && defined(__AVX512BW__) && defined(__AVX512DQ__)
#define AVX512 1
#endif
#if defined(__AVX2__) && defined(__FMA__)
#define AVX2 1
#endif

/* Element (i, j) is at start[i * row + j * column] or, if there are tables, at start[rows[i] + columns[j]]. */
struct operand {
  const void* start;
  i64 row, column;
  const i32 *rows, *columns;
};
/* Runs of memory that are wanted soon. Distances are in bytes, and a list ends with a null start. */
struct region {
  const void* start;
  i64 runs, stride, length;
};
struct wants {
  const struct region *to_read, *to_write;
  i32 goes_on; /* the next call takes the rows of b that follow these */
};
/* The target's matrix product: c = a x b, plus c if `accumulate`. Meanwhile it fetches `wants`. See dot.c. */
struct context;
typedef void dot_function(i64 m, i64 n, i64 k, const struct operand* a, const struct operand* b, void* c, i64 c_row,
                          i32 accumulate, const struct wants* wants, const struct context* context);
#define GEMM(real) \
  void (*gemm_##real)(int, int, int, int, int, int, real, const real*, int, const real*, int, real, real*, int)
struct context {
  dot_function* dot_f32;
  dot_function* dot_f64;
  GEMM(f32); /* CBLAS's, or null */
  GEMM(f64);
  void* workspace;
  char* variables;
  const void* zeros; /* as many as the longest run of a sweeps kernel */
};

INLINE i64 min(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 max(i64 a, i64 b) { return a > b ? a : b; }
/* The elements from one row of a variable to the next: whole vectors, with room for one that starts at the last
 * element, and never a multiple of 1 KiB, which would crowd a column into few cache sets. It must agree with pitch() in
 * cpu.cpp. */
INLINE i64 pitch(i64 length) { return ((length + 30) & -16) + ((length + 30 & 240) == 0 ? 16 : 0); }
INLINE lanes first(i64 count) { return count >= W ? ALL : (1U << count) - 1; }
INLINE vi32 bools_of(lanes m) { return ((vi32){EACH(BIT, 0)} & (i32)m) != 0; }

INLINE lanes lanes_of(vi32 b) {
  lanes m = 0;
#if AVX512
  unsigned short k;
  __asm__("vpmovd2m %1, %0" : "=k"(k) : "v"(b));
  m = k;
#elif AVX2
  __asm__("vmovmskps %1, %0" : "=r"(m) : "x"(b));
#else
  FOR_LANES m |= b[i] & 1 << i;
#endif
  return m;
}

/* x where the mask is set, and y elsewhere. */
#if AVX2 && !AVX512
#define BLEND(type, m, x, y)                                                      \
  ({                                                                              \
    v##type chosen;                                                               \
    __asm__("vblendvps %3, %2, %1, %0" : "=x"(chosen) : "x"(y), "xm"(x), "x"(m)); \
    chosen;                                                                       \
  })
#else
#define BLEND(type, m, x, y) (v##type)((m & (__typeof__(m))x) | (~m & (__typeof__(m))y))
#endif
#define REGISTER_TYPE(type, mask)                                                                                    \
  INLINE v##type splat_##type(type x) { return (v##type){EACH(SAME, x)}; }                                           \
  INLINE v##type select_##type(vi32 b, v##type x, v##type y) {                                                       \
    const v##mask m = CONVERT(b, v##mask);                                                                           \
    return BLEND(type, m, x, y);                                                                                     \
  }                                                                                                                  \
  INLINE v##type min_##type(v##type a, v##type b) { return select_##type(CONVERT((b < a) | (b != b), vi32), b, a); } \
  INLINE v##type max_##type(v##type a, v##type b) { return select_##type(CONVERT((b > a) | (b != b), vi32), b, a); } \
  INLINE v##type add_##type(v##type a, v##type b) { return a + b; }                                                  \
  INLINE v##type mul_##type(v##type a, v##type b) { return a * b; }
REGISTER_TYPE(i32, i32)
REGISTER_TYPE(f32, i32)
#if HAS_64
REGISTER_TYPE(i64, i64)
REGISTER_TYPE(f64, i64)
#endif
INLINE vi32 and_i32(vi32 a, vi32 b) { return a & b; }
INLINE vi32 or_i32(vi32 a, vi32 b) { return a | b; }
INLINE vf32 abs_f32(vf32 x) { return (vf32)((vu32)x & ~0U >> 1); }
INLINE vf64 abs_f64(vf64 x) { return (vf64)((vu64)x & ~0ULL >> 1); }

/* Leaves the reduction of all lanes of x in every lane. */
#define REDUCE_STEP(op, mask, x, distance) \
  if (distance < W) x = op(x, SHUFFLE(mask, x, x, EACH(PARTNER, distance)))
#define REDUCE(op, mask, x)    \
  REDUCE_STEP(op, mask, x, 8); \
  REDUCE_STEP(op, mask, x, 4); \
  REDUCE_STEP(op, mask, x, 2); \
  REDUCE_STEP(op, mask, x, 1)

/* A function of the C library, lane by lane. */
#define LANEWISE(type, call)    \
  ({                            \
    v##type result;             \
    FOR_LANES result[i] = call; \
    result;                     \
  })

#if AVX2
#define UNARY(name, type, library, x86, arm)   \
  INLINE v##type name##_##type(v##type x) {    \
    __asm__(x86 " %1, %0" : "=v"(x) : "v"(x)); \
    return x;                                  \
  }
#define FMA(type, library, x86, arm)                           \
  INLINE v##type fma_##type(v##type a, v##type b, v##type c) { \
    __asm__(x86 " %2, %1, %0" : "+v"(a) : "v"(b), "v"(c));     \
    return a;                                                  \
  }
#elif defined(__aarch64__)
#define UNARY(name, type, library, x86, arm)                                  \
  INLINE v##type name##_##type(v##type x) {                                   \
    __asm__(arm " %0." LANES_##type ", %1." LANES_##type : "=w"(x) : "w"(x)); \
    return x;                                                                 \
  }
#define FMA(type, library, x86, arm)                                                                       \
  INLINE v##type fma_##type(v##type a, v##type b, v##type c) {                                             \
    __asm__(arm " %0." LANES_##type ", %1." LANES_##type ", %2." LANES_##type : "+w"(c) : "w"(a), "w"(b)); \
    return c;                                                                                              \
  }
#if W == 4
#define LANES_f32 "4s"
#else
#define LANES_f32 "2s"
#endif
#define LANES_f64 "2d"
#else
#define UNARY(name, type, library, x86, arm) \
  INLINE v##type name##_##type(v##type x) { return LANEWISE(type, __builtin_##library(x[i])); }
#define FMA(type, library, x86, arm)                              \
  INLINE v##type fma_##type(v##type a, v##type b, v##type c) {    \
    return LANEWISE(type, __builtin_##library(a[i], b[i], c[i])); \
  }
#endif
#if AVX512
#define ROUND(suffix, mode) "vrndscale" suffix " $" mode ","
#else
#define ROUND(suffix, mode) "vround" suffix " $" mode ","
#endif
#define FLOAT_TYPE(type, f, suffix)                           \
  UNARY(sqrt, type, sqrt##f, "vsqrt" suffix, "fsqrt")         \
  UNARY(rint, type, rint##f, ROUND(suffix, "8"), "frintn")    \
  UNARY(floor, type, floor##f, ROUND(suffix, "9"), "frintm")  \
  UNARY(ceil, type, ceil##f, ROUND(suffix, "10"), "frintp")   \
  UNARY(trunc, type, trunc##f, ROUND(suffix, "11"), "frintz") \
  FMA(type, fma##f, "vfmadd213" suffix, "fmla")
FLOAT_TYPE(f32, f, "ps")
#if HAS_64
FLOAT_TYPE(f64, , "pd")
#endif

/* sin(x + quarters * pi / 2). The C library takes only the lanes for which three parts of pi / 2 are too few. */
INLINE vf32 sine(vf32 x, i32 quarters) {
  const vf32 n = rint_f32(x * 0x1.45f306p-1f);
  vf32 r = fma_f32(n, splat_f32(-0x1.921fb6p0f), x);
  r = fma_f32(n, splat_f32(0x1.777a5cp-25f), r);
  r = fma_f32(n, splat_f32(0x1.ee59dap-50f), r);
  const vf32 s = r * r;
#define HORNER(rest, coefficient) fma_f32(rest, s, splat_f32(coefficient))
  const vf32 odd = r * HORNER(HORNER(HORNER(HORNER(splat_f32(1 / 362880.f), -1 / 5040.f), 1 / 120.f), -1 / 6.f), 1);
  const vf32 even =
      HORNER(HORNER(HORNER(HORNER(HORNER(splat_f32(-1 / 3628800.f), 1 / 40320.f), -1 / 720.f), 1 / 24.f), -.5f), 1);
  const vi32 turned = CONVERT(n, vi32) + quarters, is_near = abs_f32(x) < 0x1p17f;
  vf32 y = (vf32)((vi32)select_f32((turned & 1) != 0, even, odd) ^ (turned & 2) << 30);
  if (quarters == 0) y = select_f32(x == 0, x, y);
  if (__builtin_expect(lanes_of(is_near) == ALL, 1)) return y;
  return select_f32(is_near, y, LANEWISE(f32, quarters ? __builtin_cosf(x[i]) : __builtin_sinf(x[i])));
}
INLINE vf32 sin_f32(vf32 x) { return sine(x, 0); }
INLINE vf32 cos_f32(vf32 x) { return sine(x, 1); }

INLINE vi32 mulhigh_i32(vi32 a, vi32 b) {
#if AVX2
  typedef u64 pairs __attribute__((vector_size(W * 4)));
  pairs even, odd;
  __asm__("vpmuludq %2, %1, %0" : "=v"(even) : "v"(a), "v"(b));
  __asm__("vpmuludq %2, %1, %0" : "=v"(odd) : "v"((pairs)a >> 32), "v"((pairs)b >> 32));
  return (vi32)(even >> 32 | (odd & ~0ULL << 32));
#else
  return CONVERT(CONVERT((vu32)a, vu64) * CONVERT((vu32)b, vu64) >> 32, vi32);
#endif
}

/* Memory. `type` is that of the elements, and `held` that of the register's lanes. */
#define SLOW static __attribute__((noinline, unused))
#define BY_LANE(type, held)                                                         \
  SLOW void read_##type(held* out, const type* p, const offset_type* at, lanes m) { \
    FOR_LANES out[i] = m >> i & 1 ? p[at[i]] : 0;                                   \
  }                                                                                 \
  SLOW void write_##type(type* p, const offset_type* at, const held* in, lanes m) { \
    FOR_LANES if (m >> i & 1) p[at[i]] = (type)in[i];                               \
  }
#define SCATTERED(type, held)                                             \
  BY_LANE(type, held)                                                     \
  INLINE v##held gather_##type(const type* p, voffset at, lanes m) {      \
    if (m == ALL) return (v##held){EACH(ELEMENT, p)};                     \
    const voffset where = at;                                             \
    v##held x;                                                            \
    read_##type((held*)&x, p, (const offset_type*)&where, m);             \
    return x;                                                             \
  }                                                                       \
  INLINE void scatter_##type(type* p, voffset at, v##held x, lanes m) {   \
    if (m == ALL) return (void)(EACH(PUT, p));                            \
    const voffset where = at;                                             \
    const v##held values = x;                                             \
    write_##type(p, (const offset_type*)&where, (const held*)&values, m); \
  }
#define ELEMENT(p, i) p[at[i]]
#define PUT(p, i) p[at[i]] = x[i]
#if WIDE_OFFSETS
typedef i64 offset_type;
typedef vi64 voffset;
#else
typedef i32 offset_type;
typedef vi32 voffset;
#endif
#define LANE_NUMBERS ((voffset){EACH(NUMBER, 0)})

#if AVX512
#define CONTIGUOUS(type, held, load, store)                                                            \
  INLINE v##held load_##type(const type* p, lanes m) {                                                 \
    v##held x;                                                                                         \
    __asm__(load " %1, %0%{%2%}%{z%}" : "=v"(x) : "m"(*(const type(*)[W])p), "Yk"((unsigned short)m)); \
    return x;                                                                                          \
  }                                                                                                    \
  INLINE void store_##type(type* p, v##held x, lanes m) {                                              \
    __asm__(store " %1, %0%{%2%}" : "+m"(*(type(*)[W])p) : "v"(x), "Yk"((unsigned short)m));           \
  }
#define WHOLE_LANES(type, mask, move) CONTIGUOUS(type, type, move, move)
#else
#define WHOLE_OR_PART(type, held, load_part, store_part)                            \
  INLINE v##held load_##type(const type* p, lanes m) {                              \
    if (__builtin_expect(m == ALL, 1)) return CONVERT(*(const v##type*)p, v##held); \
    v##held x = {0};                                                                \
    if (m != 0) load_part;                                                          \
    return x;                                                                       \
  }                                                                                 \
  INLINE void store_##type(type* p, v##held x, lanes m) {                           \
    if (__builtin_expect(m == ALL, 1)) {                                            \
      *(v##type*)p = CONVERT(x, v##type);                                           \
    } else {                                                                        \
      store_part;                                                                   \
    }                                                                               \
  }
#define CONTIGUOUS(type, held, load, store) \
  WHOLE_OR_PART(type, held, x = gather_##type(p, LANE_NUMBERS, m), scatter_##type(p, LANE_NUMBERS, x, m))
#if AVX2
/* AMD's masked store takes some 20 cycles, so the first lanes alone go in pieces of 16, 8 and 4 bytes. */
#define STORE_PIECE(size) \
  if (bytes & size) __builtin_memcpy((char*)p + (bytes & -2 * size), (char*)&copy + (bytes & -2 * size), size)
#define STORE_PART(type, mask)                                                                       \
  if (m & (m + 1)) {                                                                                 \
    __asm__("vmaskmovps %2, %1, %0" : "+m"(*(v##type*)p) : "x"(CONVERT(bools_of(m), mask)), "x"(x)); \
  } else {                                                                                           \
    const v##type copy = x;                                                                          \
    const u64 bytes = __builtin_popcount(m) * sizeof(type);                                          \
    STORE_PIECE(16);                                                                                 \
    STORE_PIECE(8);                                                                                  \
    STORE_PIECE(4);                                                                                  \
  }
#define WHOLE_LANES(type, mask, move)                                                                            \
  WHOLE_OR_PART(type, type,                                                                                      \
                __asm__("vmaskmovps %2, %1, %0" : "=x"(x) : "x"(CONVERT(bools_of(m), mask)), "m"(*(v##type*)p)), \
                STORE_PART(type, mask))
#else
#define WHOLE_LANES(type, mask, move) CONTIGUOUS(type, type, move, move)
#endif
#endif

#if AVX512 && !WIDE_OFFSETS
#define SCATTERED_32(type)                                                                               \
  INLINE v##type gather_##type(const type* p, voffset at, lanes m) {                                     \
    v##type x = {0};                                                                                     \
    unsigned short k = m;                                                                                \
    __asm__("vgatherdps (%2,%3,4), %0%{%1%}" : "+&v"(x), "+Yk"(k) : "r"(p), "v"(at) : "memory");         \
    return x;                                                                                            \
  }                                                                                                      \
  INLINE void scatter_##type(type* p, voffset at, v##type x, lanes m) {                                  \
    unsigned short k = m;                                                                                \
    __asm__ volatile("vscatterdps %3, (%1,%2,4)%{%0%}" : "+Yk"(k) : "r"(p), "v"(at), "v"(x) : "memory"); \
  }
#else
#define SCATTERED_32(type) SCATTERED(type, type)
#endif

SCATTERED(u8, i32)
SCATTERED(i8, i32)
SCATTERED(i16, i32)
SCATTERED_32(i32)
SCATTERED_32(f32)
CONTIGUOUS(u8, i32, "vpmovzxbd", "vpmovdb")
CONTIGUOUS(i8, i32, "vpmovsxbd", "vpmovdb")
CONTIGUOUS(i16, i32, "vpmovsxwd", "vpmovdw")
WHOLE_LANES(i32, vi32, "vmovdqu32")
WHOLE_LANES(f32, vi32, "vmovups")
#if HAS_64
SCATTERED(i64, i64)
SCATTERED(f64, f64)
WHOLE_LANES(i64, vi64, "vmovdqu64")
WHOLE_LANES(f64, vi64, "vmovupd")
#endif

/* Runs the body for each vector of a run. Without mask registers, the last vector gets a copy of the body to itself. */
#if AVX512
#define FOR_VECTORS(...)             \
  for (i64 j = 0; j < run; j += W) { \
    const lanes m = first(run - j);  \
    __VA_ARGS__                      \
  }
#else
#define FOR_VECTORS(...)                   \
  i64 j = 0;                               \
  for (; j <= run - W; j += W) {           \
    const lanes m = ALL;                   \
    __VA_ARGS__                            \
  }                                        \
  if (j < run) {                           \
    const lanes m = (1U << (run - j)) - 1; \
    if (m >= ALL) __builtin_unreachable(); \
    __VA_ARGS__                            \
  }
#endif
/* x in the lanes of m, and y in the others. */
#define INSIDE(type, x, y) (m == ALL ? (x) : select_##type(bools_of(m), x, y))

/* A row's total is gathered in three registers that take turns, so that a vector need not wait for the one before. */
#define OPEN_TOTAL(type, total, neutral) v##type total = splat_##type(neutral), total##b = total, total##c = total
#define ADD_TO_TOTAL(type, total, combine, x)                   \
  {                                                             \
    const v##type sum = INSIDE(type, combine(total, x), total); \
    total = total##b, total##b = total##c, total##c = sum;      \
  }
#define CLOSE_TOTAL(total, combine) total = combine(combine(total, total##b), total##c)
