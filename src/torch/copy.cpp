// The ops that copy: copy_, to, clone and item.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/_local_scalar_dense_native.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/clone_native.h>
#include <torch/library.h>

#include "torch/fallback.h"
#include "torch/transfer.h"

namespace sinter::aten {
namespace {

void convert_on_cpu(const Tensor& destination, const Tensor& source) {
  static const c10::OperatorHandle kCopy = c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
  torch::jit::Stack stack{destination, source, false};
  run_on_cpu(kCopy, &stack);
}

void copy_values(const Tensor& destination, const Tensor& source) {
  if (destination.numel() == 0) return;
  if (destination.is_cpu()) {
    download(destination, source);
  } else if (!on_device(destination)) {
    destination.copy_(downloaded(source));
  } else if (!on_device(source)) {
    upload(destination, source.cpu());
  } else if (same_encoding(destination, source)) {
    copy_bits(destination, source);
  } else {
    try {
      assign(destination, source);
    } catch (const Declined&) {
      convert_on_cpu(destination, source);
    }
  }
}

// copy_ comes here before it has checked anything. Every copy is complete on return, so none is non-blocking.
Tensor copy_from(const Tensor& source, const Tensor& destination, bool /*non_blocking*/) {
  at::assert_no_internal_overlap(destination);
  at::assert_no_partial_overlap(destination, source);
  if (source.sizes() != destination.sizes()) {
    const at::DimVector sizes = at::infer_size_dimvector(destination.sizes(), source.sizes());
    TORCH_CHECK(destination.sizes().equals(sizes), "output with shape ", destination.sizes(),
                " doesn't match the broadcast shape ", IntArrayRef(sizes));
  }
  copy_values(destination, source);
  return destination;
}

Tensor copy_from_and_resize(const Tensor& source, const Tensor& destination) {
  return copy_from(source, destination.resize_(source.sizes()), false);
}

// Whether a copy has the source's own strides. Then it needs none of the redispatching in PyTorch's general forms.
bool keeps_strides(const Tensor& source, std::optional<c10::MemoryFormat> format) {
  return format.value_or(c10::MemoryFormat::Preserve) == c10::MemoryFormat::Preserve &&
         source.is_non_overlapping_and_dense() && !source._is_zerotensor();
}

Tensor to_copy(const Tensor& source, std::optional<ScalarType> dtype, std::optional<c10::Layout> layout,
               std::optional<c10::Device> device, std::optional<bool> pin_memory, bool non_blocking,
               std::optional<c10::MemoryFormat> format) {
  const c10::Device target = device.value_or(source.device());
  const ScalarType type = dtype.value_or(source.scalar_type());
  if (!target.is_privateuseone() || layout.value_or(at::kStrided) != at::kStrided || pin_memory.value_or(false) ||
      c10::isQIntType(type) || !keeps_strides(source, format)) {
    return at::native::_to_copy(source, dtype, layout, device, pin_memory, non_blocking, format);
  }
  check_device(target);
  Tensor result = empty_strided(source.sizes(), source.strides(), type);
  copy_values(result, source);
  return result;
}

Tensor clone(const Tensor& source, std::optional<c10::MemoryFormat> format) {
  Tensor result;
  if (keeps_strides(source, format)) {
    result = empty_strided(source.sizes(), source.strides(), source.scalar_type());
  } else if (format == c10::MemoryFormat::Contiguous && !source._is_zerotensor()) {
    result = empty(source.sizes(), source.scalar_type());
  } else {
    return at::native::clone(source, format);
  }
  copy_values(result, source);
  return result;
}

// A recorded copy is lazy already, so no storage needs to be copy-on-write.
Tensor lazy_clone(const Tensor& source) { return clone(source, std::nullopt); }

c10::Scalar item(const Tensor& source) { return at::native::_local_scalar_dense_cpu(downloaded(source)); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_copy_from", TORCH_FN(copy_from));
  library.impl("_copy_from_and_resize", TORCH_FN(copy_from_and_resize));
  library.impl("_to_copy", TORCH_FN(to_copy));
  library.impl("clone", TORCH_FN(clone));
  library.impl("_lazy_clone", TORCH_FN(lazy_clone));
  library.impl("_local_scalar_dense", TORCH_FN(item));
}

// PyTorch resolves these two flags by copying, so the copy itself has to take them as they are.
TORCH_LIBRARY_IMPL(aten, Conjugate, library) { library.impl("_copy_from", torch::CppFunction::makeFallthrough()); }
TORCH_LIBRARY_IMPL(aten, Negative, library) { library.impl("_copy_from", torch::CppFunction::makeFallthrough()); }

}  // namespace
}  // namespace sinter::aten
