// Moving tensors' bits to, from and within the device, for every dtype. Nothing here checks for overlap.
#pragma once

#include "torch/tensor.h"

namespace sinter::aten {

// Whether equal bits mean equal values in the two: the same dtype, and the same conjugate and negative flags.
bool same_encoding(const Tensor& a, const Tensor& b);
// Gives `tensor` the conjugate and negative flags of `model`.
Tensor with_flags_of(const Tensor& model, Tensor tensor);

// Records a copy between device tensors of the same encoding. The source is broadcast.
void copy_bits(const Tensor& destination, const Tensor& source);
// Copies from the CPU, converting and broadcasting. It takes the values now, and never runs the tape.
void upload(const Tensor& destination, const Tensor& host);
// Copies to the CPU, converting and broadcasting.
void download(const Tensor& host, const Tensor& source);

// Copies with the original's dtype, flags and strides.
Tensor uploaded(const Tensor& host);
Tensor downloaded(const Tensor& source);

}  // namespace sinter::aten
