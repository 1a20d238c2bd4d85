#include "torch/ops/window.h"

#include <algorithm>

#include "plan/graph.h"

namespace sinter::aten {
namespace {

Dims tail(const Dims& dims, int64_t from) { return {dims.begin() + from, dims.end()}; }

// Adds the coordinates of `count` dimensions that pass through unchanged, from dimension `first` of the result.
void pass_through(Coordinates& where, int64_t first, size_t count) {
  for (int64_t i = 0; i < static_cast<int64_t>(count); ++i) where.push_back(along(first + i));
}

// Puts zeros between the taps of one dimension, so that they are one element apart.
Value spread_taps(Value patches, int64_t dim, int64_t dilation) {
  Dims shape = patches.shape();
  Dims after(shape.size() + 1, 0);
  after[dim + 1] = dilation - 1;
  shape[dim] *= dilation;
  return reshape(pad(unsqueeze(patches, dim + 1), Dims(after.size(), 0), after), shape);
}

}  // namespace

Dims for_each_dim(const std::vector<int64_t>& given, int64_t rank) {
  expect(given.size() == 1 || std::ssize(given) == rank);
  return given.size() == 1 ? Dims(rank, given[0]) : Dims(given.begin(), given.end());
}

Value to_channels_last(Value x) { return permute(x, join(join({0}, range(2, x.rank())), {1})); }
Value from_channels_last(Value x) { return permute(x, join({0, x.rank() - 1}, range(1, x.rank() - 1))); }

Value with_adjacent_channels(Value x) {
  const plan::Node& node = plan::node_of(x);
  int64_t last = x.rank() - 1;
  while (last > 0 && node.shape[last] == 1) --last;
  return node.strides[last] <= 1 ? x : arrange(x, range(0, x.rank()));
}

void Window::slide_over(const Dims& size, bool ceil_mode) {
  image = size;
  positions.clear();
  for (int64_t i = 0; i < rank(); ++i) {
    expect(taps[i] > 0 && stride[i] > 0 && dilation[i] > 0 && padding[i] >= 0 && image[i] > 0);
    const int64_t room = image[i] + 2 * padding[i] - reach(i) + (ceil_mode ? stride[i] - 1 : 0);
    expect(room >= 0);
    // A window may hang over the end, but must not start in the padding there.
    const int64_t last = room / stride[i];
    positions.push_back(ceil_mode && last * stride[i] >= image[i] + padding[i] ? last : last + 1);
  }
}

Dims Window::packed() const { return join(join(join(join(join(taps, stride), padding), dilation), image), positions); }

Window Window::unpacked(const Dims& packed) {
  const int64_t rank = std::ssize(packed) / 6;
  const auto member = [&](int64_t i) { return pick(packed, range(i * rank, (i + 1) * rank)); };
  return {member(0), member(1), member(2), member(3), member(4), member(5)};
}

Value Window::unfold(Value x) const {
  const Dims rest = tail(x.shape(), 1 + rank());
  Coordinates where{along(0)};
  for (int64_t i = 0; i < rank(); ++i)
    where.push_back({-padding[i], {{1 + i, stride[i]}, {1 + rank() + i, dilation[i]}}, {}});
  pass_through(where, 1 + 2 * rank(), rest.size());
  return gather(x, join(join(join({x.size(0)}, positions), taps), rest), where);
}

Value Window::unfold_padded(Value x) const {
  Window inner = *this;
  Dims before(x.rank(), 0);
  Dims after = before;
  for (int64_t i = 0; i < rank(); ++i) {
    const int64_t span = (taps[i] - 1) * dilation[i];
    before[1 + i] = std::max<int64_t>(0, padding[i] - std::min<int64_t>(span, 0));
    after[1 + i] =
        std::max<int64_t>(0, (positions[i] - 1) * stride[i] + std::max<int64_t>(span, 0) - padding[i] + 1 - image[i]);
    inner.padding[i] -= before[1 + i];
  }
  const Value padded = pad(x, before, after);
  return inner.unfold(padded.id == x.id ? x : arrange(padded, range(0, x.rank())));
}

Value Window::at_each_tap(Value x) const {
  return reshape(x, join(join(pick(x.shape(), range(0, 1 + rank())), Dims(rank(), 1)), tail(x.shape(), 1 + rank())));
}

Value Window::reduce_taps(Op op, Value patches) const {
  const Dims shape = join(pick(patches.shape(), range(0, 1 + rank())), tail(patches.shape(), 1 + 2 * rank()));
  return reshape(sinter::reduce_taps(op, patches, tap_dims()), shape);
}

// With a stride s, write a place in the padded image as q * s + r. The taps that reach it are r + j * s, from the
// positions q - j. That needs no division and no test of a remainder.
Value Window::fold(Value patches) const {
  const Dims rest = tail(patches.shape(), 1 + 2 * rank());
  Coordinates where(1 + 2 * rank(), along(0));
  Dims places{patches.size(0)};  // batch, and (q, r) for each dimension
  Dims merged = places;
  Dims layers;  // j for each dimension
  Dims before(1 + rank() + rest.size(), 0);
  Dims after = before;
  for (int64_t i = 0; i < rank(); ++i) {
    const int64_t q = 1 + 2 * i;
    const int64_t j = 1 + 2 * rank() + i;
    const int64_t s = stride[i];
    if (s == 1) {
      places = join(places, {image[i], 1});
      layers.push_back(taps[i]);
      where[1 + i] = {padding[i], {{q, 1}, {j, -dilation[i]}}, {}};
      where[1 + rank() + i] = along(j);
    } else {
      if (dilation[i] > 1) patches = spread_taps(patches, 1 + rank() + i, dilation[i]);
      places = join(places, {ceil_div(image[i] + padding[i], s), s});
      layers.push_back(ceil_div(reach(i), s));
      where[1 + i] = {0, {{q, 1}, {j, -1}}, {}};
      where[1 + rank() + i] = {0, {{q + 1, 1}, {j, s}}, {}};
      before[1 + i] = -padding[i];
      after[1 + i] = image[i] + padding[i] - places[q] * s;
    }
    merged.push_back(places[q] * places[q + 1]);
  }
  pass_through(where, 1 + 3 * rank(), rest.size());
  const Dims layer_dims = range(1 + 2 * rank(), 1 + 3 * rank());
  Value total = sinter::reduce_taps(Op::Add, gather(patches, join(join(places, layers), rest), where), layer_dims);
  // A reader of a crop cannot split its coordinates into q and r, so the two must lie as one in memory.
  const bool is_cropped = !std::equal(image.begin(), image.end(), merged.begin() + 1);
  if (is_cropped) total = arrange(total, range(0, total.rank()));
  return pad(reshape(total, join(merged, rest)), before, after);
}

}  // namespace sinter::aten
