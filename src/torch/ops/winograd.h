// Winograd's F(2 x 2, 3 x 3) (Lavin and Gray, "Fast algorithms for convolutional neural networks", 2016): a tile of
// 2 x 2 results takes 16 products where the plain sum takes 36. Larger tiles would save more, but lose a decimal digit.
//
// Images are [batch, y, x, channel], and weights are [output channel, input channel, 3, 3].
#pragma once

#include "torch/ops/window.h"

namespace sinter::aten::winograd {

// Whether it can do such a convolution, and faster than the plain sum.
bool suits(const Window& window, int64_t batch, int64_t outputs, int64_t inputs);

Value forward(const Window& window, Value x, Value weight);
Value input_gradient(const Window& window, Value gradient, Value weight);
Value weight_gradient(const Window& window, Value x, Value gradient);

}  // namespace sinter::aten::winograd
