// Products of matrices and vectors.
#include "torch/ops/matmul.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/eye.h>

#include "torch/define.h"
#include "torch/ops/operands.h"
#include "torch/record.h"

namespace sinter::aten {
namespace {

enum class Factor : uint8_t { Zero, One, Other };

Factor factor_of(const c10::Scalar& number, ScalarType type) {
  expect(!number.isComplex() && (at::isFloatingType(type) || number.isIntegral(false)));
  if (number.toDouble() == 0) return Factor::Zero;
  return number.toDouble() == 1 ? Factor::One : Factor::Other;
}

// a's last dimension against b's first after the batch. Either may be a vector.
Value multiply(Value a, Value b) {
  const int64_t batch_rank = b.rank() == 3 ? 1 : 0;
  if (is_float(a.dtype()) && b.rank() > 1) return contract(widen(a), widen(b), batch_rank);
  const int64_t k = a.rank() - 1;
  if (b.rank() == 1) return select(sum(widen(a) * widen(b), {k}), k, 0);
  return select(sum(unsqueeze(a, k + 1) * unsqueeze(b, batch_rank), {k}), k, 0);
}

bool is_for_library(Value a, Value b) { return b.rank() > 1 && suits_library(a.numel() * b.size(b.rank() - 1)); }

// A library's product takes no epilogue, so its result is stored as the op gives it.
Value finished(Value result, Value a, Value b) {
  return is_for_library(a, b) ? arrange(cast(result, a.dtype()), range(0, result.rank())) : result;
}

Dims product_sizes(const Tensor& a, int64_t a_rank, const Tensor& b, int64_t b_rank) {
  expect(a.dim() == a_rank && b.dim() == b_rank && a.scalar_type() == b.scalar_type() && a.scalar_type() != at::kBool);
  expect(a.size(-1) == b.size(b_rank == 3 ? 1 : 0) && (b_rank < 3 || a.size(0) == b.size(0)));
  Dims sizes = dims_of(a.sizes().slice(0, a_rank - 1));
  if (b_rank > 1) sizes.push_back(b.size(-1));
  return sizes;
}

template <int kRankOfA, int kRankOfB>
Tensor plain_product(const Tensor& a, const Tensor& b) {
  const Tensor result = empty(ref(product_sizes(a, kRankOfA, b, kRankOfB)), a.scalar_type());
  record("matmul", Kind::Product, {result}, [](Value a, Value b) { return finished(multiply(a, b), a, b); }, a, b);
  return result;
}

// beta * addend + alpha * a x b, where a factor of zero hides even NaN.
Tensor added_product(const Dims& sizes, const Tensor& addend, const Tensor& a, const Tensor& b, const c10::Scalar& beta,
                     const c10::Scalar& alpha) {
  expect(addend.scalar_type() == a.scalar_type() && at::is_expandable_to(addend.sizes(), ref(sizes)));
  const Tensor result = empty(ref(sizes), a.scalar_type());
  const auto expansion = [](Value addend, Value a, Value b, Number beta, Factor beta_is, Number alpha, Factor alpha_is,
                            bool sums_batch) {
    const auto scaled = [](Value x, Number number, Factor factor) {
      if (factor == Factor::Zero) return x.literal(0);
      return factor == Factor::One ? x : x * number.as(x.dtype());
    };
    Value product = multiply(a, b);
    if (sums_batch) product = select(sum(product, {0}), 0, 0);
    product = scaled(product, alpha, alpha_is);
    if (beta_is == Factor::Zero) return finished(product, a, b);
    if (is_for_library(a, b) && addend.rank() == 1) addend = in_own_memory(addend);
    return finished(product + scaled(widen(addend), beta, beta_is), a, b);
  };
  record("addmm", Kind::Product, {result}, expansion, addend, a, b, beta, factor_of(beta, a.scalar_type()), alpha,
         factor_of(alpha, a.scalar_type()), a.dim() == 3 && sizes.size() == 2);
  return result;
}

template <int kRankOfA, int kRankOfB, bool kSumsBatch = false>
Tensor add_product(const Tensor& addend, const Tensor& a, const Tensor& b, const c10::Scalar& beta,
                   const c10::Scalar& alpha) {
  Dims sizes = product_sizes(a, kRankOfA, b, kRankOfB);
  if (kSumsBatch) sizes.erase(sizes.begin());
  return added_product(sizes, addend, a, b, beta, alpha);
}

Tensor addr(const Tensor& addend, const Tensor& a, const Tensor& b, const c10::Scalar& beta, const c10::Scalar& alpha) {
  expect(a.dim() == 1 && b.dim() == 1 && alpha.toComplexDouble() != 0.0);
  return add_product<2, 2>(addend, a.unsqueeze(1), b.unsqueeze(0), beta, alpha);
}

// Halves each matrix until its norm is at most 1, sums Taylor's series, and squares as often. The number of squarings
// costs a read.
Tensor matrix_exp(const Tensor& x) {
  expect((x.is_floating_point() || x.is_complex()) && x.dim() >= 2 && x.size(-1) == x.size(-2));
  if (x.numel() == 0) return x.clone();
  const Tensor wide = x.to(wide_type(x.scalar_type()));
  const Tensor halvings = wide.abs().sum(-2, true).amax(-1, true).log2().ceil().clamp_min(0).nan_to_num(0, 0);
  const Tensor small = wide * (-halvings).exp2();
  const Tensor identity = at::eye(x.size(-1), halvings.options());
  Tensor total = identity;
  for (int k = halvings.scalar_type() == at::kDouble ? 18 : 11; k > 0; --k)
    total = identity + small.matmul(total.to(small.dtype())) / k;
  const int64_t most = halvings.max().item().toLong();
  for (int64_t done = 0; done < most; ++done) total = total.matmul(total).where(halvings > done, total);
  return total.to(x.scalar_type());
}

const Definitions kOps{
    {"linalg_matrix_exp", matrix_exp},
    {"mm", plain_product<2, 2>},
    {"bmm", plain_product<3, 3>},
    {"mv", plain_product<2, 1>},
    {"dot", plain_product<1, 1>},
    {"vdot", plain_product<1, 1>},
    {"addmm", add_product<2, 2>},
    {"baddbmm", add_product<3, 3>},
    {"addbmm", add_product<3, 3, true>},
    {"addmv", add_product<2, 1>},
    {"addr", addr},
};

}  // namespace

Value biased_product(Value a, Value b, std::optional<Value> bias) {
  const Value product = multiply(a, b);
  if (!bias) return finished(product, a, b);
  return finished(product + widen(is_for_library(a, b) ? in_own_memory(*bias) : *bias), a, b);
}

}  // namespace sinter::aten
