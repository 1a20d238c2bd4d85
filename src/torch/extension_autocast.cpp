// Autocast for the ops of extensions, such as torchvision's, which register a rule for each device that they know.
// An op whose only usable kernel is the CPU's gets the CPU's rule too. A rule casts only the tensors of its own device,
// so the arguments move to the CPU here, above autograd, and the backward pass sees the same dtypes as the forward.
#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <span>

#include "torch/fallback.h"
#include "torch/mirror.h"

namespace sinter::aten {
namespace {

using c10::DispatchKey;

bool needs_cpu_rule(const c10::OperatorHandle& op) {
  constexpr std::array kDeviceKeys{DispatchKey::PrivateUse1, DispatchKey::CompositeImplicitAutograd,
                                   DispatchKey::CompositeExplicitAutograd,
                                   DispatchKey::CompositeExplicitAutogradNonFunctional};
  const auto has_kernel = [&](DispatchKey key) { return op.hasKernelForDispatchKey(key); };
  return has_kernel(DispatchKey::AutocastCPU) && std::ranges::none_of(kDeviceKeys, has_kernel) &&
         !op.schema().hasAnyAliasInfo();
}

void move_tensors(std::span<c10::IValue> values, c10::Device device) {
  for (c10::IValue& value : values) {
    value = map_tensors(value, [&](const Tensor& tensor) { return tensor.defined() ? tensor.to(device) : tensor; });
  }
}

void autocast_extension_op(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (!needs_cpu_rule(op)) return op.redispatchBoxed(keys.remove(DispatchKey::AutocastPrivateUse1), stack);

  const c10::FunctionSchema& schema = op.schema();
  const bool was_enabled = at::autocast::is_autocast_enabled(at::kCPU);
  const ScalarType previous_dtype = at::autocast::get_autocast_dtype(at::kCPU);
  const auto restore = c10::make_scope_exit([&] {
    at::autocast::set_autocast_enabled(at::kCPU, was_enabled);
    at::autocast::set_autocast_dtype(at::kCPU, previous_dtype);
  });
  at::autocast::set_autocast_enabled(at::kCPU, true);
  at::autocast::set_autocast_dtype(at::kCPU, at::autocast::get_autocast_dtype(at::kPrivateUse1));

  move_tensors(std::span(*stack).last(schema.arguments().size()), at::kCPU);
  op.callBoxed(stack);
  move_tensors(std::span(*stack).last(schema.returns().size()), the_device());
  report_fallback(schema.name());
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&autocast_extension_op>());
}

}  // namespace
}  // namespace sinter::aten
