// Sums, products and counts over dimensions, and their running forms.
#include <ATen/native/TypeProperties.h>

#include "torch/define.h"
#include "torch/ops/formulas.h"
#include "torch/ops/reduction.h"

namespace sinter::aten {
namespace {

Value count_true(Value mask, const Dims& dims) {
  return sum(cast(mask, counting_type(product(pick(mask.shape(), dims)))), dims);
}

Tensor accumulate(const char* name, Op op, const Tensor& x, const Reduction& reduction, ScalarType type) {
  Tensor result = reduction.make_result(type);
  const auto expansion = [](Value x, const Dims& dims, Op op, DType dtype) {
    if (op == Op::Add && x.dtype() == DType::Bool && dtype == DType::I64) return count_true(x, dims);
    return reduce(op, widen(cast(x, dtype)), dims);
  };
  record_reduction(name, result, reduction, expansion, x, op, dtype_of(type));
  return result;
}

Tensor sum_over(const Tensor& x, const OptionalDims& dims, bool keep_dims, std::optional<ScalarType> type) {
  return accumulate("sum", Op::Add, x, reduction_over(x, listed(dims), keep_dims), sum_type(x, type));
}

Tensor sum_all(const Tensor& x, std::optional<ScalarType> type) { return sum_over(x, {}, false, type); }

Tensor product_over(const Tensor& x, int64_t dim, bool keep_dim, std::optional<ScalarType> type) {
  return accumulate("prod", Op::Mul, x, reduction_over(x, dim, keep_dim), sum_type(x, type));
}

Tensor product_all(const Tensor& x, std::optional<ScalarType> type) {
  return accumulate("prod", Op::Mul, x, reduction_over(x), sum_type(x, type));
}

Tensor nan_sum(const Tensor& x, const OptionalDims& dims, bool keep_dims, std::optional<ScalarType> type) {
  if (!x.is_floating_point()) return sum_over(x, dims, keep_dims, type);
  const Reduction reduction = reduction_over(x, listed(dims), keep_dims);
  Tensor result = reduction.make_result(sum_type(x, type));
  const auto expansion = [](Value x, const Dims& dims, DType dtype) {
    return sum(widen(cast(where(is_nan(x), 0, x), dtype)), dims);
  };
  record_reduction("nansum", result, reduction, expansion, x, dtype_of(result.scalar_type()));
  return result;
}

Tensor mean_over(const Tensor& x, const OptionalDims& dims, bool keep_dims, std::optional<ScalarType> type) {
  const Reduction reduction = reduction_over(x, listed(dims), keep_dims);
  Tensor result = reduction.make_result(type.value_or(x.scalar_type()));
  expect(result.is_floating_point());
  const auto expansion = [](Value x, const Dims& dims, DType dtype) { return mean_of(cast(x, widened(dtype)), dims); };
  record_reduction("mean", result, reduction, expansion, x, dtype_of(result.scalar_type()));
  return result;
}

Tensor mean_all(const Tensor& x, std::optional<ScalarType> type) { return mean_over(x, {}, false, type); }

Tensor count_nonzero(const Tensor& x, const std::vector<int64_t>& dims) {
  const Reduction reduction = reduction_over(x, dims);
  Tensor result = reduction.make_result(at::kLong);
  const auto expansion = [](Value x, const Dims& dims) { return count_true(cast(x, DType::Bool), dims); };
  record_reduction("count_nonzero", result, reduction, expansion, x);
  return result;
}

Tensor trace(const Tensor& x) {
  expect(x.dim() == 2);
  return accumulate("trace", Op::Add, x.diagonal(), reduction_over(x.diagonal()), sum_type(x, {}));
}

// Mul gives `all`, and Add gives `any`. Here an empty list means no dimension.
template <Op kOp>
Tensor test_over(const Tensor& x, const OptionalDims& dims, bool keep_dims) {
  const Reduction reduction(x, dims ? wrap_dims(*dims, x.dim()) : range(0, x.dim()), keep_dims);
  Tensor result = reduction.make_result(x.scalar_type() == at::kByte ? at::kByte : at::kBool);
  const auto expansion = [](Value x, const Dims& dims) { return reduce(kOp, cast(x, DType::Bool), dims); };
  record_reduction(kOp == Op::Mul ? "all" : "any", result, reduction, expansion, x);
  return result;
}

template <Op kOp>
Tensor test_along(const Tensor& x, int64_t dim, bool keep_dim) {
  return test_over<kOp>(x, std::vector{dim}, keep_dim);
}

template <Op kOp>
Tensor test_all(const Tensor& x) {
  return test_over<kOp>(x, {}, false);
}

bool all_equal(const Tensor& a, const Tensor& b) {
  if (a.sizes() != b.sizes()) return false;
  const Reduction reduction = reduction_over(a);
  const Tensor result = reduction.make_result(at::kBool);
  const auto expansion = [](Value a, const Dims& dims, Value b, DType dtype) {
    return reduce(Op::Mul, cast(a, dtype) == cast(b, dtype), dims);
  };
  record_reduction("equal", result, reduction, expansion, a, b, dtype_of(at::native::result_type({a, b})));
  return result.item().toBool();
}

template <Op kOp>
Tensor running(const Tensor& x, int64_t dim, std::optional<ScalarType> type) {
  Tensor result = empty(x.sizes(), sum_type(x, type));
  expect(result.scalar_type() != at::kBool);
  const auto expansion = [](Value x, int64_t dim, DType dtype) {
    return reshape(scan(kOp, widen(cast(at_least_1d(x), dtype)), dim), x.shape());
  };
  record(kOp == Op::Add ? "cumsum" : "cumprod", Kind::Sum, result, expansion, x, wrap_dim(dim, x.dim()),
         dtype_of(result.scalar_type()));
  return result;
}

// The sums are relative to the running maximum. Each pass doubles the number of elements that every one has taken in.
Tensor running_log_sum_exp(const Tensor& x, int64_t dim) {
  expect(x.is_floating_point());
  Tensor result = empty(x.sizes(), x.scalar_type());
  const auto expansion = [](Value input, int64_t dim) {
    const Value x = widen(at_least_1d(input));
    const Value peak = scan(Op::Max, x, dim);
    Value total = exp(-distance(x, peak));
    for (int64_t reach = 1; reach < x.size(dim); reach *= 2) {
      const auto earlier = [&](Value y) { return slice(y, dim, -reach, x.size(dim)); };
      total = arrange(total, range(0, x.rank()));
      total = fma(earlier(total), exp(-distance(earlier(peak), peak)), total);
    }
    return reshape(peak + log(total), input.shape());
  };
  record("logcumsumexp", Kind::Sum, result, expansion, x, wrap_dim(dim, x.dim()));
  return result;
}

// The exclusive or of the elements as 64-bit numbers: each of its bits says whether that bit's sum is odd.
Tensor hash(const Tensor& x, const std::vector<int64_t>& dims, bool keep_dims, int64_t mode) {
  const Reduction reduction = reduction_over(x, dims, keep_dims);
  expect(mode == 0 && reduction.count > 0);
  const Tensor result = reduction.make_result(at::kLong);
  const auto expansion = [](Value x, const Dims& dims, DType wide) {
    const Value word = wide == DType::F64 ? bits_of(cast(x, wide)) : cast(x, wide);
    const Value bit = iota({64}, 0, DType::I64);
    return sum((sum(unsqueeze(word, x.rank()) >> bit, dims) & 1) << bit, {x.rank()});
  };
  record_reduction("hash_tensor", result, reduction, expansion, x,
                   dtype_of(x.is_floating_point() ? at::kDouble : at::kLong));
  return result.view(at::kUInt64);
}

const Definitions kOps{
    {"sum", sum_all},
    {"sum.dim_IntList", sum_over},
    {"nansum", nan_sum},
    {"prod", product_all},
    {"prod.dim_int", product_over},
    {"mean", mean_all},
    {"mean.dim", mean_over},
    {"count_nonzero.dim_IntList", count_nonzero},
    {"trace", trace},
    {"all", test_all<Op::Mul>},
    {"all.dim", test_along<Op::Mul>},
    {"all.dims", test_over<Op::Mul>},
    {"any", test_all<Op::Add>},
    {"any.dim", test_along<Op::Add>},
    {"any.dims", test_over<Op::Add>},
    {"equal", all_equal},
    {"cumsum", running<Op::Add>},
    {"cumprod", running<Op::Mul>},
    {"_logcumsumexp", running_log_sum_exp},
    {"hash_tensor", hash},
};

}  // namespace
}  // namespace sinter::aten
