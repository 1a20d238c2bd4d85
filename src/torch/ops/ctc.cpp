// Connectionist temporal classification (Graves and others, 2006), with one launch for each frame. A path's states are
// the labels with a blank before, between and after them.
#include <ATen/ops/tensor.h>

#include "torch/define.h"
#include "torch/ops/check_elements.h"
#include "torch/ops/formulas.h"
#include "torch/ops/shapes.h"
#include "torch/transfer.h"

namespace sinter::aten {
namespace {

using Sizes = std::vector<int64_t>;

// The logarithm of no chance at all. It is finite, so that differences of it are too.
constexpr double kNever = -1e30;

// The rows of the table of lengths, which has a column for each sample.
enum Length : uint8_t { kFrames, kLabels, kFirstLabel };

class Lattice {
 public:
  Lattice(Value log_chances, Value targets, Value lengths, int64_t states, Number blank)
      : state_(iota({lengths.size(1), states}, 1, DType::I32)),
        frames_(unsqueeze(select(lengths, 0, kFrames), 1)),
        last_(2 * unsqueeze(select(lengths, 0, kLabels), 1)) {
    const Value place = unsqueeze(select(lengths, 0, kFirstLabel), 1) + (state_ >> 1);
    const Value label = cast(gather(flatten(targets), state_.shape(), {at_index(place)}), DType::I32);
    classes = arrange(where(((state_ & 1) == 1) & (state_ < last_), label, blank.as(DType::I32)), {0, 1});
    const Value all = gather(log_chances, join({log_chances.size(0)}, state_.shape()), targets_of_states());
    emissions = arrange(where(state_ <= last_, maximum(widen(all), kNever), kNever), {0, 1, 2});
  }

  Coordinates targets_of_states() const { return {along(0), along(1), at_index(classes)}; }
  Value has_frame(Value frame) const { return frame < frames_; }

  // For each frame and state, the log of the chance of all paths from the start to it, or from it to the end.
  Value walk(bool forwards) const {
    const int64_t count = emissions.size(0);
    const auto earlier = [&](Value x, int by) { return slice(x, 1, forwards ? -by : by, x.size(1)); };
    const auto has_earlier = [&](int by) { return forwards ? state_ >= by : state_ + by <= last_; };
    const Value may_skip = arrange(has_earlier(2) & (earlier(classes, 2) != classes), {0, 1});
    Value latest =
        arrange(where(state_ == (forwards ? last_.literal(0) : last_), emissions.literal(0), kNever), {0, 1});
    std::vector<Value> frames(count);
    for (int64_t step = 0; step < count; ++step) {
      const int64_t frame = forwards ? step : count - 1 - step;
      const Value near = where(has_earlier(1), earlier(latest, 1), kNever);
      const Value far = where(may_skip, earlier(latest, 2), kNever);
      const Value peak = maximum(latest, maximum(near, far));
      const Value next =
          peak + log(exp(latest - peak) + exp(near - peak) + exp(far - peak)) + select(emissions, 0, frame);
      latest = arrange(where(has_frame(extent(frame, DType::I32)), maximum(next, kNever), latest), {0, 1});
      frames[frame] = unsqueeze(latest, 0);
    }
    return concat(frames, 0);
  }

  // From the last frame of a walk forwards.
  Value loss(Value ends) const {
    const Value at_end = where((state_ == last_) | (state_ + 1 == last_), ends, kNever);
    const Value peak = reduce(Op::Max, at_end, {1});
    return flatten(where(peak < kNever / 2, kInfinity, -(peak + log(sum(exp(at_end - peak), {1})))));
  }

  Value classes;    // [sample, state]
  Value emissions;  // [frame, sample, state]

