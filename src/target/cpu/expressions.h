// Prints the nodes that one statement needs, each in the outermost loop that it varies in.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "kernel/ir.h"
#include "target/cpu/walks.h"

namespace sinter::target::cpu {

// What the statements of one kernel have in common.
struct Unit {
  const kernel::Program& program;
  std::set<int32_t> parameters;  // those that are used
  std::set<int32_t> buffers;
  bool has_64_bit_vectors = false;

  std::string parameter(int32_t index);
  std::string buffer(int32_t index, DType type);
  // The C type of a lane.
  const char* lane(DType type) const;
};

// The names that expressions expect to be in scope, for an axis `a` and its part `i`.
std::string start_name(kernel::Axis a);                 // the block's first position
std::string length_name(kernel::Axis a);                // the block's length
std::string step_name(kernel::Axis a);                  // the distance from there; on the minor axis, of the run
std::string coordinate_name(kernel::Axis a, size_t i);  // on the minor axis, at the start of the run

// A sweep is three loops: over its outer axis, over runs of the minor axis in which only the last part moves, and over
// vectors. In the last, `j` is the distance from the start of the run and `m` holds the lanes inside it.
enum Level : uint8_t { kTile, kOuter, kRun, kVector };

class Expressions {
 public:
  Expressions(Unit& unit, std::optional<kernel::Axis> outer, std::optional<kernel::Axis> minor)
      : unit_(unit), outer_(outer), minor_(minor) {}

  // The node as a scalar. An index that varies within a run gives its value at the run's start.
  std::string scalar(kernel::Id id);
  std::string vector(kernel::Id id);
  // How far an index moves for one step along the last part of `axis`, if that is the same everywhere.
  std::optional<std::string> stride(kernel::Id id, kernel::Axis axis);

  // A call that loads the elements at `offset` or, given a value, stores them.
  std::string access(int32_t buffer, DType type, kernel::Id offset, kernel::Id mask, const std::string& value = "");
  // The address of the current element of a variable.
  std::string element(int32_t variable);
  // Whether the variable is a tile over the sweep's minor axis.
  bool is_vector(int32_t variable) const;

  // Whether anything printed so far reads a variable.
  bool reads_variables() const;

  std::string define(Level level, const std::string& type, const std::string& value);
  const std::string& definitions(Level level) const { return definitions_[level]; }

  const Walks& walks() const { return walks_; }

 private:
  std::optional<Affine> as_affine(kernel::Id id);
  Level level_of(kernel::Id id);
  Level level_along(kernel::Axis axis) const;
  bool has_scalar_form(kernel::Id id);
  void split_mask(kernel::Id mask, std::string& uniform, std::string& varying);
  std::string spell_scalar(kernel::Id id);
  std::string spell_vector(kernel::Id id);
  std::string spell_vector_map(const kernel::Node& node);
  std::string splat(DType type, const std::string& value);
  const kernel::Node& node(kernel::Id id) const { return unit_.program.nodes[id]; }
  DType type_of(kernel::Id id) const { return computed_in(node(id).dtype); }

  Unit& unit_;
  std::optional<kernel::Axis> outer_, minor_;
  std::map<kernel::Id, Level> levels_;
  std::map<kernel::Id, std::string> scalars_, vectors_;
  std::array<std::string, 4> definitions_;
  Walks walks_;
  int defined_ = 0;
};

}  // namespace sinter::target::cpu
