// Matrices of intervals, and their product with the error bound of a GPU's matmul.
#pragma once

#include <vector>

#include "kernel/capabilities.h"
#include "target/validation/interval.h"

namespace sinter::target::validation {

struct Matrix {
  int64_t row_count, column_count;
  std::vector<Interval> elements = std::vector<Interval>(row_count * column_count);

  Interval& at(int64_t row, int64_t column) { return elements[row * column_count + column]; }
  const Interval& at(int64_t row, int64_t column) const { return elements[row * column_count + column]; }
};

Matrix transpose_matrix(const Matrix& x);
// left x transpose(right), with operands that may be rounded to `precision` and sums in `dtype`.
Matrix multiply_transposed(const Matrix& left, const Matrix& right, DType dtype, kernel::Precision precision);

}  // namespace sinter::target::validation
