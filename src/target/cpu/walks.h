// Offsets that follow a sweep's coordinates by adding, so that a short row does not pay for multiplying them out.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "kernel/ir.h"

namespace sinter::target::cpu {

// constant + sum(factor * coordinate), as C text that stays the same throughout a sweep.
struct Affine {
  using Coordinate = std::pair<kernel::Axis, size_t>;
  std::string constant = "0";
  std::map<Coordinate, std::string> factors;
};

// Each walk has one variable for the start of the row, and one for the start of the run.
class Walks {
 public:
  // Returns the name of the second.
  std::string add(Affine affine);

  // Statements for when the sweep's first coordinates are known, and for the start of each row.
  std::string open() const;
  std::string open_row() const;
  // Statements for when a coordinate of the outer axis, or of the minor one, moves by `distance`.
  std::string move(Affine::Coordinate coordinate, bool is_outer, const std::string& distance) const;

 private:
  std::vector<Affine> walks_;
};

}  // namespace sinter::target::cpu
