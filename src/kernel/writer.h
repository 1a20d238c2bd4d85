// What builders write programs with: a spec's expressions brought into the program, variables, and statements.
#pragma once

#include <functional>
#include <vector>

#include "kernel/spec.h"
#include "kernel/tile.h"

namespace sinter::kernel {

class Writer {
 public:
  using Axes = SmallVector<Axis, 2>;
  struct Span {
    Tile begin, end;
  };

  Writer(const Spec& spec, const char* name);
  Program finish() &&;

  const Spec& spec() const { return spec_; }
  Nodes& nodes() { return nodes_; }

  // A node of the spec, in register types and simple ops.
  Tile import(Id id);
  Tile operand(int which) { return import(spec_.operands[which].value); }
  // From now on the spec's node `id` is `value`, as is what is computed from it.
  void substitute(Id id, Tile value);
  void substitute_result(Tile value);

  Tile index(int64_t number) { return nodes_.integer(number, DType::Index); }
  Tile always() { return nodes_.integer(1, DType::Bool); }
  Tile extent(Axis axis) { return nodes_.parameter(extent_parameter(axis)); }
  Tile block(Axis axis) { return nodes_.parameter(block_parameter(axis)); }
  Tile position(Axis axis) { return nodes_.add({.form = Form::Position, .axis = axis}); }
  Tile block_start(Axis axis) { return nodes_.add({.form = Form::BlockStart, .axis = axis}); }
  Span whole(Axis axis) { return {index(0), extent(axis)}; }
  // This instance's share of kDepth.
  Span depth_span();

  // The axes among these that the spec uses become the grid.
  void grid(std::initializer_list<Axis> axes);
  // A new variable, as the node that reads it.
  Tile variable(DType dtype, const Axes& axes);

  Effect assign(Tile variable, Tile value);
  Effect accumulate(Tile variable, Op op, Tile value);
  Effect store(const Output& output, Tile value);
  Effect store(const Output& output) { return store(output, import(output.value)); }
  // What the output's element holds now, or zero where `mask` is false.
  Tile reload(const Output& output, Id mask = kNone);

  void sweep(const Axes& axes, std::vector<Effect> effects);
  void loop(Axis axis, const Span& span, const std::function<void()>& body);
  // `value` computed now into a new variable.
  Tile hold(Tile value, const Axes& axes);
  // The spec's operand, a tile over axes a and b, in a form that `dot` takes.
  Tile matrix(int which, Axis a, Axis b);
  // The same for a left operand, which a processor can also read through a table of offsets for each axis.
  Tile left_matrix(int which, Axis a, Axis b);
  // The same, but always a variable, whose minor axis is b.
  Tile held_matrix(int which, Axis a, Axis b);
  // A variable for `dot` to read, when what it is computed from is in `source`, which is not needed afterwards.
  Tile operand_variable(Tile source);
  // `target`, a variable over (m, n), becomes left x right over `inner`. Where `accumulate` holds, it is added to.
  void dot(Tile target, Tile left, Tile right, Axis inner, Tile accumulate);
  void dot(Tile target, Tile left, Tile right, Axis inner) {
    dot(target, left, right, inner, nodes_.integer(0, DType::Bool));
  }

 private:
  Tile translate(const Node& node);
  Tile load(int32_t buffer, DType dtype, Id offset, Id mask);
  bool is_linear(Id id) const;
  bool split_terms(Id id, Axis a, Axis b, Tile& along_a, Tile& along_b);
  Id stored_operand(int which);

  const Spec& spec_;
  Program program_;
  Nodes nodes_{program_, spec_.math_library};
  std::vector<Id> imported_;
  std::vector<Id> substituted_;
  std::vector<Statement>* body_ = &program_.body;
};

}  // namespace sinter::kernel
