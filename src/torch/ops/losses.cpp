// Losses and their gradients.
#include <ATen/native/TypeProperties.h>

#include "torch/define.h"
#include "torch/ops/check_elements.h"
#include "torch/ops/formulas.h"
#include "torch/ops/losses.h"

namespace sinter::aten {
namespace {

// ---- Negative log likelihood. The classes run along dimension 1, or along the only dimension.

int64_t class_dim(int64_t rank) { return rank == 1 ? 0 : 1; }

// Checks the arguments, and gives the total that applies: a lone sample has no list of losses.
template <bool kImages>
Total check_likelihoods(const Tensor& x, const Tensor& target, const std::optional<Tensor>& weight, int64_t reduction) {
  expect(x.is_floating_point() && (kImages ? x.dim() == 4 : x.dim() == 1 || x.dim() == 2));
  expect(target.scalar_type() == at::kLong || (target.scalar_type() == at::kByte && !kImages));
  expect(x.dim() == 1 ? target.dim() <= 1 && target.numel() == 1
                      : dims_of(target.sizes()) == pick(dims_of(x.sizes()), other_dims({1}, x.dim())));
  const int64_t classes = x.size(class_dim(x.dim()));
  expect(classes > 0 || target.numel() == 0);
  expect(!present(weight) || (weight->sizes() == IntArrayRef(classes) && weight->scalar_type() == x.scalar_type()));
  return x.dim() == 1 && total_of(reduction) == Total::None ? Total::Sum : total_of(reduction);
}

// What the targets say about each sample, in the shape of x with one class.
struct Labels {
  Labels(Value x, Value target, OptionalValue class_weights, Number ignored) : dim(class_dim(x.rank())) {
    Dims shape = x.shape();
    shape[dim] = 1;
    target = cast(reshape(target, shape), DType::I64);
    counted = target != ignored.as(DType::I64);
    classes = cast(target, counting_type(x.size(dim)));
    weights =
        class_weights ? widen(gather(*class_weights, shape, {at_index(classes)})) : constant(1, widened(x.dtype()));
  }

