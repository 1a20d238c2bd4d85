// The nodes' values in one thread, at one point of the index space. Each is printed when it is first asked for.
//
// A copy serves a nested block of the text: what it defines there is unknown to the original.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "kernel/gpu/unit.h"

namespace sinter::kernel::gpu {

// How a value changes with one step along the last part of an axis.
enum class Change : uint8_t { None, PlusOne, Other };

// An element of a buffer in device memory. The base address and the index reach the dialect separately, because Apple's
// compiler drops stores through an address that was summed as an integer (FB26036749).
struct DeviceElement {
  std::string base, index;
  int element_bytes;

  // The lvalue of the element, as `type`.
  std::string access(const std::string& type) const;
  // The lvalue of `lane_count` elements from this one on, as a vector of words.
  std::string access_vector(int lane_count) const;
  // A u32 expression that is zero if access_vector(lane_count) is aligned.
  std::string get_misalignment(int lane_count) const;
};

class Values {
 public:
  explicit Values(Unit& unit) : unit_(&unit) {}

  std::string parameter(int32_t index) const;
  std::string extent(Axis axis) const { return parameter(extent_parameter(axis)); }
  std::string block(Axis axis) const;
  // The current block of the axis starts at `start`, and is cut off at `end`.
  void set_block(Axis axis, const std::string& start, const std::string& end);
  const std::string& length(Axis axis) const { return places_[axis].length; }

  // Moves to `step` elements from the block's start.
  void move_to(Axis axis, const std::string& step);
  // Moves on by `distance`, which stays within the run: only the last part's coordinate changes.
  void move_along(Axis axis, const std::string& distance);
  // Whether the next `count` elements lie within the block, and within one run.
  std::string has_run(Axis axis, int count) const;
  // Shared memory holds only one band of a product's rows, which starts at this step.
  void set_band(const std::string& first_row) { first_row_ = first_row; }

  std::string of(Id id);
  void set(Id id, const std::string& value) { known_[id] = value; }
  Change change(Id id, Axis axis) const;

  DeviceElement get_element(int32_t buffer, DType stored, Id offset);
  // The current element's place in shared memory.
  std::string byte(int32_t variable) const;
  std::string read(int32_t variable) const;
  void write(int32_t variable, const std::string& value) const;
  // The op, on two values of that dtype.
  std::string combine(Op op, DType dtype, const std::string& a, const std::string& b) const;
  std::string identity(Op op, DType dtype) const;

 private:
  struct Place {
    std::string start, length, step, position;
    std::vector<std::string> coordinates;
  };
  std::string spell(const Node& node);
  std::string spell_map(Op op, DType dtype, DType operand, const std::array<std::string, 3>& x) const;
  std::string literal(DType dtype, int64_t bits) const;
  void forget(Axis axis);

  Unit* unit_;
  std::array<Place, kAxes> places_;
  std::string first_row_ = "0";
  std::map<Id, std::string> known_;
};

// The nodes that these depend on, themselves included, in order.
std::vector<Id> reachable(const Program& program, const std::vector<Id>& roots);

// The type that shared memory holds a register as.
const char* shared_type(DType dtype);

}  // namespace sinter::kernel::gpu
