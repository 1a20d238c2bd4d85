// The ops that nn.TransformerEncoderLayer and nn.MultiheadAttention call when they need no gradients.
#include <ATen/ops/_transformer_encoder_layer_fwd_native.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <torch/library.h>

#include <cmath>

#include "torch/define.h"
#include "torch/ops/formulas.h"

namespace sinter::aten {
namespace {

// True where a key is hidden, ready to broadcast against [batch, head, query, key]. Kind 1 has a row for each sample.
Tensor hidden_keys(const Tensor& mask, std::optional<int64_t> kind) {
  const Tensor hidden = mask.to(at::kBool);
  return kind == 1 && mask.dim() == 2 ? hidden.unsqueeze(1).unsqueeze(1) : hidden;
}

std::tuple<Tensor, Tensor> multi_head_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                                int64_t width, int64_t heads, const Tensor& in_weight,
                                                const Tensor& in_bias, const Tensor& out_weight, const Tensor& out_bias,
                                                const std::optional<Tensor>& mask, bool with_weights, bool averages,
                                                std::optional<int64_t> mask_kind) {
  expect(query.dim() == 3 && query.numel() > 0 && key.sizes() == query.sizes() && value.sizes() == query.sizes());
  expect(query.size(2) == width && heads > 0 && width % heads == 0);
  expect(in_weight.sizes().equals({3 * width, width}) && in_bias.sizes().equals({3 * width}));
  const auto project = [&](const Tensor& x, int64_t which) {
    const Tensor all =
        at::linear(x, in_weight.narrow(0, which * width, width), in_bias.narrow(0, which * width, width));
    return all.unflatten(2, {heads, width / heads}).transpose(1, 2);
  };
  const Tensor q = project(query, 0);
  const Tensor k = project(key, 1);
  const Tensor v = project(value, 2);
  const Tensor hidden = present(mask) ? hidden_keys(*mask, mask_kind) : Tensor();
  Tensor weights;
  Tensor mixed;
  if (with_weights) {
    const Tensor scores = q.matmul(k.mT()).div(std::sqrt(q.size(3)));
    weights = (hidden.defined() ? scores.masked_fill(hidden, -kInfinity) : scores).softmax(-1);
    mixed = weights.matmul(v);
  } else if (hidden.defined()) {
    // Unlike scaled_dot_product_attention, this op gives NaN for a query that sees no key.
    mixed = at::scaled_dot_product_attention(q, k, v, ~hidden).masked_fill(hidden.all(-1, true), kNaN);
  } else {
    mixed = at::scaled_dot_product_attention(q, k, v);
  }
  return {at::linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias),
          with_weights && averages ? weights.mean(1) : weights};
}

Tensor activated_product(const Tensor& addend, const Tensor& a, const Tensor& b, const c10::Scalar& beta,
                         const c10::Scalar& alpha, bool is_gelu) {
  const Tensor product = addend.addmm(a, b, beta, alpha);
  return is_gelu ? at::gelu(product) : product.relu();
}

const Definitions kOps{{"_native_multi_head_attention", multi_head_attention},
                       {"_addmm_activation", activated_product}};

// PyTorch's own kernel only calls other ops.
TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_transformer_encoder_layer_fwd", TORCH_FN(at::native::transformer_encoder_layer_forward));
}

}  // namespace
}  // namespace sinter::aten
