#include "torch/tensor.h"

#include <ATen/EmptyTensor.h>

#include <bit>

#include "tape/tape.h"
#include "torch/allocator.h"
#include "torch/recovery.h"

namespace sinter::aten {
namespace {

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);
// A tensor with one of these does not hold its values as they are.
constexpr c10::DispatchKeySet kLazyKeys({c10::DispatchKey::Negative, c10::DispatchKey::ZeroTensor});

}  // namespace

void raise(const Error& error) {
  notify_dropped_work();
  switch (error.kind()) {
    case Error::Kind::Index:
      C10_THROW_ERROR(IndexError, error.what());
    case Error::Kind::Value:
      C10_THROW_ERROR(ValueError, error.what());
    case Error::Kind::OutOfMemory:
      C10_THROW_ERROR(OutOfMemoryError, error.what());
    default:
      C10_THROW_ERROR(Error, error.what());
  }
}

void raise_mixed_devices(c10::Device other) {
  TORCH_CHECK(false, "Expected all tensors to be on the same device, but found at least two devices, ", the_device(),
              " and ", other, "!");
}

std::optional<DType> kernel_dtype(ScalarType type) {
  switch (type) {
    case at::kBool:
      return DType::Bool;
    case at::kByte:
      return DType::U8;
    case at::kChar:
      return DType::I8;
    case at::kShort:
      return DType::I16;
    case at::kInt:
      return DType::I32;
    case at::kLong:
      return DType::I64;
    case at::kHalf:
      return DType::F16;
    case at::kBFloat16:
      return DType::BF16;
    case at::kFloat:
      return DType::F32;
    case at::kDouble:
      return translating_errors(tape::capabilities).float64 ? std::optional(DType::F64) : std::nullopt;
    default:
      return std::nullopt;
  }
}

DType dtype_of(ScalarType type) {
  const std::optional<DType> dtype = kernel_dtype(type);
  if (!dtype) throw Declined();
  return *dtype;
}

size_t span_bytes(const Tensor& tensor) {
  int64_t span = tensor.numel();
  if (span > 0 && !tensor.is_non_overlapping_and_dense()) {
    span = span_of(dims_of(tensor.sizes()), dims_of(tensor.strides()));
  }
  return span * tensor.itemsize();
}

Place place_of(const Tensor& tensor) {
  if (tensor.numel() == 0) return {};
  const c10::Storage& storage = tensor.storage();
  const size_t offset = tensor.storage_offset() * tensor.itemsize();
  TORCH_CHECK(offset + span_bytes(tensor) <= storage.nbytes(), "sinter: a tensor of shape ", tensor.sizes(),
              " does not fit its storage, which has been resized to ", storage.nbytes(), " bytes");
  Place place = place_of(storage);
  place.offset += offset;
  return place;
}

tape::View view_of(const Tensor& tensor) {
  expect(tensor.defined());
  if (!on_device(tensor)) [[unlikely]] {
    expect(tensor.dim() > 0);  // PyTorch lets many ops take a scalar from the CPU
    raise_mixed_devices(tensor.device());
  }
  const DType dtype = dtype_of(tensor.scalar_type());
  expect(!tensor.key_set().has_any(kLazyKeys));
  const Place place = place_of(tensor);
  const int shift = std::countr_zero(static_cast<unsigned>(bytes_of(dtype)));
  const size_t offset = place.offset >> shift;
  expect(offset << shift == place.offset);
  return {place.buffer, static_cast<int64_t>(offset), dtype, dims_of(tensor.sizes()), dims_of(tensor.strides())};
}

Tensor as_stored(const Tensor& tensor) {
  if (!on_device(tensor)) return tensor;
  expect(!tensor._is_zerotensor());
  const int64_t parts = tensor.is_complex() ? 2 : 1;
  Dims sizes = dims_of(tensor.sizes());
  Dims strides = dims_of(tensor.strides());
  for (int64_t& stride : strides) stride *= parts;
  if (tensor.is_complex()) {
    sizes.push_back(2);
    strides.push_back(1);
  }
  const caffe2::TypeMeta type = c10::scalarTypeToTypeMeta(c10::toRealValueType(tensor.scalar_type()));
  Tensor stored = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(tensor.storage()), kKeys, type);
  stored.unsafeGetTensorImpl()->set_sizes_and_strides(ref(sizes), ref(strides), tensor.storage_offset() * parts);
  return stored;
}

Tensor empty(IntArrayRef sizes, ScalarType type, c10::MemoryFormat format) {
  return at::detail::empty_generic(sizes, allocator(), kKeys, type, format);
}

Tensor empty_strided(IntArrayRef sizes, IntArrayRef strides, ScalarType type) {
  return at::detail::empty_strided_generic(sizes, strides, allocator(), kKeys, type);
}

}  // namespace sinter::aten
