// PyTorch's rules for the operands of an elementwise op: which numbers a dtype takes, and the result's shape and
// strides.
#pragma once

#include "torch/tensor.h"

namespace sinter::aten {

// float32 for the 16-bit floats, otherwise the type itself.
inline ScalarType wide_type(ScalarType type) { return c10::isReducedFloatingType(type) ? ScalarType::Float : type; }
// The default float for bools and integers, otherwise the type itself.
ScalarType float_type(ScalarType type);
// The largest finite number of a floating-point type.
double largest(ScalarType type);
// The dtype holds every whole number from the first of these to the second.
std::pair<int64_t, int64_t> whole_numbers_of(ScalarType type);
// Whether the number is within the type's range. Infinities and NaN fit every floating-point type.
bool fits(const c10::Scalar& number, ScalarType type);

// A CPU tensor of rank 0 may stand beside tensors on the device. It is read at the call.
inline bool is_host_number(const Tensor& tensor) { return tensor.is_cpu() && tensor.dim() == 0; }
c10::Scalar read_number(const Tensor& tensor);

// Widens `sizes` to take in `other`. Declines shapes that do not broadcast.
void broadcast_into(Dims& sizes, IntArrayRef other);

// A new tensor whose dimensions lie in the order that the operands agree on, the earliest deciding.
// `with_numbers` says that the op has further operands of rank 0.
Tensor empty_result(const Dims& sizes, ScalarType type, c10::ArrayRef<const Tensor*> operands,
                    bool with_numbers = false);

}  // namespace sinter::aten
