// A sweep's accumulations. Each thread gathers its own elements in registers, and the threads then combine theirs in a
// fixed order: by shuffles within a subgroup, and through shared memory beyond it.
#pragma once

#include <map>
#include <string>

#include "kernel/gpu/values.h"

namespace sinter::kernel::gpu {

// How the threads stand over a tile. `across` and `down` are powers of two.
struct Grid {
  std::string across, down;
  std::string x, y;  // this thread's place
  int most_across = INT32_MAX;
  int vector = 1;  // the neighbouring elements that a thread takes
};

class Totals {
 public:
  // A sweep that has totals for its columns gives each thread one vector of each row.
  Totals(Unit& unit, const Values& values, const Statement& sweep, const Grid& grid);

  void start_row();
  // `lane` is a constant if its loop is unrolled.
  void add(const Effect& effect, const std::string& value, const std::string& lane, bool is_unrolled);
  void finish_row(const Values& row, const std::string& inside);
  void finish_columns();

 private:
  DType dtype(const Effect& effect) const { return unit_.program.variables[effect.target].dtype; }
  void gather(const Effect& effect, const std::string& total, const std::string& value);
  void deliver(const Effect& effect, const Values& at, const std::string& total);
  std::string scratch(const Effect& effect, const std::string& index) const;
  void claim_scratch(const Effect& effect, int count);

  Unit& unit_;
  const Values& values_;
  const Grid& grid_;
  Axis minor_;
  std::map<const Effect*, std::string> of_rows_, of_columns_;
};

}  // namespace sinter::kernel::gpu
