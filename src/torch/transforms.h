// Detects PyTorch's transforms. A fused op has one backward formula and one kernel, so under a transform that needs
// more, such as forward-mode AD, vmap or tracing with symbolic shapes, it is decomposed into standard ATen ops.
#pragma once

#include "torch/tensor.h"

namespace sinter::aten {

// Returns whether `tensor` is a dense tensor on the device that is no subclass, fake tensor or functorch wrapper, and
// has no lazy flag and no forward-mode tangent.
bool is_plain_tensor(const Tensor& tensor);

// Returns whether the call is inside a torch.func transform.
bool is_functorch_active();

}  // namespace sinter::aten
