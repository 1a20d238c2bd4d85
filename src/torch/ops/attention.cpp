// Scaled dot-product attention. What the flash kernels do not take goes to PyTorch's formula, whose ops run here too.
#include "plan/attention.h"

#include <ATen/Context.h>
#include <ATen/SDPBackend.h>
#include <ATen/ScalarOps.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "tape/tape.h"
#include "torch/define.h"
#include "torch/ops/random.h"
#include "torch/ops/shapes.h"
#include "torch/record.h"
#include "torch/transforms.h"

namespace sinter::aten {
namespace {

// Heads lie side by side within each token, as the projections on both sides of attention want them.
Dims token_major() { return {0, 3, 1, 2, 4}; }

// Returns a tensor with the dimension order of `model` and a last dimension of `width`. These are the strides that
// PyTorch's meta functions give the op's results, and a traced graph's views depend on them.
Tensor allocate_like(const Tensor& model, int64_t width) {
  if (width == model.size(3)) return empty_ordered_like(model, model.scalar_type());
  const Dims sizes{model.size(0), model.size(1), model.size(2), width};
  const auto get_stride = [&](int64_t dim) { return model.stride(dim) == 0 ? INT64_MAX : model.stride(dim); };
  Dims order{3, 2, 1, 0};
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return get_stride(a) > get_stride(b); });
  return empty_strided(ref(sizes), ref(strides_in_order(sizes, order)), model.scalar_type());
}

bool is_same_size(const Tensor& a, const Tensor& b, int64_t dim) {
  return TORCH_GUARD_OR_FALSE(a.sym_size(dim).sym_eq(b.sym_size(dim)));
}

// Sizes are symbolic under torch.export and torch.compile, and this must not specialize the batch size or a length.
bool is_flash(const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& mask, double dropout) {
  for (const Tensor* x : {&q, &k, &v}) {
    if (x->is_nested() || x->dim() != 4 || x->scalar_type() != q.scalar_type() || !x->is_floating_point()) return false;
    if (TORCH_GUARD_OR_FALSE(x->sym_numel().sym_eq(0)) || !is_same_size(*x, q, 0)) return false;
    const std::optional<DType> dtype = kernel_dtype(x->scalar_type());
    if (!dtype) return false;
    const int64_t max_width = translating_errors(tape::capabilities).longest_head / bytes_of(widened(*dtype));
    if (!TORCH_GUARD_OR_FALSE(x->sym_size(3).sym_le(max_width))) return false;
  }
  if (present(mask)) {
    const std::array scores{q.sym_size(0), q.sym_size(1), q.sym_size(2), k.sym_size(2)};
    if (mask->dim() > 4) return false;
    for (int64_t dim = -mask->dim(); dim < 0; ++dim) {
      const c10::SymInt size = mask->sym_size(dim);
      if (!TORCH_GUARD_OR_FALSE(size.sym_eq(scores[4 + dim]).sym_or(size.sym_eq(1)))) return false;
    }
  }
  return is_same_size(q, k, 3) && is_same_size(k, v, 2) && is_same_size(k, v, 1) &&
         TORCH_GUARD_OR_FALSE((q.sym_size(1) % k.sym_size(1)).sym_eq(0)) && dropout >= 0 && dropout < 1;
}

// The fused op has only a first derivative in reverse mode, which torch.func may batch or differentiate later.
bool needs_decomposition(const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& mask) {
  const auto has_tangent = [](const Tensor& x) { return x._fw_grad(0).defined(); };
  return is_functorch_active() || has_tangent(q) || has_tangent(k) || has_tangent(v) ||
         (present(mask) && (has_tangent(*mask) || (mask->requires_grad() && c10::GradMode::is_enabled())));
}