 private:
  Value state_, frames_, last_;
};

// Checks the arguments, and gives the table of lengths.
Tensor lengths_of(const Tensor& x, const Tensor& targets, const Sizes& frames, const Sizes& labels, int64_t blank) {
  expect(x.dim() == 3 && x.numel() > 0 && x.is_floating_point() && x.element_size() >= 4 && blank >= 0 &&
         blank < x.size(2));
  expect(targets.scalar_type() == at::kLong || targets.scalar_type() == at::kInt);
  expect(std::ssize(frames) == x.size(1) && labels.size() == frames.size() && targets.numel() < INT32_MAX);
  expect(std::ranges::min(frames) >= 0 && std::ranges::max(frames) <= x.size(0) && std::ranges::min(labels) >= 0);
  Sizes table = frames;
  table.insert(table.end(), labels.begin(), labels.end());
  int64_t first = 0;
  for (const int64_t count : labels)
    table.push_back(std::exchange(first, first + (targets.dim() == 2 ? targets.size(1) : count)));
  expect(first == targets.numel() &&
         (targets.dim() == 1 || (targets.dim() == 2 && std::ranges::max(labels) <= targets.size(1))));
  return uploaded(at::tensor(table, at::kInt).view({3, -1}));
}

std::tuple<Tensor, Tensor> ctc_loss(const Tensor& x, const Tensor& given, const Sizes& frames, const Sizes& labels,
                                    int64_t blank) {
  const Tensor lengths = lengths_of(x, given, frames, labels, blank);
  const Tensor targets = given.to(the_device());
  const int64_t states = 2 * std::ranges::max(labels) + 1;
  const auto is_unknown = [](Value x, auto... rest) {
    const Value classes = Lattice(x, rest...).classes;
    return (classes < 0) | (classes >= extent(x.size(2), DType::I32));
  };
  check_elements(
      "ctc_loss", [] { return "a target is not one of the classes."; }, is_unknown, x, targets, lengths, states,
      c10::Scalar(blank));
  const std::array results{empty({x.size(1)}, x.scalar_type()),
                           empty({x.size(0), x.size(1), states}, x.scalar_type()).transpose(0, 1)};
  const auto expansion = [](const auto&... operands) {
    const Lattice lattice(operands...);
    const Value reached = lattice.walk(true);
    return std::vector{lattice.loss(select(reached, 0, reached.size(0) - 1)), transpose(reached, 0, 1)};
  };
  record("ctc_loss", Kind::Sum, results, expansion, x, targets, lengths, states, c10::Scalar(blank));
  return std::tuple_cat(results);
}

// As in PyTorch, it is the gradient for the logits that a log_softmax has turned into x.
Tensor ctc_loss_backward(const Tensor& grad, const Tensor& x, const Tensor& targets, const Sizes& frames,
                         const Sizes& labels, const Tensor& losses, const Tensor& reached, int64_t blank,
                         bool zeroes_infinity) {
  const Tensor lengths = lengths_of(x, targets, frames, labels, blank);
  const int64_t states = 2 * std::ranges::max(labels) + 1;
  expect(grad.sizes() == IntArrayRef(x.size(1)) && losses.sizes() == grad.sizes());
  expect(reached.sizes().equals({x.size(1), x.size(0), states}));
  Tensor result = empty(x.sizes(), x.scalar_type());
  const auto expansion = [](Value grad, Value losses, Value reached, bool zeroes_infinity, Value x, auto... rest) {
    const Lattice lattice(x, rest...);
    const Value loss = unsqueeze(losses, 1);
    const Value visits = exp(transpose(reached, 0, 1) + lattice.walk(false) - lattice.emissions + loss);
    const Value uses = scatter(filled(x.shape(), 0, x.dtype()), lattice.targets_of_states(), visits, Op::Add);
    const Value slope = where(loss == kInfinity, zeroes_infinity ? 0 : kNaN, (exp(x) - uses) * unsqueeze(grad, 1));
    return where(lattice.has_frame(iota({x.size(0), 1, 1}, 0, DType::I32)), slope, 0);
  };
  record("ctc_loss_backward", Kind::Sum, result, expansion, grad, losses, reached, zeroes_infinity, x,
         targets.to(the_device()), lengths, states, c10::Scalar(blank));
  return result;
}

const Definitions kOps{{"_ctc_loss", ctc_loss}, {"_ctc_loss_backward", ctc_loss_backward}};

}  // namespace
}  // namespace sinter::aten
