// Hinge losses over many classes. Scores are [sample, class], or one sample's alone.
#include "torch/define.h"
#include "torch/ops/losses.h"
#include "torch/ops/ordering.h"

namespace sinter::aten {
namespace {

Value as_samples(Value x) { return as_rows(x, std::max<int64_t>(x.rank() - 1, 0)); }

int64_t count_classes(const Tensor& x) {
  expect(x.is_floating_point() && x.dim() <= 2 && size_along(x, -1) > 0);
  return size_along(x, -1);
}

// Each sample's part of the total's gradient, as a column.
Value sample_shares(Value grad, Value scores, Total total) {
  return share_of(reshape(grad, {grad.numel(), 1}), slice(scores, 1, 0, 1), total) /
         extent(scores.size(1), scores.dtype());
}

Value total_over_samples(Value terms, Total total, const Dims& shape) {
  const Value losses = sum(terms, range(1, terms.rank())) / extent(terms.size(1), terms.dtype());
  return reshape(take_total(losses, total), shape);
}

// ---- One right class

struct Hinges {
  Hinges(Value x, Value target, OptionalValue weights, Number margin) : scores(widen(as_samples(x))) {
    const Value right = cast(reshape(target, {scores.size(0), 1}), DType::I32);
    is_right = iota(scores.shape(), 1, DType::I32) == right;
    const Value shortfall = margin.as(scores.dtype()) - take_in_rows(scores, right) + scores;
    excess = where(is_right | ~(shortfall > 0), 0, shortfall);
    weight = weights ? widen(gather(*weights, right.shape(), {at_index(right)})) : scores.literal(1);
  }

  Value scores, is_right, excess, weight;
};

// Says whether the hinges are squared.
bool check_hinges(const Tensor& x, const Tensor& target, const c10::Scalar& power,
                  const std::optional<Tensor>& weights) {
  const int64_t classes = count_classes(x);
  expect(target.scalar_type() == at::kLong && target.dim() <= 1 && target.numel() == x.numel() / classes);
  expect(!present(weights) || (weights->sizes() == IntArrayRef(classes) && weights->dtype() == x.dtype()));
  expect(power.equal(1) || power.equal(2));
  check_indices("multi_margin_loss", target, 0, classes, Error::Kind::Runtime);
  return power.equal(2);
}

Tensor multi_margin(const Tensor& x, const Tensor& target, const c10::Scalar& power, const c10::Scalar& margin,
                    const std::optional<Tensor>& weights, int64_t reduction) {
  const Total total = total_of(reduction);
  const bool squares = check_hinges(x, target, power, weights);
  Tensor result = empty(total == Total::None ? target.sizes() : IntArrayRef(), x.scalar_type());
  const auto expansion = [](bool squares, Total total, const Dims& shape, auto... operands) {
    const Hinges h(operands...);
    return total_over_samples((squares ? h.excess * h.excess : h.excess) * h.weight, total, shape);
  };
  record("multi_margin_loss", Kind::Sum, result, expansion, squares, total, result.sizes(), x, target, weights, margin);
  return result;
}

Tensor multi_margin_backward(const Tensor& grad, const Tensor& x, const Tensor& target, const c10::Scalar& power,
                             const c10::Scalar& margin, const std::optional<Tensor>& weights, int64_t reduction) {
  const Total total = total_of(reduction);
  expect(grad.numel() == (total == Total::None ? target.numel() : 1));
  const bool squares = check_hinges(x, target, power, weights);
  Tensor result = empty(x.sizes(), x.scalar_type());
  const auto expansion = [](Value grad, bool squares, Total total, Value x, auto... operands) {
    const Hinges h(x, operands...);
    const Value slope = squares ? 2 * h.excess : cast(h.excess > 0, h.excess.dtype());
    return reshape(where(h.is_right, -sum(slope, {1}), slope) * h.weight * sample_shares(grad, h.scores, total),
                   x.shape());
  };
  record("multi_margin_loss_backward", Kind::Sum, result, expansion, grad, squares, total, x, target, weights, margin);
  return result;
}

// ---- Several right classes, listed up to the first -1

struct Rivalry {
  Rivalry(Value x, Value target) : scores(widen(as_samples(x))) {
    const Value listed = cast(as_samples(target), DType::I32);
    const Value counts = cast(scan(Op::Min, listed, 1) >= 0, scores.dtype());
    mentions = scatter(filled(scores.shape(), 0, scores.dtype()), {along(0), at_index(listed)}, counts, Op::Add);
    shortfall = 1 - unsqueeze(scores, 2) + unsqueeze(scores, 1);
    weight = where((unsqueeze(mentions, 1) == 0) & (shortfall > 0), unsqueeze(mentions, 2), 0);
  }

  Value scores, mentions;
  Value shortfall, weight;  // [sample, right class, wrong class]
};

void check_labels(const Tensor& x, const Tensor& target) {
  const int64_t classes = count_classes(x);
  expect(target.scalar_type() == at::kLong);
  expect(x.dim() == 2 ? target.sizes() == x.sizes() : target.dim() <= 1 && target.numel() == classes);
  check_indices("multilabel_margin_loss", target, -1, classes, Error::Kind::Runtime);
}

std::tuple<Tensor, Tensor> multilabel_margin(const Tensor& x, const Tensor& target, int64_t reduction) {
  const Total total = total_of(reduction);
  check_labels(x, target);
  const Tensor loss = empty(x.sizes().slice(0, total == Total::None && x.dim() == 2 ? 1 : 0), x.scalar_type());
  const Tensor is_right = empty(target.sizes(), x.scalar_type());
  const auto expansion = [](Value x, Value target, Total total, const Dims& shape) {
    const Rivalry r(x, target);
    return std::vector{total_over_samples(where(r.weight > 0, r.weight * r.shortfall, 0), total, shape),
                       reshape(r.mentions > 0, target.shape())};
  };
  record("multilabel_margin_loss", Kind::Sum, {loss, is_right}, expansion, x, target, total, loss.sizes());
  return {loss, is_right};
}

Tensor multilabel_margin_backward(const Tensor& grad, const Tensor& x, const Tensor& target, int64_t reduction) {
  const Total total = total_of(reduction);
  expect(grad.numel() == (total == Total::None && x.dim() == 2 ? x.size(0) : 1));
  check_labels(x, target);
  Tensor result = empty(x.sizes(), x.scalar_type());
  const auto expansion = [](Value grad, Value x, Value target, Total total) {
    const Rivalry r(x, target);
    const Value slope = select(sum(r.weight, {1}), 1, 0) - select(sum(Rivalry(x, target).weight, {2}), 2, 0);
    return reshape(slope * sample_shares(grad, r.scores, total), x.shape());
  };
  record("multilabel_margin_loss_backward", Kind::Sum, result, expansion, grad, x, target, total);
  return result;
}

const Definitions kOps{
    {"multi_margin_loss", multi_margin},
    {"multi_margin_loss_backward", multi_margin_backward},
    {"multilabel_margin_loss_forward", multilabel_margin},
    {"multilabel_margin_loss_backward", multilabel_margin_backward},
};

}  // namespace
}  // namespace sinter::aten
