// Writes at positions that a tensor gives: scatter, the index_ family and put.
#include <ATen/ScalarOps.h>

#include <string>

#include "torch/define.h"
#include "torch/ops/operands.h"
#include "torch/ops/selection.h"

namespace sinter::aten {
namespace {

// How elements that meet are combined.
struct Combination {
  Op op = Op::Copy;
  bool averaged = false;
  bool includes_base = true;

  Kind kind() const { return op == Op::Copy ? Kind::Exact : Kind::Sum; }
};

Combination combination_named(const std::string& name, bool includes_base, const Tensor& x) {
  if (name == "sum") return {Op::Add, false, includes_base};
  if (name == "prod") return {Op::Mul, false, includes_base};
  if (name == "amin") return {Op::Min, false, includes_base};
  if (name == "amax") return {Op::Max, false, includes_base};
  expect(name == "mean" && x.scalar_type() != at::kBool);
  return {Op::Add, true, includes_base};
}

// The names that `scatter` itself takes.
Combination older_combination_named(const std::string& name) {
  expect(name == "add" || name == "multiply");
  return {name == "add" ? Op::Add : Op::Mul};
}

Value combine(Value base, const Coordinates& targets, Value source, const Combination& how) {
  if (how.op == Op::Copy) return scatter(base, targets, source);
  base = widen(base);
  source = widen(source);
  if (!how.includes_base) {
    // An extreme may start from any of its own candidates.
    const bool extreme = how.op == Op::Min || how.op == Op::Max;
    base = scatter(base, targets, extreme ? source : filled(source.shape(), how.op == Op::Mul ? 1 : 0, base.dtype()));
  }
  const Value total = scatter(base, targets, source, how.op);
  if (!how.averaged) return total;
  const Value start = filled(base.shape(), how.includes_base ? 1 : 0, base.dtype());
  const Value count = maximum(scatter(start, targets, filled(source.shape(), 1, base.dtype()), Op::Add), 1);
  return is_float(total.dtype()) ? total / count : total / count - cast(total % count < 0, total.dtype());
}

// ---- One element for each element of the index

Value source_for(Value index, Value source, DType /*dtype*/) {
  return gather(at_least_1d(source), index.shape(), identity(index.rank()));
}
Value source_for(Value index, Number number, DType dtype) { return broadcast(number.as(dtype), index.shape()); }

// `Source` is a Tensor or a c10::Scalar.
template <class Source>
Tensor scatter_elements(const char* name, const Tensor& x, int64_t dim, const Tensor& index, const Source& source,
                        const Combination& how) {
  dim = wrap_dim(dim, x.dim());
  Tensor result = empty(x.sizes(), x.scalar_type());
  if constexpr (std::is_same_v<Source, Tensor>) expect(source.scalar_type() == x.scalar_type());
  if (index.numel() == 0) {
    assign(result, x);
    return result;
  }
  expect(is_index(index));
  expect_within(index, x, dim);
  if constexpr (std::is_same_v<Source, Tensor>) {
    expect_within(index, source, -1);
  } else {
    expect(fits(source, x.scalar_type()));
  }
  const auto expansion = [](Value x, int64_t dim, Value index, auto source, Op op, bool averaged, bool includes_base) {
    const Value base = at_least_1d(x);
    index = at_least_1d(index);
    const Combination how{op, averaged, includes_base};
    return reshape(combine(base, replacing(base, dim, index), source_for(index, source, x.dtype()), how), x.shape());
  };
  check_positions(name, index, size_along(x, dim), Error::Kind::Runtime);
  record(name, how.kind(), result, expansion, x, dim, index, source, how.op, how.averaged, how.includes_base);
  return result;
}

template <class Source>
Tensor scatter_copy(const Tensor& x, int64_t dim, const Tensor& index, const Source& source) {
  if (c10::isFloat8Type(x.scalar_type())) {
    // Kernels do not compute with 8-bit floats, but a copy needs only their bits.
    Tensor elements;
    if constexpr (std::is_same_v<Source, Tensor>) {
      expect(source.scalar_type() == x.scalar_type());
      elements = source.view(at::kByte);
    } else {
      const Tensor host_value = at::detail::scalar_tensor_static(source, x.scalar_type(), at::kCPU);
      elements = empty({}, at::kByte).fill_(host_value.view(at::kByte).item()).expand(index.sizes());
    }
    return scatter_elements("scatter", x.view(at::kByte), dim, index, elements, {}).view(x.scalar_type());
  }
  return scatter_elements("scatter", x, dim, index, source, {});
}

template <class Source>
Tensor scatter_combining(const Tensor& x, int64_t dim, const Tensor& index, const Source& source,
                         const std::string& how) {
  return scatter_elements("scatter", x, dim, index, source, older_combination_named(how));
}

Tensor scatter_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  return scatter_elements("scatter_add", x, dim, index, source, {Op::Add});
}

Tensor scatter_reduce(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source, const std::string& how,
                      bool includes_base) {
  return scatter_elements("scatter_reduce", x, dim, index, source, combination_named(how, includes_base, x));
}

// ---- One slice for each element of the index

// The source is multiplied by `factor` where it is added.
Tensor scatter_slices(const char* name, const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source,
                      const Combination& how, const c10::Scalar& factor = 1, Error::Kind error = Error::Kind::Index) {
  dim = wrap_dim(dim, x.dim());
  expect(is_index(index) && index.dim() <= 1 && source.scalar_type() == x.scalar_type());
  expect(source.dim() == x.dim() && size_along(source, dim) == index.numel());
  for (int64_t other = 0; other < x.dim(); ++other) expect(other == dim || source.size(other) == x.size(other));
  Tensor result = empty(x.sizes(), x.scalar_type());
  const auto expansion = [](Value x, int64_t dim, Value index, Value source, Number factor, Op op, bool averaged,
                            bool includes_base) {
    const Value base = at_least_1d(x);
    source = at_least_1d(source);
    if (op == Op::Add) source = widen(source) * factor.as(widened(x.dtype()));
    const Selection selection(base, dim, at_least_1d(index));
    return reshape(combine(base, selection.where, source, {op, averaged, includes_base}), x.shape());
  };
  check_positions(name, index, size_along(x, dim), error);
  record(name, how.kind(), result, expansion, x, dim, index, source, factor, how.op, how.averaged, how.includes_base);
  return result;
}

Tensor index_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source, const c10::Scalar& factor) {
  expect(x.is_floating_point() || !factor.isFloatingPoint());
  // PyTorch hands these cases to scatter_add, whose type of exception is another.
  const bool outer = dim == 0 || dim == -x.dim() || dim == -1 || dim == x.dim() - 1;
  const bool handed_on = x.dim() > 1 && outer && index.scalar_type() == at::kLong && factor.equal(1.0);
  return scatter_slices("index_add", x, dim, index, source, {Op::Add}, factor,
                        handed_on ? Error::Kind::Runtime : Error::Kind::Index);
}

