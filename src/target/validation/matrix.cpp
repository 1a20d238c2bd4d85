#include "target/validation/matrix.h"

namespace sinter::target::validation {
namespace {

using kernel::Precision;

// An interval as its midpoint and radius. A NaN radius stands for an unknown value.
struct Operand {
  double midpoint, radius;
};

std::vector<Operand> round_operands(const Matrix& x, Precision precision) {
  // TF32 has the significand of float16. A matrix unit may truncate, and may flush float16 subnormals.
  const DType narrow = precision == Precision::Bf16 ? DType::BF16 : DType::F16;
  const double relative_error = precision == Precision::Bf16 ? 0x1p-7 : 0x1p-10;
  const double min_magnitude = precision == Precision::F16 ? 0x1p-14 : 0x1p-100;
  const double max_magnitude = precision == Precision::F16 ? 65504 : 0x1p50;
  std::vector<Operand> operands;
  for (const Interval& element : x.elements) {
    const double magnitude = element.get_magnitude();
    Operand& operand =
        operands.emplace_back(Operand{(element.low + element.high) / 2, (element.high - element.low) / 2});
    if (!(magnitude <= max_magnitude)) {
      operand.radius = std::nan("");
    } else if (precision != Precision::Full) {
      const bool is_representable = element.is_exact() && round_to_nearest(magnitude, narrow) == magnitude &&
                                    (magnitude == 0 || magnitude >= min_magnitude);
      if (!is_representable) operand.radius += relative_error * magnitude + min_magnitude;
    }
  }
  return operands;
}

}  // namespace

Matrix transpose_matrix(const Matrix& x) {
  Matrix transposed{x.column_count, x.row_count};
  for (int64_t i = 0; i < x.row_count; ++i) {
    for (int64_t j = 0; j < x.column_count; ++j) transposed.at(j, i) = x.at(i, j);
  }
  return transposed;
}

Matrix multiply_transposed(const Matrix& left, const Matrix& right, DType dtype, Precision precision) {
  const std::vector<Operand> left_operands = round_operands(left, precision);
  const std::vector<Operand> right_operands = round_operands(right, precision);
  const int64_t depth = left.column_count;
  // Twice the bound of rounded sums, since tensor cores truncate theirs.
  const double summation_error = 2 * static_cast<double>(depth + 1) * get_epsilon(dtype);
  Matrix result{left.row_count, right.row_count};
  for (int64_t i = 0; i < result.row_count; ++i) {
    for (int64_t j = 0; j < result.column_count; ++j) {
      double sum = 0;
      double magnitude = 0;
      double radius = 0;
      for (int64_t k = 0; k < depth; ++k) {
        const Operand& a = left_operands[i * depth + k];
        const Operand& b = right_operands[j * depth + k];
        sum += a.midpoint * b.midpoint;
        magnitude += std::abs(a.midpoint * b.midpoint);
        radius += std::abs(a.midpoint) * b.radius + a.radius * (std::abs(b.midpoint) + b.radius);
      }
      const double error = radius + summation_error * (magnitude + radius) + 0x1p-100;
      result.at(i, j) = std::isnan(error) ? kUnknown : round_interval(Interval::from_float(sum), dtype, 0, error);
    }
  }
  return result;
}

}  // namespace sinter::target::validation
