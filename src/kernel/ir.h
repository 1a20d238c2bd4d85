// The tile IR: what a kernel computes, with no threads, barriers or pointers in it.
//
// A kernel's index space has up to six axes. Each axis is a flat range that unfolds into parts, as a pixel index
// unfolds into (image, y, x), and is cut into blocks. A tile is the current block of one or two axes. Nodes are pure
// values: a node is a tile over whichever axes it depends on. Statements say when they are computed and kept.
//
// Every size, stride and block length is a parameter, so one kernel serves all shapes of a class.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/small_vector.h"
#include "kernel/capabilities.h"
#include "kernel/op.h"

namespace sinter::kernel {

using Id = int32_t;
constexpr Id kNone = -1;

// The blocks of kBatch and kSplit are always one element long, so values are never tiles over them.
enum Axis : uint8_t { kBatch, kSplit, kRow, kColumn, kDepth, kWidth };
constexpr int kAxes = 6;
using AxisSet = uint8_t;
constexpr AxisSet set_of(Axis axis) { return static_cast<AxisSet>(1U << axis); }

using AxisSizes = std::array<int64_t, kAxes>;

// The first parameters of every kernel.
constexpr int extent_parameter(Axis axis) { return 2 * axis; }
constexpr int block_parameter(Axis axis) { return 2 * axis + 1; }
constexpr int kAxisParameters = 2 * kAxes;

// The template that a kernel is built from. Operands and outputs are those of its Spec (spec.h).
enum class Builder : uint8_t {
  // Elementwise work over kColumn, with any number of reductions over kDepth, which may feed one another.
  Sweeps,
  // Result = operands[0] (kRow, kDepth) x operands[1] (kDepth, kColumn), for each kBatch.
  Matmul,
  // The last output is combined into its buffer in order along kDepth. Elements of kColumn never meet. With a kSplit
  // axis, each of its elements sees to a share of the buffer.
  Scatter,
  // The output is the running `op` of operands[0] along kDepth, for each kColumn.
  Scan,
  // Queries along kRow, keys along kColumn, their features along kDepth, the values' features along kWidth.
  // The outputs are the result and the log of each row's sum.
  Attention,
  // The outputs are the gradients of the queries, the keys and the values. With a kSplit axis, its even elements each
  // take a chunk of the keys, and its odd ones a chunk of the queries.
  AttentionBackward,
};

enum class Form : uint8_t {
  Constant,    // `bits`: an integer, or a double's bits
  Parameter,   // number `index`
  Coordinate,  // along part `index` of `axis`
  Position,    // along the whole of `axis`
  BlockStart,  // the first position of the current block of `axis`
  Map,         // `op` of the operands
  Load,        // element operands[0] of buffer `index`; zero where operands[1], if present, is false
  Read,        // variable `index`
  Reduce,      // only in a Spec: `op` of operands[0] over kDepth
  Result,      // only in a Spec: the matrix product
};

struct Node {
  Form form = Form::Constant;
  Op op = Op::Copy;
  DType dtype = DType::Index;
  Axis axis = kBatch;
  int32_t index = 0;
  std::array<Id, 3> operands{kNone, kNone, kNone};
  int64_t bits = 0;

  auto operator<=>(const Node&) const = default;
};

// For each axis, the parameters that hold the sizes of its parts, outermost first. An unused axis has no parts.
using Parts = std::array<SmallVector<int32_t, 4>, kAxes>;

// A tile that a program keeps while it runs. The last axis is the minor one.
struct Variable {
  DType dtype;
  SmallVector<Axis, 2> axes;
  // Only dots read it. So it may be kept in the program's precision, and must be zero beyond the end of a short block.
  bool is_operand = false;
};

struct Effect {
  enum class Kind : uint8_t {
    Store,       // buffer[offset] = value, where mask is true
    Scatter,     // a Store that makes its sweep go in order along the outer axis: each step sees those before
    Assign,      // variable = value
    Accumulate,  // variable = op(variable, value), over the sweep's axes that the variable lacks
  };
  Kind kind;
  int32_t target;  // a buffer or a variable
  Id value;
  Op op = Op::Copy;
  DType stored = DType::F32;  // the buffer's elements
  Id offset = kNone;
  Id mask = kNone;
  Id copy_of = kNone;  // of an Assign to an operand: a Load of the same value, already in the program's precision
};

struct Statement {
  enum class Kind : uint8_t {
    Sweep,  // the effects, for each element of the tile over `axes`; an element's values are all read first
    Loop,   // `body`, for each block of axes[0] from position `begin` to position `end`
    Dot,    // variable `target` = left x right, plus itself where `accumulate`; `axes` are (m, n, k)
  };
  Kind kind = Kind::Sweep;
  SmallVector<Axis, 3> axes;
  std::vector<Effect> effects;
  Id begin = kNone, end = kNone;
  std::vector<Statement> body;
  int32_t target = 0;
  // Each is a Read, or an unmasked Load whose offset is linear in both its axes. The left one's offset may also be the
  // sum of two Reads, of tables over m and over k.
  Id left = kNone, right = kNone;
  Id accumulate = kNone;
};

// What a GPU must know of a kernel's shape when it compiles it. A spec has only a few variants, whatever its sizes.
struct Variant {
  uint16_t threads = 0;                  // in one instance
  uint8_t vector = 1;                    // the neighbouring elements that a thread takes
  uint8_t bands = 1;                     // of rows, in which a product's tile is finished
  std::array<uint16_t, kAxes> blocks{};  // 0 for one that is left to its parameter
};

// One instance runs for each combination of blocks of the `grid` axes, in any order or all at once. An axis that is
// in neither the grid nor an enclosing loop is taken whole.
//
// Nodes have only the dtypes that registers hold. A Load's dtype is that of its buffer's elements, one of U8, I8, I16,
// I32, I64, F32 and F64, and its value is extended to a register.
struct Program {
  std::string name;   // only for debug output
  bool wide = false;  // Index needs 64 bits
  Precision precision = Precision::Full;
  Axis minor = kColumn;  // as in its spec
  Builder builder = Builder::Sweeps;
  Variant variant;
  Parts parts;
  SmallVector<Axis, 4> grid;
  std::vector<Node> nodes;
  std::vector<Variable> variables;
  std::vector<Statement> body;

  // The axes over which the node is a tile. `known` holds the answers for the nodes before it.
  AxisSet axes_of(const Node& node, const std::vector<AxisSet>& known) const;
};

std::string to_string(const Program& program);
// Throws if the program breaks a rule stated in this file.
void verify(const Program& program);

}  // namespace sinter::kernel
