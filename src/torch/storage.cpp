// The ops that make, view and resize storages. None of them computes anything.
#include "torch/storage.h"

#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_has_compatible_shallow_copy_type_native.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty_like_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

#include <algorithm>

#include "torch/recovery.h"

namespace sinter::aten {
namespace {

Tensor first_bytes(c10::Storage storage, size_t bytes) {
  Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), caffe2::TypeMeta::Make<uint8_t>());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({static_cast<int64_t>(bytes)});
  return tensor;
}

ScalarType checked_dtype(std::optional<ScalarType> dtype, std::optional<c10::Device> device,
                         std::optional<bool> pin_memory) {
  if (device) check_device(*device);
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  return c10::dtype_or_default(dtype);
}

Tensor make_empty(IntArrayRef sizes, std::optional<ScalarType> dtype, std::optional<c10::Layout> /*layout*/,
                  std::optional<c10::Device> device, std::optional<bool> pin_memory,
                  std::optional<c10::MemoryFormat> format) {
  return empty(sizes, checked_dtype(dtype, device, pin_memory), format.value_or(c10::MemoryFormat::Contiguous));
}

Tensor make_empty_strided(IntArrayRef sizes, IntArrayRef strides, std::optional<ScalarType> dtype,
                          std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> device,
                          std::optional<bool> pin_memory) {
  return empty_strided(sizes, strides, checked_dtype(dtype, device, pin_memory));
}

Tensor make_empty_like(const Tensor& model, std::optional<ScalarType> dtype, std::optional<c10::Layout> layout,
                       std::optional<c10::Device> device, std::optional<bool> pin_memory,
                       std::optional<c10::MemoryFormat> format) {
  const bool alike = dtype.value_or(model.scalar_type()) == model.scalar_type() &&
                     layout.value_or(at::kStrided) == at::kStrided &&
                     device.value_or(model.device()) == model.device() && !pin_memory.value_or(false) &&
                     format.value_or(c10::MemoryFormat::Preserve) == c10::MemoryFormat::Preserve;
  if (alike && model.is_non_overlapping_and_dense()) {
    return empty_strided(model.sizes(), model.strides(), model.scalar_type());
  }
  return at::native::empty_like(model, dtype, layout, device, pin_memory, format);
}

// Autograd's stand-in for zeros. Its buffer is never used, so it never gets memory.
Tensor make_zero_tensor(IntArrayRef sizes, std::optional<ScalarType> dtype, std::optional<c10::Layout> /*layout*/,
                        std::optional<c10::Device> device, std::optional<bool> pin_memory) {
  constexpr c10::DispatchKeySet kKeys({c10::DispatchKey::PrivateUse1, c10::DispatchKey::ZeroTensor});
  return at::detail::empty_generic(sizes, allocator(), kKeys, checked_dtype(dtype, device, pin_memory), std::nullopt);
}

const Tensor& resize(const Tensor& tensor, IntArrayRef sizes, std::optional<c10::MemoryFormat> format) {
  if (!format && tensor.sizes() == sizes && tensor.storage().nbytes() > 0) return tensor;
  const Tensor model = at::detail::empty_meta(sizes, tensor.scalar_type(), format);
  restride(tensor, sizes, model.strides());
  return tensor;
}

Tensor& set_storage(Tensor& tensor, c10::Storage storage, int64_t offset, IntArrayRef sizes, IntArrayRef strides) {
  const Dims contiguous = dims_of(at::detail::empty_meta(sizes, tensor.scalar_type()).strides());
  if (strides.empty()) strides = ref(contiguous);
  at::native::checkSetStorage(tensor, std::move(storage), offset, sizes, strides);
  tensor.unsafeGetTensorImpl()->set_storage_offset(offset);
  restride(tensor, sizes, strides);
  return tensor;
}

Tensor& set_whole_storage(Tensor& tensor, c10::Storage storage) { return at::native::set_(tensor, std::move(storage)); }

Tensor& set_no_storage(Tensor& tensor) { return set_storage(tensor, empty({0}, at::kByte).storage(), 0, {0}, {}); }

// Without this, Module.to replaces its parameters, which unties tied weights and orphans optimizers.
bool can_take_over(const Tensor& tensor, const Tensor& other) {
  prepare_data_replacement(tensor);
  const auto plain = [](const Tensor& t) { return t.key_set().has(c10::DispatchKey::Dense) && !t.is_meta(); };
  return (plain(tensor) && plain(other)) || at::native::_has_compatible_shallow_copy_type(tensor, other);
}

// With one stream, memory is never reused too early.
void record_stream(Tensor& /*tensor*/, c10::Stream /*stream*/) {}

// nn.TransformerEncoder asks this before it turns a padded batch into a nested tensor, which the device does not have.
bool can_nest(const Tensor& /*batch*/, const Tensor& /*mask*/) { return false; }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", TORCH_FN(make_empty));
  library.impl("empty_strided", TORCH_FN(make_empty_strided));
  library.impl("empty_like", TORCH_FN(make_empty_like));
  library.impl("_efficientzerotensor", TORCH_FN(make_zero_tensor));
  library.impl("resize_", TORCH_FN(resize));
  library.impl("set_", TORCH_FN(set_no_storage));
  library.impl("set_.source_Storage", TORCH_FN(set_whole_storage));
  library.impl("set_.source_Storage_storage_offset", TORCH_FN(set_storage));
  library.impl("set_.source_Tensor", TORCH_FN(at::native::set_tensor_));
  library.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  library.impl("_has_compatible_shallow_copy_type", TORCH_FN(can_take_over));
  library.impl("record_stream", TORCH_FN(record_stream));
  library.impl("_nested_tensor_from_mask_left_aligned", TORCH_FN(can_nest));

  // PyTorch builds every other view from these.
  library.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  library.impl("view", TORCH_FN(at::native::view));
  library.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  library.impl("unfold", TORCH_FN(at::native::unfold));
  library.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  library.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
}

// On other devices this op is a composite, which runs at the autograd key and so never reaches __torch_dispatch__.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("_has_compatible_shallow_copy_type", TORCH_FN(can_take_over));
}

}  // namespace

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const c10::Storage resized(c10::Storage::use_byte_size_t(), bytes, allocator());
  if (const size_t kept = std::min(bytes, storage.nbytes()); kept > 0) {
    assign(first_bytes(resized, kept), first_bytes(storage, kept));
  }
  storage.set_data_ptr_noswap(resized.set_data_ptr({nullptr, the_device()}));
  storage.set_nbytes(bytes);
}

void restride(const Tensor& tensor, IntArrayRef sizes, IntArrayRef strides) {
  const size_t bytes = at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(), tensor.storage_offset());
  if (bytes > tensor.storage().nbytes()) resize_storage(tensor.storage(), bytes);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
}

}  // namespace sinter::aten
