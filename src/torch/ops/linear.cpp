// A linear layer as one op with one gradient. PyTorch's composite takes up to four nodes of autograd and a dozen calls,
// which cost a small model more than its arithmetic does.
#include <ATen/ops/linear_native.h>
#include <ATen/ops/linear_ops.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include <array>
#include <tuple>

#include "torch/ops/matmul.h"
#include "torch/record.h"
#include "torch/transforms.h"

namespace sinter::aten {
namespace {

using OptionalTensor = std::optional<Tensor>;
using Gradients = std::tuple<Tensor, Tensor, Tensor>;

bool fits(const Tensor& x, const Tensor& weight, const OptionalTensor& bias) {
  const auto is_alike = [&](const Tensor& other) {
    return is_plain_tensor(other) && other.scalar_type() == x.scalar_type();
  };
  return is_plain_tensor(x) && x.is_floating_point() && kernel_dtype(x.scalar_type()) && x.dim() > 0 && x.numel() > 0 &&
         is_alike(weight) && weight.dim() == 2 && weight.size(0) > 0 && weight.size(1) == x.size(-1) &&
         (!present(bias) || (is_alike(*bias) && bias->sizes() == IntArrayRef(weight.size(0))));
}

Value as_rows(Value x) { return reshape(x, {x.numel() / x.size(x.rank() - 1), x.size(x.rank() - 1)}); }

Tensor linear(const Tensor& x, const Tensor& weight, const OptionalTensor& bias) {
  if (!fits(x, weight, bias)) return at::native::linear(x, weight, bias);
  Dims sizes = dims_of(x.sizes());
  sizes.back() = weight.size(0);
  const Tensor result = empty(ref(sizes), x.scalar_type());
  const auto expansion = [](Value x, Value weight, std::optional<Value> bias) {
    Dims shape = x.shape();
    shape.back() = weight.size(0);
    return reshape(biased_product(as_rows(x), transpose(weight, 0, 1), bias), shape);
  };
  record("linear", Kind::Product, {result}, expansion, x, weight, bias);
  return result;
}

// In ops that can be differentiated and batched in their turn.
Gradients composite_backward(const Tensor& x, const Tensor& gradient, const Tensor& weight,
                             std::array<bool, 3> wanted) {
  const Tensor rows = gradient.reshape({-1, weight.size(0)});
  return {wanted[0] ? gradient.matmul(weight) : Tensor(),
          wanted[1] ? rows.t().mm(x.reshape({-1, weight.size(1)})) : Tensor(), wanted[2] ? rows.sum(0) : Tensor()};
}

Gradients linear_backward(const Tensor& x, const Tensor& gradient, const Tensor& weight, std::array<bool, 3> wanted) {
  if (c10::GradMode::is_enabled() || !fits(x, weight, {}) || !is_plain_tensor(gradient) ||
      gradient.dtype() != x.dtype()) {
    return composite_backward(x, gradient, weight, wanted);
  }
  TORCH_CHECK(gradient.numel() == x.numel() / weight.size(1) * weight.size(0) && gradient.size(-1) == weight.size(0),
              "sinter: linear_backward: a gradient of shape ", gradient.sizes(), " does not fit");
  const std::array results{wanted[0] ? empty(x.sizes(), x.scalar_type()) : Tensor(),
                           wanted[1] ? empty(weight.sizes(), x.scalar_type()) : Tensor(),
                           wanted[2] ? empty({weight.size(0)}, x.scalar_type()) : Tensor()};
  const auto expansion = [](Value gradient, Value x, Value weight) {
    const Value rows = as_rows(gradient);
    return std::vector{reshape(biased_product(rows, weight, {}), x.shape()),
                       biased_product(transpose(rows, 0, 1), as_rows(x), {}), select(sum(widen(rows), {0}), 0, 0)};
  };
  record("linear_backward", Kind::Product, results, expansion, gradient, x, weight);
  return std::tuple_cat(results);
}

// PyTorch has the op's derivative for nested tensors, and lends it to any call that comes with their key.
Tensor differentiable_linear(c10::DispatchKeySet keys, const Tensor& x, const Tensor& weight,
                             const OptionalTensor& bias) {
  using c10::DispatchKey;
  const c10::DispatchKeySet modes = c10::impl::tls_local_dispatch_key_set().included_;
  if (!c10::default_included_set.isSupersetOf(modes) || !fits(x, weight, bias))
    return at::native::linear(x, weight, bias);
  return at::_ops::linear::redispatch((keys & c10::after_autograd_keyset).add(DispatchKey::AutogradNestedTensor), x,
                                      weight, bias);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("linear", TORCH_FN(linear));
  library.impl("linear_backward", TORCH_FN(linear_backward));
}
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("linear", TORCH_FN(differentiable_linear));
  library.impl("linear_backward", TORCH_FN(linear_backward));
}
TORCH_LIBRARY_IMPL(aten, Batched, library) { library.impl("linear_backward", TORCH_FN(composite_backward)); }
TORCH_LIBRARY_IMPL(aten, FuncTorchBatchedDecomposition, library) {
  library.impl("linear_backward", TORCH_FN(composite_backward));
}

}  // namespace
}  // namespace sinter::aten
