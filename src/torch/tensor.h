// Tensors on the device: making them, and seeing them as views of buffers.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "base/dims.h"
#include "base/dtype.h"
#include "base/error.h"
#include "tape/instruction.h"
#include "torch/allocator.h"

namespace sinter::aten {

using at::IntArrayRef;
using at::ScalarType;
using at::Tensor;

// Thrown by an op for arguments that it does not take. PyTorch's CPU kernel then gets the call: it either raises
// PyTorch's own error, or computes the result as a counted fallback. An op must throw this before it writes to an
// argument.
struct Declined : std::exception {};
inline void expect(bool condition) {
  if (!condition) [[unlikely]]
    throw Declined();
}

// Raises the PyTorch exception of the error's kind.
[[noreturn]] void raise(const Error& error);
// Runs `body`, turning Sinter's errors into PyTorch's.
template <class Body>
decltype(auto) translating_errors(Body&& body) {
  try {
    return std::forward<Body>(body)();
  } catch (const Error& error) {
    raise(error);
  }
}

// Raises PyTorch's error about mixed devices.
[[noreturn]] void raise_mixed_devices(c10::Device other);

// Empty for types that kernels do not compute with, such as the complex ones.
std::optional<DType> kernel_dtype(ScalarType type);
// Declines those types.
DType dtype_of(ScalarType type);
inline Dims dims_of(IntArrayRef values) { return {values.begin(), values.end()}; }
inline IntArrayRef ref(const Dims& dims) { return {dims.data(), dims.size()}; }
inline bool on_device(const Tensor& tensor) { return tensor.device().is_privateuseone(); }
inline bool present(const std::optional<Tensor>& tensor) { return tensor.has_value() && tensor->defined(); }

// The bytes from a tensor's first element to its last, both included.
size_t span_bytes(const Tensor& tensor);
// Where a device tensor's first element is.
Place place_of(const Tensor& tensor);
// Raises PyTorch's error about mixed devices if the tensor is elsewhere, but declines a scalar on the CPU. Declines
// dtypes as dtype_of does.
tape::View view_of(const Tensor& tensor);

// The same memory without the conjugate and negative flags. Complex numbers become a last dimension of two real ones.
Tensor as_stored(const Tensor& tensor);

// New tensors, made without the dispatcher.
Tensor empty(IntArrayRef sizes, ScalarType type, c10::MemoryFormat format = c10::MemoryFormat::Contiguous);
Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, ScalarType type);

// Records `destination = source`, cast and broadcast. Both are on the device, and may be complex.
void assign(const Tensor& destination, const Tensor& source);

// One draw from the generator (the default one if none is given), to pass to random_bits as a scalar.
c10::Scalar draw_stream(const std::optional<at::Generator>& generator);

}  // namespace sinter::aten
