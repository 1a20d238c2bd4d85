// Resizing with interpolation, one dimension at a time. The host lists which inputs each output mixes, and the gradient
// is the same mixing by the transposed list.
#include <ATen/EmptyTensor.h>

#include <cmath>
#include <numbers>

#include "torch/define.h"
#include "torch/ops/shapes.h"
#include "torch/transfer.h"

namespace sinter::aten {
namespace {

using Sizes = std::vector<int64_t>;
using Scale = std::optional<double>;

enum class Filter : uint8_t { Linear, Cubic, SmoothLinear, SmoothCubic, Lanczos, Area, AreaGrowing };

struct Tap {
  int64_t output, input;
  double weight;
};

double cubic(double distance, double a) {
  const double x = std::abs(distance);
  return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

double smooth_weight(Filter filter, double distance) {
  if (filter == Filter::SmoothLinear) return std::max(1 - std::abs(distance), 0.0);
  if (filter == Filter::SmoothCubic) return cubic(distance, -0.5);
  const double angle = distance * std::numbers::pi;
  return std::abs(distance) >= 3 ? 0 : angle == 0 ? 1 : 3 * std::sin(angle) * std::sin(angle / 3) / (angle * angle);
}

// One dimension. Positions are computed in `Real`, as PyTorch does it, since their rounding shows in the result.
template <class Real>
class Axis {
 public:
  Axis(int64_t from, int64_t to, Scale scale, bool aligns_corners) : from_(from), to_(to), aligns_(aligns_corners) {
    step_ = scale.value_or(0) > 0 ? static_cast<Real>(1 / *scale) : static_cast<Real>(from) / static_cast<Real>(to);
    if (aligns_corners) step_ = to > 1 ? static_cast<Real>(from - 1) / static_cast<Real>(to - 1) : 0;
  }

  std::vector<Tap> taps(Filter filter) && {
    for (int64_t i = 0; i < to_; ++i) {
      if (filter >= Filter::Area) {
        filter == Filter::Area ? add_covered(i) : add_straddled(i);
      } else {
        filter >= Filter::SmoothLinear ? add_smoothed(i, filter) : add_neighbours(i, filter);
      }
    }
    return std::move(taps_);
  }

 private:
  void add(int64_t output, int64_t input, double weight) {
    taps_.push_back({output, std::clamp<int64_t>(input, 0, from_ - 1), weight});
  }

  void add_neighbours(int64_t i, Filter filter) {
    if (filter == Filter::Linear && from_ == to_) return add(i, i, 1);
    Real point = aligns_ ? step_ * static_cast<Real>(i) : std::fma(step_, static_cast<Real>(i) + Real(0.5), Real(-0.5));
    if (filter == Filter::Linear) point = std::max(point, Real(0));
    const int64_t left = std::min(static_cast<int64_t>(std::floor(point)), from_ - 1);
    const double past = std::clamp<double>(point - static_cast<Real>(left), 0, 1);
    if (filter == Filter::Linear) return add(i, left, 1 - past), add(i, left + 1, past);
    for (int tap = -1; tap <= 2; ++tap) add(i, left + tap, cubic(past - tap, -0.75));
  }

  // When shrinking, the filter is stretched over all the inputs that an output stands for.
  void add_smoothed(int64_t i, Filter filter) {
    if (from_ == to_) return add(i, i, 1);
    const double stretch = std::max<double>(step_, 1);
    const double reach = stretch * (filter == Filter::SmoothLinear ? 1 : filter == Filter::SmoothCubic ? 2 : 3);
    const double center = static_cast<Real>(step_ * (static_cast<double>(i) + 0.5));
    const int64_t end = std::min(static_cast<int64_t>(std::floor(center + reach + 0.5)), from_);
    const size_t first = taps_.size();
    double total = 0;
    for (int64_t j = std::max<int64_t>(static_cast<int64_t>(std::floor(center - reach + 0.5)), 0); j < end; ++j) {
      add(i, j, smooth_weight(filter, (static_cast<double>(j) + 0.5 - center) / stretch));
      total += taps_.back().weight;
    }
    for (size_t tap = first; tap < taps_.size() && total != 0; ++tap) taps_[tap].weight /= total;
  }

  // OpenCV's INTER_AREA leaves out slivers of an input.
  void add_covered(int64_t i) {
    const double begin = static_cast<double>(i) * step_;
    const double end = std::min<double>(begin + step_, static_cast<double>(from_));
    for (auto j = static_cast<int64_t>(begin); static_cast<double>(j) < end; ++j) {
      const double share = std::min(end, static_cast<double>(j + 1)) - std::max(begin, static_cast<double>(j));
      if (share > 1e-3) add(i, j, share / (end - begin));
    }
  }

  void add_straddled(int64_t i) {
    const double left = std::floor(static_cast<double>(i) * step_);
    const double beyond = std::max(static_cast<float>(static_cast<double>(i + 1) - (left + 1) / step_), 0.0F);
    const double past = beyond - std::floor(beyond);
    add(i, static_cast<int64_t>(left), 1 - past);
    add(i, static_cast<int64_t>(left) + 1, past);
  }

  int64_t from_, to_;
  bool aligns_;
  Real step_;
  std::vector<Tap> taps_;
};

// Mixes along `dim` into `length` elements. Its tables are [tap, output], with -1 where an output has fewer taps.
Tensor mix(const Tensor& x, int64_t dim, int64_t length, const std::vector<Tap>& taps, ScalarType type) {
  std::vector<int64_t> counts(length);
  for (const Tap& tap : taps) ++counts[tap.output];
  const int64_t most = std::max<int64_t>(std::ranges::max(counts), 1);
  const Tensor inputs = Tensor(at::detail::empty_cpu({most, length}, at::kInt)).fill_(-1);
  const Tensor weights = Tensor(at::detail::empty_cpu({most, length}, at::kDouble)).zero_();
  auto* const input_of = inputs.data_ptr<int32_t>();
  auto* const weight_of = weights.data_ptr<double>();
  for (const auto& [output, input, weight] : taps) {
    const int64_t place = --counts[output] * length + output;
    input_of[place] = static_cast<int32_t>(input);
    weight_of[place] = weight;
  }
  Dims shape = dims_of(x.sizes());
  shape[dim] = length;
  Tensor result = empty(ref(shape), type, x.suggest_memory_format());
  const auto expansion = [](Value x, int64_t dim, Value inputs, Value weights) {
    // In memory order, so that the innermost dimension stays so.
    const Dims order = layout_of(x);
    const int64_t own = std::ranges::find(order, dim) - order.begin();
    Dims table(1 + x.rank(), 1);
    table[0] = inputs.size(0);
    table[1 + own] = inputs.size(1);
    Dims shape = join({table[0]}, pick(x.shape(), order));
    shape[1 + own] = table[1 + own];
    Coordinates from(x.rank());
    Dims back(x.rank(), 0);
    for (int64_t i = 0; i < x.rank(); ++i) {
      from[order[i]] = i == own ? at_index(reshape(inputs, table)) : along(1 + i);
      back[order[i]] = i;
    }
    const Value terms = where(reshape(inputs, table) < 0, 0, widen(gather(x, shape, from))) * reshape(weights, table);
    return permute(select(reduce_taps(Op::Add, terms, {0}), 0, 0), back);
  };
  const ScalarType wide = x.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  record("resample", Kind::Sum, result, expansion, x, dim, uploaded(inputs), uploaded(weights.to(wide)));
  return result;
}

// From the shape `from` to the space `to`, or the gradient of that.
Tensor resample(Tensor x, IntArrayRef from, IntArrayRef to, Filter filter, bool aligns_corners,
                const std::vector<Scale>& scales, bool is_backward) {
  const auto rank = std::ssize(scales);
  expect(x.is_floating_point() && std::ssize(from) == rank + 2 && std::ssize(to) == rank && from[1] > 0);
  expect(!is_backward || x.sizes() == ref(join(dims_of(from.slice(0, 2)), dims_of(to))));
  for (int64_t i = 0; i < rank; ++i)
    expect(std::min(from[2 + i], to[i]) > 0 && std::max(from[2 + i], to[i]) < INT32_MAX);
  dtype_of(x.scalar_type());
  const ScalarType type = x.scalar_type();
  // The last dimension is read element by element, so it goes while the tensor is smallest.
  const bool grows = (product(dims_of(to)) > product(dims_of(from.slice(2)))) != is_backward;
  for (int64_t turn = 0; turn < rank; ++turn) {
    const int64_t i = grows ? rank - 1 - turn : turn;
    std::vector<Tap> taps = type == at::kDouble || filter >= Filter::Area
                                ? Axis<double>(from[2 + i], to[i], scales[i], aligns_corners).taps(filter)
                                : Axis<float>(from[2 + i], to[i], scales[i], aligns_corners).taps(filter);
    for (Tap& tap : taps) {
      if (is_backward) std::swap(tap.input, tap.output);
    }
    const ScalarType kept = turn + 1 == rank || type == at::kDouble ? type : at::kFloat;
    x = mix(x, 2 + i, is_backward ? from[2 + i] : to[i], taps, kept);
  }
  return x;
}

template <Filter kFilter, class... Scales>
Tensor resize(const Tensor& x, const Sizes& to, bool aligns_corners, Scales... scales) {
  return resample(x, x.sizes(), to, kFilter, aligns_corners, {scales...}, false);
}

template <Filter kFilter, class... Scales>
Tensor resize_backward(const Tensor& grad, const Sizes& to, const Sizes& from, bool aligns_corners, Scales... scales) {
  return resample(grad, from, to, kFilter, aligns_corners, {scales...}, true);
}

Tensor resize_by_area(const Tensor& x, const Sizes& to, Scale down, Scale across) {
  expect(x.dim() == 4 && to.size() == 2);
  const auto grows = [&](Scale scale, int i) { return scale.value_or(0) > 0 ? *scale > 1 : to[i] > x.size(2 + i); };
  const Filter filter = grows(down, 0) || grows(across, 1) ? Filter::AreaGrowing : Filter::Area;
  return resample(x, x.sizes(), to, filter, false, {down, across}, false);
}

const Definitions kOps{
    {"upsample_linear1d", resize<Filter::Linear, Scale>},
    {"upsample_bilinear2d", resize<Filter::Linear, Scale, Scale>},
    {"upsample_trilinear3d", resize<Filter::Linear, Scale, Scale, Scale>},
    {"upsample_bicubic2d", resize<Filter::Cubic, Scale, Scale>},
    {"_upsample_bilinear2d_aa", resize<Filter::SmoothLinear, Scale, Scale>},
    {"_upsample_bicubic2d_aa", resize<Filter::SmoothCubic, Scale, Scale>},
    {"_upsample_lanczos2d_aa", resize<Filter::Lanczos, Scale, Scale>},
    {"_upsample_inter_area2d", resize_by_area},
    {"upsample_linear1d_backward", resize_backward<Filter::Linear, Scale>},
    {"upsample_bilinear2d_backward", resize_backward<Filter::Linear, Scale, Scale>},
    {"upsample_trilinear3d_backward", resize_backward<Filter::Linear, Scale, Scale, Scale>},
    {"upsample_bicubic2d_backward", resize_backward<Filter::Cubic, Scale, Scale>},
    {"_upsample_bilinear2d_aa_backward", resize_backward<Filter::SmoothLinear, Scale, Scale>},
    {"_upsample_bicubic2d_aa_backward", resize_backward<Filter::SmoothCubic, Scale, Scale>},
    {"_upsample_lanczos2d_aa_backward", resize_backward<Filter::Lanczos, Scale, Scale>},
};

}  // namespace
}  // namespace sinter::aten
