// torch.autocast("sinter"): each op runs in the precision that it has under CUDA's autocast.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

// PyTorch's lists name their types as seen from this namespace.
namespace at::autocast {
namespace {

#define SINTER_LOWER(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, lower_precision_fp)
#define SINTER_FLOAT32(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32)
#define SINTER_FLOAT32_RESULT(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32_set_opt_dtype)
#define SINTER_WIDEST(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, promote)

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {
  AT_FORALL_LOWER_PRECISION_FP(SINTER_LOWER)
  AT_FORALL_FP32(SINTER_FLOAT32)
  AT_FORALL_FP32_SET_OPT_DTYPE(SINTER_FLOAT32_RESULT)
  AT_FORALL_DIFFERENT_REDISPATCH_SIGNATURE(KERNEL_DIFFERENT_REDISPATCH_SIGNATURE_PRIVATEUSEONE)
  AT_FORALL_PROMOTE(SINTER_WIDEST)
  // CUDA refuses this one, and the CPU widens it.
  SINTER_FLOAT32(binary_cross_entropy)

  // All other ATen ops skip the key, and so do not pay for the boxed fallback in extension_autocast.cpp.
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
    if (!op || op->hasKernelForDispatchKey(DispatchKey::AutocastPrivateUse1)) continue;
    m.impl(c10::toString(name).c_str(), torch::CppFunction::makeFallthrough());
  }
}

}  // namespace
}  // namespace at::autocast
