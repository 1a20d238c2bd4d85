// Sliding windows, which convolution and pooling are made of. Images here are channels-last: [batch, space...,
// rest...].
#pragma once

#include <vector>

#include "plan/value.h"
#include "torch/tensor.h"

namespace sinter::aten {

// One number for each spatial dimension in each member.
struct Window {
  Dims taps, stride, padding, dilation;
  Dims image;      // the size of what it slides over
  Dims positions;  // how many places it stops at

  int64_t rank() const { return std::ssize(taps); }
  int64_t reach(int64_t dim) const { return (taps[dim] - 1) * dilation[dim] + 1; }
  // The dimensions of the taps in what `unfold` gives.
  Dims tap_dims() const { return range(1 + rank(), 1 + 2 * rank()); }

  // Counts the positions over an image of this size. Declines a window that is malformed or does not fit.
  void slide_over(const Dims& size, bool ceil_mode = false);
  // As attributes of an instruction.
  Dims packed() const;
  static Window unpacked(const Dims& packed);

  // [batch, image..., rest...] to [batch, positions..., taps..., rest...], with zeros for the padding.
  Value unfold(Value x) const;
  // The same from a padded copy of x, so that no read needs a bound.
  Value unfold_padded(Value x) const;
  // The transpose of unfold: each element of the image gets the sum of the taps that cover it.
  Value fold(Value patches) const;
  // [batch, positions..., rest...], made ready to broadcast against patches.
  Value at_each_tap(Value x) const;
  // Reduces the taps away.
  Value reduce_taps(Op op, Value patches) const;
};

// An argument that gives one number for all dimensions, or one for each.
Dims for_each_dim(const std::vector<int64_t>& given, int64_t rank);

Value to_channels_last(Value x);
Value from_channels_last(Value x);
// A channels-last image that several taps will read, copied first if its channels lie apart in memory.
Value with_adjacent_channels(Value x);

}  // namespace sinter::aten
