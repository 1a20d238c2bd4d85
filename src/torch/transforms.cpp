#include "torch/transforms.h"

#include <c10/core/impl/LocalDispatchKeySet.h>

namespace sinter::aten {

bool is_plain_tensor(const Tensor& tensor) {
  static const c10::DispatchKeySet kPlainKeys =
      empty({0}, at::kFloat).key_set() | c10::autograd_dispatch_keyset_with_ADInplaceOrView;
  return tensor.defined() && on_device(tensor) && kPlainKeys.isSupersetOf(tensor.key_set()) &&
         !tensor._fw_grad(0).defined();
}

bool is_functorch_active() {
  return c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerBackMode);
}

}  // namespace sinter::aten
