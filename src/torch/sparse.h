// Sparse tensors. Their indices and values are dense tensors on the device, and their arithmetic is a fallback.
#pragma once

#include "torch/tensor.h"

namespace sinter::aten {

Tensor values_of_sparse(const Tensor& sparse);
// Gives a sparse tensor on the device the shape and the elements of one on the CPU. With `keeps_values`, they are
// written into the values that it has, so that views of those see them.
void overwrite_sparse(const Tensor& destination, const Tensor& host, bool keeps_values);

}  // namespace sinter::aten
