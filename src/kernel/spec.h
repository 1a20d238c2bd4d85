// What the planner asks for: a builder, and the fused expressions that fill its holes.
//
// A spec holds no size, so it is the key of a kernel. Its nodes may have any dtype and use any op.
#pragma once

#include <algorithm>
#include <vector>

#include "base/hash.h"
#include "kernel/ir.h"

namespace sinter::kernel {

using sinter::name_of;

// The operands of the two attention builders. Those that are absent are kNone.
enum AttentionOperand : uint8_t { kQuery, kKey, kValue, kScale, kBias, kKeep, kGradient, kLogSum, kDelta };

struct Output {
  int32_t buffer = 0;
  DType dtype = DType::F32;
  Id offset = kNone;
  Id value = kNone;
  Id mask = kNone;
  bool overwrites_input = false;  // the kernel also loads the old value of this very element
};

struct Operand {
  Id value = kNone;
  Axis minor = kDepth;  // the axis along which it is cheaper to read
};

struct Spec {
  Builder builder = Builder::Sweeps;
  Op op = Op::Copy;
  Axis minor = kColumn;  // of a tile over kColumn and kDepth
  bool causal = false;
  bool wide = false;  // some offset may not fit in 32 bits
  bool for_gpu = false;
  bool reads_tables = false;  // as in Capabilities
  MathLibrary math_library;
  Precision precision = Precision::Full;
  Variant variant;
  Parts parts;
  // With a kSplit axis, each of its elements takes this parameter's length of kDepth.
  int32_t chunk_parameter = -1;
  std::vector<Node> nodes;
  std::vector<Operand> operands;
  std::vector<Output> outputs;

  Hash hash() const;
  bool uses(DType dtype) const { return std::ranges::count(nodes, dtype, &Node::dtype) > 0; }
};

const char* name_of(Builder builder);
Program build(const Spec& spec);

}  // namespace sinter::kernel
