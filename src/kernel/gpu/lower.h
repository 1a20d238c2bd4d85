// Lowers a program of the tile IR to threads, subgroups, shared memory and matrix fragments, once for all GPUs.
//
// The result is the body of a kernel in what C++, GLSL and Metal's language have in common. A dialect is a prelude that
// defines these names:
//
//   i8 u8 i16 u16 i32 u32 i64 u64 f32 f64   types, which also convert, as in f32(x)
//   u32x2 u32x4, make_u32x2, make_u32x4     vectors of words, with members x, y, z and w
//   as_f32, as_i32, as_f64, as_i64          the same bits as another type
//   ZERO_u32, ZERO_u32x2, ZERO_u32x4
//   EXACT                                   declares a float that is computed just as it is written
//   UNROLL, ROLLED                          say how to compile the loop that follows
//   AT_type(base, index)                    element `index` of the buffer at address `base`, in device memory
//   AT_u8x4, AT_u16x4, AT_u16x8, AT_u32x4   the same for an aligned vector that starts at that element, as words
//   FIXED_type(address)                     a word of the argument tables, which are read-only
//   SHARED_type(byte)                       the instance's SHARED_BYTES of shared memory
//   THREAD, INSTANCE, BARRIER               THREAD / SUBGROUP is the number of the thread's subgroup
//   SHUFFLE_XOR(x, distance)                x as another thread of the subgroup has it
//   ARGUMENT(name)                          a member of struct Arguments
//   OPAQUE(x)                               x, for a dividend: Apple's compiler gets (x / a) % b wrong if it sees both
//   ROUNDED_f32(x), ROUNDED_f64(x)          x, a cast that rounds: Mesa folds it with a later cast if it sees both
//   mulhigh, divide, root, and C's fabs, fma, fmod, floor, ceil, trunc and rint; with a math library, all the others
//
// With fragments, also these. `byte` and `pitch` are in shared memory, and multiples of 16.
//
//   left_fragment, right_fragment, sum_fragment
//   LOAD_LEFT(f, byte, pitch, k_is_minor), LOAD_RIGHT(f, byte, pitch, k_is_minor), MULTIPLY(sum, left, right)
//   CLEAR_SUM(f), LOAD_SUM(f, byte, pitch), STORE_SUM(f, byte, pitch)
//   narrow_pair(a, b)                       two floats, rounded to 16 bits each, in one word
#pragma once

#include <cstdint>
#include <string>

#include "kernel/capabilities.h"
#include "kernel/ir.h"

namespace sinter::kernel::gpu {

// What a launch passes to its kernel. The tables hold 64-bit words, one row for each item.
struct Arguments {
  uint64_t parameters, buffers;
  uint64_t ends;  // for each item, the number of instances up to its last
  uint32_t items, parameters_each, buffers_each;
  uint32_t first, end;  // of the launch's instances, the range that this dispatch runs
};

struct Lowered {
  std::string definitions;  // the constants that the prelude needs, as macros
  std::string body;
  int threads = 0;
  int shared_bytes = 0;
};

Lowered lower(const Program& program, const Capabilities& capabilities);

}  // namespace sinter::kernel::gpu
