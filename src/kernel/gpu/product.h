// The sums of a matrix product, in registers. Each worker has a few rows and columns of pieces. With a matrix unit,
// a worker is a subgroup and a piece is a fragment. Otherwise a worker is a thread and a piece is one number.
#pragma once

#include <string>

#include "kernel/gpu/unit.h"

namespace sinter::kernel::gpu {

class Product {
 public:
  // Declares the registers for the dot's target.
  Product(Unit& unit, const Statement& dot);

  void clear();
  void multiply(const Statement& dot);
  // From and to the variable's place in shared memory, which holds one band of the rows.
  void load() { transfer(false, "0"); }
  void store(const std::string& band) { transfer(true, band); }

 private:
  // One side of the product.
  struct Side {
    int workers = 1;
    int pieces = 1;  // for each worker
    int piece = 1;   // its length in elements
    int run = 1;     // how many of a worker's pieces lie side by side
    std::string first;

    // The first element of the worker's piece number `i`.
    std::string element(const std::string& i) const;
  };
  void divide_work(int rows, int columns);
  std::string sum(const std::string& row, const std::string& column) const;
  void transfer(bool stores, const std::string& band);
  void multiply_fragments(int32_t left, int32_t right, Axis inner);
  void multiply_numbers(int32_t left, int32_t right, Axis inner);
  std::string read_numbers(int32_t variable, const Side& side, Axis inner, const std::string& k, int depth);
  bool is_minor(int32_t variable, Axis axis) const { return unit_.program.variables[variable].axes.back() == axis; }
  std::string byte(int32_t variable, Axis inner, const std::string& element, const std::string& k) const;

  Unit& unit_;
  int32_t variable_;
  DType dtype_;
  Fragment fragment_;
  bool has_fragments_;
  Side rows_, columns_;
  std::string sums_, band_, is_active_;
};

}  // namespace sinter::kernel::gpu
