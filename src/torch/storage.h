// Resizing storages and tensors.
#pragma once

#include "torch/tensor.h"

namespace sinter::aten {

// Keeps the contents that still fit. The storage gets a new buffer, so instructions on the tape keep the old one.
void resize_storage(const c10::Storage& storage, size_t bytes);
// Sets a tensor's sizes and strides, and grows its storage if they need more.
void restride(const Tensor& tensor, IntArrayRef sizes, IntArrayRef strides);

}  // namespace sinter::aten
