// Fills, progressions and identity matrices. PyTorch builds zeros, ones, full and their like from these.
#include <ATen/native/RangeUtils.h>
#include <ATen/native/Resize.h>

#include <cmath>

#include "torch/define.h"
#include "torch/ops/operands.h"
#include "torch/record.h"

namespace sinter::aten {
namespace {

// ---- Fills

// An expanded tensor may be filled. This is the view that holds each of its elements once.
Tensor unexpanded(const Tensor& x) {
  if (x.is_non_overlapping_and_dense()) return x;
  Dims sizes = dims_of(x.sizes());
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (x.strides()[dim] == 0) sizes[dim] = std::min<int64_t>(sizes[dim], 1);
  }
  return x.as_strided(ref(sizes), x.strides());
}

Tensor zero(const Tensor& self) {
  record("zero", Kind::Exact, {unexpanded(self)}, [] { return constant(0, DType::I32); });
  return self;
}

Tensor fill(const Tensor& self, const c10::Scalar& value) {
  // A lone 16-bit float overflows to infinity, where more of them raise.
  expect(fits(value, self.numel() == 1 ? wide_type(self.scalar_type()) : self.scalar_type()));
  const auto formula = [](Number value, DType type) { return value.as(type); };
  record("fill", Kind::Exact, {unexpanded(self)}, formula, value, dtype_of(self.scalar_type()));
  return self;
}

Tensor fill_from_tensor(const Tensor& self, const Tensor& value) {
  expect(value.dim() == 0);
  if (self.device() != value.device()) return self.fill_(value.item());
  assign(unexpanded(self), value);
  return self;
}

// ---- Progressions

// Gives `out` that many elements. If it has them already, it keeps its shape.
void resize_to_count(const Tensor& out, int64_t count) {
  if (out.numel() != count) at::native::resize_output(out, {count});
  at::assert_no_internal_overlap(out);
}

// Each element's place in row-major order.
Value places(const Dims& shape) {
  const int64_t count = product(shape);
  return reshape(iota({count}, 0, count <= INT32_MAX ? DType::I32 : DType::I64), shape);
}

// What float32 loses of a number. The CPU steps in float64; with these rests, float32 steps reach the same values.
double rest_of(double number) { return number - static_cast<float>(number); }

Value stepped(Value count, Number start, Number start_rest, Number step, Number step_rest, DType type) {
  const DType wide = widened(type);
  count = cast(count, wide);
  if (!is_float(type)) return count * step.as(type) + start.as(type);
  const Value rough = fma(count, step.as(wide), start.as(wide));
  return wide == DType::F64 ? rough : rough + fma(count, step_rest.as(wide), start_rest.as(wide));
}

Tensor progression(const char* name, const c10::Scalar& start, const c10::Scalar& step, int64_t count,
                   const Tensor& out) {
  resize_to_count(out, count);
  const auto formula = [](const Dims& shape, Number start, Number start_rest, Number step, Number step_rest,
                          DType type) { return stepped(places(shape), start, start_rest, step, step_rest, type); };
  record(name, Kind::Exact, {out}, formula, out.sizes(), start, rest_of(start.toDouble()), step,
         rest_of(step.toDouble()), dtype_of(out.scalar_type()));
  return out;
}

void expect_progression(const Tensor& out, std::initializer_list<c10::Scalar> numbers) {
  expect(dtype_of(out.scalar_type()) != DType::Bool);
  const ScalarType type = out.is_floating_point() ? wide_type(out.scalar_type()) : ScalarType::Long;
  for (const c10::Scalar& number : numbers) expect(fits(number, type) && std::isfinite(number.toDouble()));
}

Tensor arange(const c10::Scalar& start, const c10::Scalar& end, const c10::Scalar& step, const Tensor& out) {
  expect_progression(out, {start, end, step});
  const int64_t count = out.scalar_type() == ScalarType::Long
                            ? at::native::compute_arange_size<int64_t>(start, end, step)
                            : at::native::compute_arange_size<double>(start, end, step);
  return progression("arange", start, step, count, out);
}

// As arange, but with the end included.
Tensor closed_range(const c10::Scalar& start, const c10::Scalar& end, const c10::Scalar& step, const Tensor& out) {
  expect_progression(out, {start, end, step});
  const auto held = [&](const c10::Scalar& x) {
    return out.is_floating_point() ? x.toDouble() : std::trunc(x.toDouble());
  };
  const double steps = (held(end) - held(start)) / held(step);
  expect(steps >= 0 && steps < 0x1p53);
  return progression("range", start, step, static_cast<int64_t>(steps) + 1, out);
}

// `count` evenly spaced numbers, or the powers of `base` with them as exponents. Each half counts from its own end.
Tensor spaced(const char* name, const c10::Scalar& first, const c10::Scalar& last, int64_t count,
              std::optional<double> base, const Tensor& out) {
  // Integer results would need float64 steps to truncate as the CPU's do.
  expect(out.is_floating_point() && count >= 0);
  expect(fits(first, out.scalar_type()) && fits(last, out.scalar_type()));
  expect_progression(out, {first, last});
  const double start = first.toDouble();
  const double end = count > 1 ? last.toDouble() : start;
  const double step = count > 1 ? (end - start) / static_cast<double>(count - 1) : 0;
  expect(fits(step, out.scalar_type()));
  resize_to_count(out, count);
  const auto formula = [](const Dims& shape, Number start, Number start_rest, Number end, Number end_rest, Number step,
                          Number step_rest, bool powers, Number base, DType type) {
    const Value place = places(shape);
    const Value from_end = place - extent(product(shape) - 1, place.dtype());
    const Value x = where(place < -from_end, stepped(place, start, start_rest, step, step_rest, type),
                          stepped(from_end, end, end_rest, step, step_rest, type));
    return powers ? map(Op::Pow, base.as(x.dtype()), x) : x;
  };
  record(name, Kind::Exact, {out}, formula, out.sizes(), start, rest_of(start), end, rest_of(end), step, rest_of(step),
         base.has_value(), base.value_or(0), dtype_of(out.scalar_type()));
  return out;
}

Tensor linspace(const c10::Scalar& start, const c10::Scalar& end, int64_t count, const Tensor& out) {
  return spaced("linspace", start, end, count, std::nullopt, out);
}

Tensor logspace(const c10::Scalar& start, const c10::Scalar& end, int64_t count, double base, const Tensor& out) {
  return spaced("logspace", start, end, count, base, out);
}

// ---- Identity matrices

Tensor eye(int64_t rows, int64_t columns, const Tensor& out) {
  expect(rows >= 0 && columns >= 0 && std::max(rows, columns) <= INT32_MAX);
  dtype_of(out.scalar_type());
  out.resize_({rows, columns});
  at::assert_no_internal_overlap(out);
  const auto formula = [](const Dims& shape) { return iota(shape, 0, DType::I32) == iota(shape, 1, DType::I32); };
  record("eye", Kind::Exact, {out}, formula, out.sizes());
  return out;
}

Tensor square_eye(int64_t size, const Tensor& out) { return eye(size, size, out); }

const Definitions kOps{
    {"zero_", zero},
    {"fill_.Scalar", fill},
    {"fill_.Tensor", fill_from_tensor},
    {"arange.start_out", arange},
    {"range.out", closed_range},
    {"linspace.out", linspace},
    {"logspace.out", logspace},
    {"eye.out", square_eye},
    {"eye.m_out", eye},
};

}  // namespace
}  // namespace sinter::aten