  int64_t dim;
  Value counted;
  Value classes;
  Value weights;
};

template <bool kImages>
std::tuple<Tensor, Tensor> nll_loss(const Tensor& x, const Tensor& target, const std::optional<Tensor>& weight,
                                    int64_t reduction, int64_t ignored) {
  const Total total = check_likelihoods<kImages>(x, target, weight, reduction);
  const Tensor loss = empty(total == Total::None ? target.sizes() : IntArrayRef(), x.scalar_type());
  const Tensor total_weight = empty({}, x.scalar_type());
  const auto expansion = [](Value x, Value target, OptionalValue weight, Total total, Number ignored) {
    const Labels labels(x, target, weight, ignored);
    Coordinates chosen = identity(x.rank());
    chosen[labels.dim] = at_index(labels.classes);
    const Value likelihoods = widen(gather(x, labels.classes.shape(), chosen));
    const Value losses = where(labels.counted, -likelihoods * labels.weights, 0);
    if (total == Total::None) return std::vector{reshape(losses, target.shape()), losses.literal(0)};
    const Value total_weight = sum_of_all(where(labels.counted, labels.weights, 0));
    return std::vector{total == Total::Mean ? sum_of_all(losses) / total_weight : sum_of_all(losses), total_weight};
  };
  check_indices("nll_loss", target, 0, x.size(class_dim(x.dim())), Error::Kind::Index, ignored);
  record("nll_loss", kind_of(total), {loss, total_weight}, expansion, x, target, weight, total, c10::Scalar(ignored));
  return {loss, total_weight};
}

// A comparison in place of a scatter, so that it fuses into the backward pass of log_softmax.
template <bool kImages>
Tensor nll_loss_backward(const Tensor& grad, const Tensor& x, const Tensor& target, const std::optional<Tensor>& weight,
                         int64_t reduction, int64_t ignored, const Tensor& total_weight) {
  const Total total = check_likelihoods<kImages>(x, target, weight, reduction);
  expect(total == Total::None ? grad.sizes() == target.sizes() : grad.dim() <= 1 && grad.numel() == 1);
  expect(grad.scalar_type() == x.scalar_type() && total_weight.scalar_type() == x.scalar_type());
  expect(total_weight.numel() == 1);
  Tensor result = empty(x.sizes(), x.scalar_type());
  const auto expansion = [](Value grad, Value x, Value target, OptionalValue weight, Total total, Number ignored,
                            Value total_weight) {
    const Labels labels(x, target, weight, ignored);
    Value share = -widen(reshape(grad, total == Total::None ? labels.classes.shape() : Dims()));
    if (total == Total::Mean) share = share / widen(reshape(total_weight, {}));
    const Value chosen = placed(positions(x.size(labels.dim)), labels.dim, x.rank()) == labels.classes;
    return where(chosen, where(labels.counted, share * labels.weights, 0), 0);
  };
  record("nll_loss_backward", Kind::Exact, result, expansion, grad, x, target, weight, total, c10::Scalar(ignored),
         total_weight);
  return result;
}

// ---- Losses of the difference between prediction and target. `knee` is where a parabola turns into a line.

struct Squared {
  static constexpr const char* kName = "mse_loss";
  static constexpr const char* kBackwardName = "mse_loss_backward";
  static bool takes(double /*knee*/) { return true; }
  static Value loss(Value error, Value /*knee*/) { return error * error; }
  static Value slope(Value error, Value /*knee*/) { return 2 * error; }
};

struct SmoothL1 {
  static constexpr const char* kName = "smooth_l1_loss";
  static constexpr const char* kBackwardName = "smooth_l1_loss_backward";
  static bool takes(double knee) { return knee >= 0; }
  static Value loss(Value error, Value knee) {
    return where(abs(error) < knee, 0.5 * error * error / knee, abs(error) - 0.5 * knee);
  }
  static Value slope(Value error, Value knee) {
    return where(error <= -knee, -1, where(error >= knee, 1, error / knee));
  }
};

struct Huber {
  static constexpr const char* kName = "huber_loss";
  static constexpr const char* kBackwardName = "huber_loss_backward";
  static bool takes(double knee) { return knee > 0; }
  static Value loss(Value error, Value knee) {
    return where(abs(error) < knee, 0.5 * error * error, knee * (abs(error) - 0.5 * knee));
  }
  static Value slope(Value error, Value knee) { return minimum(maximum(error, -knee), knee); }
};

template <class Loss>
Tensor distance_loss(const Tensor& x, const Tensor& target, int64_t reduction, double knee) {
  const Total total = total_of(reduction);
  const ScalarType type = std::is_same_v<Loss, Huber> ? x.scalar_type() : at::native::result_type({x, target});
  expect(at::isFloatingType(type) && at::is_expandable_to(target.sizes(), x.sizes()) && Loss::takes(knee));
  Tensor result = total == Total::None ? empty_ordered_like(x, type) : empty({}, type);
  const auto expansion = [](Value x, Value target, Total total, Number knee, DType dtype) {
    return take_total(Loss::loss(cast(x, dtype) - cast(target, dtype), knee.as(dtype)), total);
  };
  record(Loss::kName, kind_of(total), result, expansion, x, target, total, knee, widened(dtype_of(type)));
  return result;
}

template <class Loss>
Tensor distance_loss_backward(const Tensor& grad, const Tensor& x, const Tensor& target, int64_t reduction,
                              double knee) {
  expect(x.is_floating_point() && at::is_expandable_to(target.sizes(), x.sizes()));
  expect(at::is_expandable_to(grad.sizes(), x.sizes()));
  Tensor result = empty(x.sizes(), x.scalar_type());
  const auto expansion = [](Value grad, Value input, Value target, Total total, Number knee) {
    const Value x = widen(input);
    return Loss::slope(x - cast(target, x.dtype()), knee.as(x.dtype())) * share_of(grad, x, total);
  };
  record(Loss::kBackwardName, Kind::Exact, result, expansion, grad, x, target, total_of(reduction), knee);
  return result;
}

Tensor mse_loss(const Tensor& x, const Tensor& target, int64_t reduction) {
  return distance_loss<Squared>(x, target, reduction, 0);
}

Tensor mse_loss_backward(const Tensor& grad, const Tensor& x, const Tensor& target, int64_t reduction) {
  return distance_loss_backward<Squared>(grad, x, target, reduction, 0);
}

// ---- Binary cross entropy

// PyTorch's bounds, which keep the loss and its gradient finite at probabilities of 0 and 1.
constexpr double kLowestLogarithm = -100;
constexpr double kLeastDenominator = 1e-12;

void expect_probabilities(const Tensor& x, const Tensor& target, const std::optional<Tensor>& weight) {
  expect(x.is_floating_point() && target.scalar_type() == x.scalar_type() && target.sizes() == x.sizes());
  expect(!present(weight) || (weight->is_floating_point() && at::is_expandable_to(weight->sizes(), x.sizes())));
}

void check_probabilities(const Tensor& x, const Tensor& target) {
  const auto outside = [](Value p) { return ~((p >= 0) & (p <= 1)); };
  check_elements("binary_cross_entropy", [] { return "all elements of input should be between 0 and 1."; }, outside, x);
  check_elements(
      "binary_cross_entropy", [] { return "all elements of target should be between 0 and 1."; }, outside, target);
}

Value weighted(Value x, OptionalValue weight) { return weight ? x * cast(*weight, x.dtype()) : x; }

Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, const std::optional<Tensor>& weight,
                            int64_t reduction) {
  expect_probabilities(x, target, weight);
  const Total total = total_of(reduction);
  Tensor result = total == Total::None ? empty_ordered_like(x, x.scalar_type()) : empty({}, x.scalar_type());
  const auto expansion = [](Value x, Value target, OptionalValue weight, Total total) {
    const Value log_no = maximum(log_one_plus(-widen(x)), kLowestLogarithm);
    const Value log_yes = maximum(log(widen(x)), kLowestLogarithm);
    return take_total(weighted((widen(target) - 1) * log_no - widen(target) * log_yes, weight), total);
  };
  check_probabilities(x, target);
  record("binary_cross_entropy", kind_of(total), result, expansion, x, target, weight, total);
  return result;
}

Tensor binary_cross_entropy_backward(const Tensor& grad, const Tensor& x, const Tensor& target,
                                     const std::optional<Tensor>& weight, int64_t reduction) {
  expect_probabilities(x, target, weight);
  expect(grad.scalar_type() == x.scalar_type() && at::is_expandable_to(grad.sizes(), x.sizes()));
  Tensor result = empty_ordered_like(x, x.scalar_type());
  const auto expansion = [](Value grad, Value input, Value target, OptionalValue weight, Total total) {
    const Value x = widen(input);
    return weighted(share_of(grad, x, total) * (x - widen(target)) / maximum((1 - x) * x, kLeastDenominator), weight);
  };
  record("binary_cross_entropy_backward", Kind::Exact, result, expansion, grad, x, target, weight, total_of(reduction));
  return result;
}

const Definitions kOps{
    {"nll_loss_forward", nll_loss<false>},
    {"nll_loss_backward", nll_loss_backward<false>},
    {"nll_loss2d_forward", nll_loss<true>},
    {"nll_loss2d_backward", nll_loss_backward<true>},
    {"mse_loss", mse_loss},
    {"mse_loss_backward", mse_loss_backward},
    {"smooth_l1_loss", distance_loss<SmoothL1>},
    {"smooth_l1_loss_backward", distance_loss_backward<SmoothL1>},
    {"huber_loss", distance_loss<Huber>},
    {"huber_loss_backward", distance_loss_backward<Huber>},
    {"binary_cross_entropy", binary_cross_entropy},
    {"binary_cross_entropy_backward", binary_cross_entropy_backward},
};

}  // namespace
}  // namespace sinter::aten
