// A handle to a node of a program being written, so that builders and the math library read as formulas.
#pragma once

#include <map>
#include <type_traits>
#include <vector>

#include "kernel/arithmetic.h"
#include "kernel/ir.h"

namespace sinter::kernel {

class Nodes;

struct Tile {
  static constexpr bool kIsExpression = true;
  Nodes* nodes = nullptr;
  Id id = kNone;

  DType dtype() const;
  AxisSet axes() const;
  template <class T>
  Tile literal(T number) const;
};

// Adds nodes to a program, each distinct one once.
class Nodes {
 public:
  Nodes(Program& program, MathLibrary library) : program_(program), library_(library) {}

  bool has_math_library(DType dtype) const { return dtype == DType::F64 ? library_.float64 : library_.float32; }

  Tile add(const Node& node);
  Tile real(double number, DType dtype);
  Tile integer(int64_t number, DType dtype);
  Tile parameter(int32_t index) { return add({.form = Form::Parameter, .index = index}); }

  const Node& operator[](Id id) const { return program_.nodes[id]; }
  AxisSet axes_of(Id id) const { return axes_[id]; }

 private:
  Program& program_;
  MathLibrary library_;
  std::vector<AxisSet> axes_;
  std::map<Node, Id> known_;
};

inline DType Tile::dtype() const {
  const Node& node = (*nodes)[id];
  return computed_in(node.dtype);
}
inline AxisSet Tile::axes() const { return nodes->axes_of(id); }

template <class T>
Tile Tile::literal(T number) const {
  return is_float(dtype()) ? nodes->real(static_cast<double>(number), dtype())
                           : nodes->integer(static_cast<int64_t>(number), dtype());
}

// Exactly this op, which a dialect must be able to spell.
Tile primitive(Op op, Tile a, Tile b = {}, Tile c = {});
// The op, written out in simpler ones where the math library has it.
Tile map(Op op, Tile a, Tile b = {}, Tile c = {});
// Between the types that registers hold.
Tile cast(Tile x, DType dtype);
Tile bitcast(Tile x, DType dtype);
// The value that `op`, one of Add, Mul, Min and Max, leaves others unchanged with.
Tile identity_of(Op op, DType dtype, Nodes& nodes);

}  // namespace sinter::kernel
