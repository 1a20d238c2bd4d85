// Copies a block of a product's operand to shared memory bit for bit, 16 bytes at a time. The copy has two halves, so
// that the next block can be on its way while this one is multiplied.
#pragma once

#include "kernel/gpu/values.h"

namespace sinter::kernel::gpu {

class Staging {
 public:
  static bool can_do(const Unit& unit, const Statement& statement);

  // Declares the registers that the block passes through.
  Staging(Unit& unit, const Statement& sweep);

  void fetch(const Values& outside);
  void commit();

 private:
  // Opens a loop over this thread's vectors, and gives each one's register, row and column.
  std::array<std::string, 3> for_each_vector();

  Unit& unit_;
  int32_t variable_;
  const Node& load_;
  Axis outer_, minor_;
  int lanes_, across_, vectors_;
  std::string held_;
};

}  // namespace sinter::kernel::gpu
