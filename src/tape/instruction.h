// What the tape holds: one instruction for each op, over strided views of buffers.
#pragma once

#include <cstdint>
#include <thread>
#include <vector>

#include "base/dims.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/hash.h"
#include "kernel/capabilities.h"
#include "plan/scalar.h"
#include "plan/value.h"

namespace sinter::tape {

struct Buffer;

// A strided view. The offset and the strides count elements. A view of no elements needs no buffer.
struct View {
  Buffer* buffer = nullptr;
  int64_t offset = 0;
  DType dtype = DType::F32;
  Dims sizes;
  Dims strides;
};

struct Instruction;

// An instruction's operands as values. The expansion takes them in the order in which they were recorded.
class Expansion {
 public:
  Expansion(const Instruction& instruction, std::vector<Value> inputs, int32_t first_scalar)
      : instruction_(instruction), inputs_(std::move(inputs)), next_scalar_(first_scalar) {}

  Value next_input() { return inputs_[next_input_++]; }
  Number next_scalar() { return {next_scalar_++}; }
  int64_t next_attribute();
  const Instruction& instruction() const { return instruction_; }

 private:
  const Instruction& instruction_;
  std::vector<Value> inputs_;
  size_t next_input_ = 0;
  size_t next_attribute_ = 0;
  int32_t next_scalar_;
};

enum class Kind : uint8_t {
  Exact,    // elementwise or movement: the same bits however it is fused
  Sum,      // holds a reduction, a scan or a combining scatter
  Product,  // holds a matrix product, a convolution or attention
  Check,    // has no outputs, calls fail_if, and guards the instruction after it
};

struct Instruction {
  const char* name = "";  // must outlive the process's plans: a literal, say
  Kind kind = Kind::Exact;
  // Gives one value for each output, which is then cast and broadcast to fit. It runs only when a plan is built, and
  // may depend on nothing but the views' sizes and dtypes and the attributes.
  std::vector<Value> (*expand)(Expansion&) = nullptr;
  // For a check: the error for the value that failed it.
  Error (*describe)(const Instruction&, int64_t culprit) = nullptr;

  SmallVector<View, 3> inputs;
  SmallVector<View, 1> outputs;                           // all inputs are read before any output is written
  SmallVector<int64_t, 4> attributes;                     // part of the plan's key
  SmallVector<Scalar, 2> scalars;                         // arguments of the plan
  kernel::Precision precision = kernel::Precision::Full;  // of its matrix products
  bool deterministic = false;                             // its bits must not depend on the plan
  bool in_backward = false;                               // so what it changes in place is a gradient, not a weight

  // The tape fills these in.
  Hash hash;  // of the expansion, the attributes, and the views' dtypes, sizes and strides
  std::thread::id thread;
  int64_t serial = 0;  // the number of instructions that were recorded before it
};

inline int64_t Expansion::next_attribute() { return instruction_.attributes[next_attribute_++]; }

}  // namespace sinter::tape
