// Limits the cost of a deferred error, such as an invalid index that the device computed, to its own training step.
#pragma once

#include "torch/tensor.h"

namespace sinter::aten {

// To be called before an instruction of a backward pass is recorded. It makes that pass raise any plausible error at
// its end, before the caller records an update.
void prepare_backward_op(const tape::Instruction& instruction);

// To be called before `tensor.data = ...`. If `tensor` is a parameter, a pending error is raised while it still holds
// its old values.
void prepare_data_replacement(const Tensor& tensor);

// Lets Python roll back host state if the tape has raised an error since the last call. See _recovery.py.
void notify_dropped_work();

}  // namespace sinter::aten
