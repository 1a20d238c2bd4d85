#include "torch/sparse.h"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/SparseTensorUtils.h>
#include <torch/library.h>

#include <set>
#include <string>

#include "torch/fallback.h"
#include "torch/widening.h"

namespace sinter::aten {
namespace {

using c10::DispatchKey;

// The ops whose kernels for the CPU only take sparse tensors apart and put them together, which suits any device.
bool is_structural(const std::string& op) {
  // clang-format off
  static const std::set<std::string> kOps{
      "_coalesced_", "_dimI", "_dimV", "_indices", "_nnz", "_pin_memory", "_sparse_broadcast_to",
      "_sparse_coo_tensor_with_dims", "_sparse_coo_tensor_with_dims_and_tensors", "_values", "ccol_indices", "clone",
      "col_indices", "copy_", "copy_sparse_to_sparse_", "crow_indices", "dense_dim", "empty", "empty_like", "indices",
      "is_coalesced", "is_pinned", "permute", "resize_", "resize_as_sparse_", "row_indices", "select", "sparse_dim",
      "sparse_resize_", "sparse_resize_and_clear_", "unsqueeze", "values", "view_as_complex", "view_as_real", "zero_",
      "zeros"};
  // clang-format on
  return kOps.contains(op);
}

template <DispatchKey kCpuKey>
void run_as_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(kCpuKey), stack);
}

template <DispatchKey kCpuKey>
torch::CppFunction choose_kernel(const std::string& op) {
  if (is_structural(op)) return torch::CppFunction::makeFromBoxedFunction<&run_as_on_cpu<kCpuKey>>();
  if (kCpuKey == DispatchKey::SparseCsrCPU && (op == "sparse_sampled_addmm" || op == "addmm" || op == "mm")) {
    return torch::CppFunction::makeFromBoxedFunction<&run_on_cpu_in_float32>();
  }
  return torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>();
}

// Gives the device every op that the CPU has for this family of layouts.
template <DispatchKey kCpuKey>
void define_layouts(torch::Library& library) {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::") || !op->hasKernelForDispatchKey(kCpuKey)) continue;
    library.impl(c10::toString(name).c_str(), choose_kernel<kCpuKey>(name.name.substr(sizeof("aten:"))));
  }
}

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, library) { define_layouts<DispatchKey::SparseCPU>(library); }
TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, library) { define_layouts<DispatchKey::SparseCsrCPU>(library); }

}  // namespace

Tensor values_of_sparse(const Tensor& sparse) {
  return sparse.is_sparse() ? at::sparse::get_sparse_impl(sparse)->values()
                            : at::sparse_csr::get_sparse_csr_impl(sparse)->values();
}

void overwrite_sparse(const Tensor& destination, const Tensor& host, bool keeps_values) {
  const Tensor old = values_of_sparse(destination);
  const Tensor fresh = values_of_sparse(host);
  const Tensor values = keeps_values && old.sizes() == fresh.sizes() ? old.copy_(fresh) : fresh.to(the_device());
  if (destination.is_sparse()) {
    at::SparseTensorImpl* own = at::sparse::get_sparse_impl(destination);
    own->raw_resize_(host.sparse_dim(), host.dense_dim(), host.sizes());
    own->set_indices_and_values_unsafe(host._indices().to(the_device()), values);
    own->set_coalesced(host.is_coalesced());
    return;
  }
  at::SparseCsrTensorImpl* own = at::sparse_csr::get_sparse_csr_impl(destination);
  const at::SparseCsrTensorImpl* theirs = at::sparse_csr::get_sparse_csr_impl(host);
  own->set_member_tensors(theirs->compressed_indices().to(the_device()), theirs->plain_indices().to(the_device()),
                          values, host.sizes());
}

}  // namespace sinter::aten
