// What a target can do, as far as the planner and the builders must know. The defaults are a processor's.
#pragma once

#include <array>
#include <cstdint>

namespace sinter::kernel {

// How far the operands of a float32 matrix product may be rounded. The sums are always float32.
enum class Precision : uint8_t { Full, Tf32, Bf16, F16 };
constexpr bool is_16_bit(Precision precision) { return precision >= Precision::Bf16; }

// The product that a subgroup's matrix unit makes in one step: (m x k) by (k x n). Zeros if there is none.
struct Fragment {
  int m = 0, n = 0, k = 0;

  bool operator==(const Fragment&) const = default;
};

// The dtypes for which the dialect's own functions, from exp to pow, are called. For others they are written in the IR.
struct MathLibrary {
  bool float32 = true, float64 = true;

  bool operator==(const MathLibrary&) const = default;
};
inline constexpr MathLibrary kNoMathLibrary{false, false};

// A kernel takes all its buffers from one table, and uses no atomics, so no limit on either is listed here.
struct Capabilities {
  // A GPU's multiprocessors, each of which runs several instances of a kernel at once.
  int cores = 0;
  int subgroup = 1;        // threads that run in step
  int shared_bytes = 0;    // for one instance
  int largest_tile = 128;  // of a product: its rows, and its columns
  int staged_bytes = 128;  // of each row of a product's operands, in shared memory at once
  bool float64 = true;
  bool reads_tables = false;    // a product's left operand may lie anywhere that two tables of offsets can say
  bool unified_memory = false;  // of a GPU: the processor works in its memory as in its own
  bool speculates = false;      // it may load from an address that all threads share, though none takes that branch
  MathLibrary math_library;
  std::array<Fragment, 4> fragments;  // by precision
  // From this many multiply-adds on, a vendor's library is faster than a fused product.
  int64_t least_library_product = INT64_MAX;
  // The most bytes in a query, a key or a value that the attention kernels take.
  int64_t longest_head = INT64_MAX;
  // The multiply-adds of about 10 ms. A GPU that also draws the screen gets no more work than that at a time.
  int64_t most_effort = INT64_MAX;

  bool operator==(const Capabilities&) const = default;
  bool is_gpu() const { return cores > 0; }
  Fragment& fragment(Precision precision) { return fragments[static_cast<int>(precision)]; }
  const Fragment& fragment(Precision precision) const { return fragments[static_cast<int>(precision)]; }
};

}  // namespace sinter::kernel