Tensor index_copy(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  expect(index.scalar_type() == at::kLong);
  return scatter_slices("index_copy", x, dim, index, source, {});
}

Tensor index_reduce(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source, const std::string& how,
                    bool includes_base) {
  expect(how != "sum" && x.scalar_type() != at::kBool);
  return scatter_slices("index_reduce", x, dim, index, source, combination_named(how, includes_base, x));
}

Value fill_value(Value value, DType dtype) { return cast(value, dtype); }
Value fill_value(Number number, DType dtype) { return number.as(dtype); }

template <class Source>
Tensor fill_slices(const Tensor& x, int64_t dim, const Tensor& index, const Source& source) {
  dim = wrap_dim(dim, x.dim());
  expect(index.scalar_type() == at::kLong && index.dim() <= 1);
  Tensor result = empty_ordered_like(x, x.scalar_type());
  const auto expansion = [](Value x, int64_t dim, Value index, auto source) {
    const Value base = at_least_1d(x);
    const Selection selection(base, dim, wrapped(at_least_1d(index), base.size(dim)));
    const Value filling = broadcast(fill_value(source, x.dtype()), selection.shape);
    return reshape(scatter(base, selection.where, filling), x.shape());
  };
  check_signed_positions("index_fill", index, size_along(x, dim));
  record("index_fill", Kind::Exact, result, expansion, x, dim, index, source);
  return result;
}

Tensor index_fill(const Tensor& x, int64_t dim, const Tensor& index, const c10::Scalar& value) {
  expect(fits(value, x.scalar_type()));
  return fill_slices(x, dim, index, value);
}

Tensor index_fill_from_tensor(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& value) {
  expect(value.dim() == 0);
  return value.is_cpu() ? index_fill(x, dim, index, value.item()) : fill_slices(x, dim, index, value);
}

// ---- Positions in the flattened tensor

Tensor put(const Tensor& x, const Tensor& index, const Tensor& source, bool accumulate) {
  expect(index.scalar_type() == at::kLong && source.scalar_type() == x.scalar_type() &&
         source.numel() == index.numel());
  const Combination how{accumulate ? Op::Add : Op::Copy};
  Tensor result = empty_ordered_like(x, x.scalar_type());
  const auto expansion = [](Value x, Value index, Value source, Op op) {
    const Coordinates targets{at_index(wrapped(flatten(index), x.numel()))};
    return reshape(combine(flatten(x), targets, flatten(source), {op}), x.shape());
  };
  check_signed_positions("put", index, x.numel());
  record("put", how.kind(), result, expansion, x, index, source, how.op);
  return result;
}

const Definitions kOps{
    {"scatter.src", scatter_copy<Tensor>},
    {"scatter.value", scatter_copy<c10::Scalar>},
    {"scatter.reduce", scatter_combining<Tensor>},
    {"scatter.value_reduce", scatter_combining<c10::Scalar>},
    {"scatter_add", scatter_add},
    {"scatter_reduce.two", scatter_reduce},
    {"index_add", index_add},
    {"index_copy", index_copy},
    {"index_reduce", index_reduce},
    {"index_fill.int_Scalar", index_fill},
    {"index_fill.int_Tensor", index_fill_from_tensor},
    {"put", put},
};

}  // namespace
}  // namespace sinter::aten
