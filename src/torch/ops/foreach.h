// What the _foreach_ ops share.
#pragma once

#include "torch/define.h"

namespace sinter::aten {

// Runs PyTorch's own form of a _foreach_ op, which calls the plain op on each tensor, wherever that tensor is.
Results run_tensor_by_tensor(const c10::FunctionSchema& schema, Arguments arguments);

// Tells autograd of a write to a tensor in a list. The dispatcher does so only for single tensors.
inline void count_write(const Tensor& tensor) { tensor.unsafeGetTensorImpl()->bump_version(); }

}  // namespace sinter::aten