int64_t choose_backend(const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& mask,
                       double dropout, bool causal, std::optional<double> /*scale*/, bool grouped) {
  const at::Context& context = at::globalContext();
  const bool allowed = context.userEnabledOverrideableSDP() || context.userEnabledFlashSDP();
  const bool flash = allowed && !(causal && present(mask)) && !needs_decomposition(q, k, v, mask) &&
                     is_flash(q, k, v, mask, dropout) && (grouped || is_same_size(q, k, 1));
  return static_cast<int64_t>(flash ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

// [batch, heads, ...] as [batch, key heads, query heads for each, ...].
Value by_group(Value x, int64_t key_heads, int64_t group) {
  const Dims rest = pick(x.shape(), range(2, x.rank()));
  const Value split = reshape(widen(x), join({x.size(0), key_heads, x.size(1) / key_heads}, rest));
  return broadcast(split, join({x.size(0), key_heads, group}, rest));
}

Attention attention_of(Value q, Value k, Value v, std::optional<Value> bias, Number scale, bool causal, bool drops,
                       Number stream, Number threshold, Number boost) {
  const DType dtype = widened(q.dtype());
  const auto grouped = [&](Value x) { return by_group(x, k.size(1), q.size(1) / k.size(1)); };
  const Dims scores{q.size(0), q.size(1), q.size(2), k.size(2)};
  Attention attention{grouped(q), grouped(k), grouped(v), scale.as(dtype), {}, {}, causal};
  if (bias) attention.bias = grouped(broadcast(cast(*bias, dtype), scores));
  if (drops) attention.keep = grouped(where(keeps(mask_bits(scores, stream), threshold), boost.as(dtype), 0));
  return attention;
}

double scale_of(const Tensor& q, std::optional<double> scale) { return scale.value_or(1 / std::sqrt(q.size(3))); }

// The stream is handed to the backward pass in the place of the Philox seed, in a tensor on the CPU.
auto attend(const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& bias, double dropout,
            bool causal, bool /*return_debug_mask*/, std::optional<double> scale) {
  TORCH_CHECK(is_flash(q, k, v, bias, dropout), "sinter: attention: the arguments do not fit the fused kernel");
  const Tensor output = allocate_like(q, v.size(3));
  const Tensor log_sum = empty(q.sizes().slice(0, 3), q.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
  const c10::Scalar stream = dropout > 0 ? draw_stream({}) : 0;
  const auto expansion = [](Value q, Value k, Value v, auto... rest) {
    const auto [output, log_sum] = attention_of(q, k, v, rest...).forward(token_major());
    const Dims rows = pick(q.shape(), {0, 1, 2});
    return std::vector{reshape(output, join(rows, {v.size(3)})), reshape(log_sum, rows)};
  };
  record("attention", Kind::Product, {output, log_sum}, expansion, q, k, v, bias, scale_of(q, scale), causal,
         dropout > 0, stream, keep_threshold(dropout), 1 / (1 - dropout));
  const Tensor seed = at::detail::scalar_tensor_static(stream, at::kLong, at::kCPU);
  return std::tuple(output, log_sum, Tensor(), Tensor(), q.size(2), k.size(2), seed, seed, Tensor());
}

auto attend_backward(const Tensor& gradient, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& bias,
                     std::array<bool, 4> wanted, const Tensor& output, const Tensor& log_sum,
                     const Tensor& /*starts_q*/, const Tensor& /*starts_k*/, int64_t /*longest_q*/,
                     int64_t /*longest_k*/, double dropout, bool causal, const Tensor& seed, const Tensor& /*offset*/,
                     std::optional<double> scale) {
  TORCH_CHECK(is_flash(q, k, v, bias, dropout) && !(wanted[3] && bias.defined()),
              "sinter: attention: the arguments do not fit the fused kernel");
  const Tensor dq = allocate_like(q, q.size(3));
  const Tensor dk = allocate_like(k, k.size(3));
  const Tensor dv = allocate_like(v, v.size(3));
  const auto expansion = [](Value gradient, Value output, Value log_sum, Value q, Value k, Value v, auto... rest) {
    const auto grouped = [&](Value x) { return by_group(x, k.size(1), q.size(1) / k.size(1)); };
    const auto [dq, dk, dv] =
        attention_of(q, k, v, rest...).backward({grouped(output), grouped(log_sum)}, grouped(gradient), token_major());
    return std::vector{reshape(dq, q.shape()), reshape(sum(dk, {2}), k.shape()), reshape(sum(dv, {2}), v.shape())};
  };
  record("attention_backward", Kind::Product, {dq, dk, dv}, expansion, gradient, output, log_sum, q, k, v,
         std::optional(bias), scale_of(q, scale), causal, dropout > 0, seed.item(), keep_threshold(dropout),
         1 / (1 - dropout));
  return std::tuple(dq, dk, dv, Tensor());
}

const Definitions kOps{
    {"_fused_sdp_choice", choose_backend},
    {"_scaled_dot_product_fused_attention_overrideable", attend},
    {"_scaled_dot_product_fused_attention_overrideable_backward", attend_backward},
};

}  // namespace
}  // namespace sinter::aten

namespace at::native {
REGISTER_PRIVATEUSE1_DISPATCH(_fused_sdp_choice_stub, &sinter::aten::choose_backend)
}  // namespace at::native
