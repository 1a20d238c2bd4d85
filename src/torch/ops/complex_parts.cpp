// The ops on complex tensors that come down to real ops on their parts.
#include <ATen/TensorOperators.h>
#include <ATen/core/function_schema.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/result_type.h>

#include <numbers>
#include <set>
#include <string>

#include "torch/define.h"
#include "torch/ops/operands.h"

namespace sinter::aten {
namespace {

// For a conjugate view too.
Tensor part_of(const Tensor& z, int which) {
  expect(on_device(z) && z.is_complex() && !z.is_neg());
  const Tensor part = as_stored(z).select(-1, which);
  return which == 1 && z.is_conj() ? -part : part;
}

// ---- Linear ops work on each part alone

// The arguments that hold elements. All others pass through.
bool holds_elements(const c10::Argument& argument) {
  static const std::set<std::string> kNames{"self",  "tensors", "src",  "source",      "values",
                                            "value", "weight",  "grad", "grad_output", "grad_in"};
  return kNames.contains(argument.name());
}

c10::IValue part_of(const c10::Argument& argument, const c10::IValue& value, int which, ScalarType type) {
  if (argument.name() == "dtype" && !value.isNone()) {
    expect(c10::isComplexType(value.toScalarType()));
    return c10::toRealValueType(value.toScalarType());
  }
  if (!holds_elements(argument)) return value;
  if (value.isScalar())
    return which == 0 ? value.toScalar().toComplexDouble().real() : value.toScalar().toComplexDouble().imag();
  if (value.isTensor()) {
    const Tensor& z = value.toTensor();
    return part_of(is_host_number(z) ? z.to(the_device()) : z, which);
  }
  std::vector<Tensor> parts = value.toTensorVector();
  for (Tensor& z : parts) z = part_of(z.is_complex() ? z : z.to(at::promoteTypes(z.scalar_type(), type)), which);
  return parts;
}

BoxedKernel linear_form(const std::string& name) {
  return [&real = real_kernel(name), &schema = *schema_of(name)](Arguments arguments) {
    ScalarType type = at::kComplexHalf;
    for (const c10::IValue& first : arguments[0].isList() ? arguments[0].toListRef() : arguments.slice(0, 1)) {
      if (first.toTensor().is_complex()) type = first.toTensor().scalar_type();
    }
    const auto run = [&](int which) {
      std::vector<c10::IValue> own;
      for (const c10::Argument& argument : schema.arguments())
        own.push_back(part_of(argument, arguments[own.size()], which, type));
      return real(own)[0].toTensor();
    };
    const Tensor real_part = run(0);
    const Tensor imaginary_part = run(1);
    return Results{schema.is_mutable() ? arguments[0] : at::complex(real_part, imaginary_part)};
  };
}

// ---- Norms and tests for zero need only magnitudes

BoxedKernel magnitude_form(const std::string& name) {
  return [&real = real_kernel(name), dtype = schema_of(name)->argumentIndexWithName("dtype")](Arguments arguments) {
    std::vector<c10::IValue> own = arguments.vec();
    Tensor z = own[0].toTensor();
    if (dtype && !own[*dtype].isNone()) {
      const ScalarType type = std::exchange(own[*dtype], {}).toScalarType();
      expect(at::promoteTypes(z.scalar_type(), type) == type);
      z = z.to(type);
    }
    own[0] = z.abs();
    return real(own);
  };
}

void define_each(std::initializer_list<const char*> names, BoxedKernel (*form)(const std::string&)) {
  for (const char* name : names) define_with_variants(name, form(name), Domain::Complex);
}

// clang-format off
const bool kDefined = (
    define_each({"cat", "stack", "flip", "roll", "repeat", "tril", "triu", "channel_shuffle", "zero_", "fill_.Scalar",
                 "fill_.Tensor", "sum", "sum.dim_IntList", "mean", "mean.dim", "cumsum", "trace", "index.Tensor",
                 "index_select", "gather", "take", "masked_select", "masked_scatter", "_index_put_impl_", "put",
                 "scatter.src", "scatter.value", "scatter_add", "index_add", "index_copy", "index_fill.int_Scalar",
                 "index_fill.int_Tensor", "embedding", "constant_pad_nd", "reflection_pad1d", "reflection_pad2d",
                 "reflection_pad3d", "replication_pad1d", "replication_pad2d", "replication_pad3d",
                 "reflection_pad1d_backward", "reflection_pad2d_backward", "reflection_pad3d_backward",
                 "replication_pad1d_backward", "replication_pad2d_backward", "replication_pad3d_backward",
                 "slice_backward", "select_backward", "unfold_backward", "im2col", "col2im", "uniform_"}, linear_form),
    define_each({"all", "all.dim", "all.dims", "any", "any.dim", "any.dims", "count_nonzero.dim_IntList", "nonzero",
                 "nonzero_static", "linalg_vector_norm", "norm.ScalarOpt_dim", "norm.ScalarOpt_dim_dtype"},
                magnitude_form),
    true);
// clang-format on

// ---- Products take four real ones

using Product = Tensor (Tensor::*)(const Tensor&) const;

template <Product kProduct>
Tensor multiply(const Tensor& a, const Tensor& b) {
  expect(a.dtype() == b.dtype());
  const auto term = [&](int of_a, int of_b) { return (part_of(a, of_a).*kProduct)(part_of(b, of_b)); };
  return at::complex(term(0, 0) - term(1, 1), term(0, 1) + term(1, 0));
}

Tensor conjugate_dot(const Tensor& a, const Tensor& b) { return multiply<&Tensor::dot>(a.conj(), b); }

template <Product kProduct, bool kSumsBatch = false>
Tensor add_product(const Tensor& addend, const Tensor& a, const Tensor& b, const c10::Scalar& beta,
                   const c10::Scalar& alpha) {
  expect(addend.dtype() == a.dtype());
  Tensor product = multiply<kProduct>(a, b);
  if (kSumsBatch) product = product.sum(0);
  expect(at::is_expandable_to(addend.sizes(), product.sizes()));
  if (alpha.toComplexDouble() != 1.0) product = product * alpha;
  return beta.toComplexDouble() == 0.0 ? product : product.add(addend.resolve_conj(), beta);
}

// ---- Others

template <bool kRoot>
std::tuple<Tensor, Tensor> spread_and_mean(const Tensor& z, const std::optional<std::vector<int64_t>>& dims,
                                           const std::optional<c10::Scalar>& correction, bool keep_dims) {
  const at::OptionalIntArrayRef over = dims ? at::OptionalIntArrayRef(*dims) : std::nullopt;
  const Tensor variance =
      part_of(z, 0).var(over, correction, keep_dims) + part_of(z, 1).var(over, correction, keep_dims);
  return {kRoot ? variance.sqrt() : variance, z.mean(over, keep_dims)};
}

template <bool kRoot>
Tensor spread(const Tensor& z, const std::optional<std::vector<int64_t>>& dims,
              const std::optional<c10::Scalar>& correction, bool keep_dims) {
  return std::get<0>(spread_and_mean<kRoot>(z, dims, correction, keep_dims));
}

bool all_equal(const Tensor& a, const Tensor& b) { return a.sizes() == b.sizes() && (a == b).all().item().toBool(); }

Tensor sum_ignoring_nan(const Tensor& z, const std::optional<std::vector<int64_t>>& dims, bool keep_dims,
                        std::optional<ScalarType> type) {
  return z.masked_fill(z.isnan(), 0).sum(dims ? at::OptionalIntArrayRef(*dims) : std::nullopt, keep_dims, type);
}

// The next four ops run on PyTorch's CPU kernels, which lack the complex32 that CUDA's accept.

Tensor multiply_all(const Tensor& z, std::optional<ScalarType> type) {
  expect(type.value_or(z.scalar_type()) == at::kComplexHalf);
  return z.to(at::kComplexFloat).prod().to(at::kComplexHalf);
}

Tensor multiply_along(const Tensor& z, int64_t dim, bool keep_dim, std::optional<ScalarType> type) {
  expect(type.value_or(z.scalar_type()) == at::kComplexHalf);
  return z.to(at::kComplexFloat).prod(dim, keep_dim).to(at::kComplexHalf);
}

Tensor multiply_cumulatively(const Tensor& z, int64_t dim, std::optional<ScalarType> type) {
  expect(type.value_or(z.scalar_type()) == at::kComplexHalf);
  return z.to(at::kComplexFloat).cumprod(dim).to(at::kComplexHalf);
}

Tensor add_in_log_space(const Tensor& a, const Tensor& b) {
  expect(at::result_type(a, b) == at::kComplexHalf);
  return a.to(at::kComplexFloat).logaddexp(b.to(at::kComplexFloat)).to(at::kComplexHalf);
}

// The two parts share the variance.
Tensor normal(const Tensor& z, double mean, double deviation, const std::optional<at::Generator>& generator) {
  expect(!z.is_conj() && !z.is_neg());
  as_stored(z).normal_(mean, deviation / std::numbers::sqrt2, generator);
  return z;
}

const Definitions kOps{
    Domain::Complex,
    {
        {"mm", multiply<&Tensor::mm>},
        {"bmm", multiply<&Tensor::bmm>},
        {"mv", multiply<&Tensor::mv>},
        {"dot", multiply<&Tensor::dot>},
        {"vdot", conjugate_dot},
        {"addmm", add_product<&Tensor::mm>},
        {"baddbmm", add_product<&Tensor::bmm>},
        {"addbmm", add_product<&Tensor::bmm, true>},
        {"addmv", add_product<&Tensor::mv>},
        {"addr", add_product<&Tensor::outer>},
        {"var.correction", spread<false>},
        {"std.correction", spread<true>},
        {"var_mean.correction", spread_and_mean<false>},
        {"std_mean.correction", spread_and_mean<true>},
        {"equal", all_equal},
        {"nansum", sum_ignoring_nan},
        {"prod", multiply_all},
        {"prod.dim_int", multiply_along},
        {"cumprod", multiply_cumulatively},
        {"logaddexp", add_in_log_space},
        {"normal_", normal},
    },
};

}  // namespace
}  // namespace sinter::aten
