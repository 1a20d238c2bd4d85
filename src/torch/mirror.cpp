#include "torch/mirror.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>

#include "tape/tape.h"
#include "torch/explain.h"
#include "torch/sparse.h"
#include "torch/storage.h"
#include "torch/transfer.h"

namespace sinter::aten {
namespace {

// A multiple of every element's size, so that each tensor lies a whole number of elements into its span.
constexpr size_t kSpanAlignment = 64;

// The view with each element once, where the tensor repeats it with a stride of 0.
Tensor without_repeats(Tensor tensor) {
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) tensor = tensor.narrow(dim, 0, 1);
  }
  return tensor;
}

}  // namespace

Mirror::Span& Mirror::span_for(const Tensor& tensor) {
  const auto found =
      std::ranges::find_if(spans_, [&](const Span& s) { return s.original.is_alias_of(tensor.storage()); });
  return found != spans_.end() ? *found : spans_.emplace_back(Span{.original = tensor.storage()});
}

void Mirror::add(const Tensor& tensor, Access access) {
  const auto found = std::ranges::find_if(pairs_, [&](const Pair& pair) { return pair.original.is_same(tensor); });
  Pair& pair = found != pairs_.end() ? *found : pairs_.emplace_back(Pair{tensor, {}, false});
  pair.written |= access != Access::Read;
  if (tensor.layout() != at::kStrided) return;

  Span& span = span_for(tensor);
  if (place_of(tensor).buffer == nullptr) return;
  const size_t begin = tensor.storage_offset() * tensor.itemsize();
  span.begin = std::min(span.begin, begin - begin % kSpanAlignment);
  span.end = std::max(span.end, begin + span_bytes(tensor));
  span.read |= access != Access::Overwrite && !tensor._is_zerotensor();
  span.written |= access != Access::Read;
}

void Mirror::fetch(Span& span, bool in_place) {
  span.begin = std::min(span.begin, span.end);
  const size_t bytes = span.end - span.begin;
  const Place from = bytes > 0 ? place_of(span.original) : Place();
  // A result that a failure has lost may be overwritten, but not read.
  const bool borrows = in_place && bytes > 0 && (span.read || (span.written && !tape::is_lost(from.buffer)));
  const std::shared_ptr<std::byte> memory = borrows ? tape::borrow(from.buffer, span.written) : nullptr;
  if (memory) span.borrowed = memory.get() + from.offset + span.begin;
  c10::Allocator* host = c10::GetCPUAllocator();
  // Whoever keeps the copy, as a collective that nobody waits for does, keeps the device's storage in its place too.
  using Loan = std::pair<c10::Storage, std::shared_ptr<std::byte>>;
  const auto let_go = [](void* loan) { delete static_cast<Loan*>(loan); };
  c10::DataPtr data =
      memory ? c10::DataPtr(span.borrowed, new Loan(span.original, memory), let_go, at::kCPU) : host->allocate(bytes);
  span.copy = c10::Storage(c10::Storage::use_byte_size_t(), bytes, std::move(data), host, /*resizable=*/true);
  if (span.read && span.borrowed == nullptr) {
    tape::download(from.buffer, from.offset + span.begin, span.copy.mutable_data(), bytes);
  }
}

void Mirror::download(bool in_place) {
  for (Pair& pair : pairs_) {
    if (pair.original.layout() == at::kStrided) continue;
    pair.copy = pair.original.cpu();
    pair.values = values_of_sparse(pair.copy);
  }
  reading([&] {
    for (Span& span : spans_) fetch(span, in_place);
  });
  for (auto& [original, copy, written, values] : pairs_) {
    if (copy.defined()) continue;
    const Span& span = span_for(original);
    const c10::DispatchKeySet keys(c10::DispatchKey::CPU);
    copy = with_flags_of(original,
                         at::detail::make_tensor<c10::TensorImpl>(c10::Storage(span.copy), keys, original.dtype()));
    const int64_t offset = original.storage_offset() - static_cast<int64_t>(span.begin / original.itemsize());
    copy.unsafeGetTensorImpl()->set_sizes_and_strides(original.sizes(), original.strides(),
                                                      std::max<int64_t>(offset, 0));
    if (original.unsafeGetTensorImpl()->is_wrapped_number()) copy.unsafeGetTensorImpl()->set_wrapped_number(true);
    if (original._is_zerotensor()) copy.zero_();
  }
  // Some kernels keep what their gradient needs only if they see that it is wanted.
  for (Pair& pair : pairs_) {
    if (pair.original.requires_grad() && !pair.written) pair.copy.set_requires_grad(true);
  }
}

Tensor Mirror::copy_of(const Tensor& tensor) const {
  const auto found = std::ranges::find_if(pairs_, [&](const Pair& pair) { return pair.original.is_same(tensor); });
  return found != pairs_.end() ? found->copy : tensor;
}

Tensor Mirror::on_the_device(const Tensor& result) const {
  if (!result.defined()) return result;
  const auto found = std::ranges::find_if(pairs_, [&](const Pair& pair) { return pair.copy.is_same(result); });
  if (found != pairs_.end()) return found->original;
  TORCH_CHECK_NOT_IMPLEMENTED(!result.is_mkldnn() && !result.is_quantized() && !result.is_nested(),
                              "sinter: the device has no quantized, nested or oneDNN tensors; move the inputs to the "
                              "CPU with .cpu() first");
  if (result.layout() != at::kStrided) return result.to(the_device());
  return uploaded(result._is_zerotensor() ? result.clone() : result);
}

bool Mirror::lies_in_place(const Pair& pair) const {
  return std::ranges::any_of(spans_, [&](const Span& span) {
    return span.borrowed != nullptr && span.borrowed == pair.copy.storage().data();
  });
}

void Mirror::write_back() const {
  for (const Pair& pair : pairs_) {
    const auto& [original, copy, written, values] = pair;
    if (!written) continue;
    if (original.layout() != at::kStrided) {
      overwrite_sparse(original, copy, values.is_alias_of(values_of_sparse(copy)));
      continue;
    }
    if (original.sizes() != copy.sizes() || original.strides() != copy.strides()) {
      restride(original, copy.sizes(), copy.strides());
    }
    // Some solvers conjugate their result by its flag.
    original._set_conj(copy.is_conj());
    if (!lies_in_place(pair)) upload(without_repeats(original), without_repeats(copy));
  }
}

}  // namespace sinter::aten
