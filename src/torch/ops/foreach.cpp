// The _foreach_ ops that are not elementwise rows, and that a training step calls. The others run tensor by tensor.
#include "torch/ops/foreach.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>

#include "torch/record.h"

namespace sinter::aten {

Results run_tensor_by_tensor(const c10::FunctionSchema& schema, Arguments arguments) {
  torch::jit::Stack stack(arguments.begin(), arguments.end());
  // That form is a composite, which the dispatcher keeps in the CPU's slot.
  const auto op = c10::Dispatcher::singleton().findOp(schema.operator_name());
  op->redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  return {stack.begin(), stack.end()};
}

namespace {

Tensor euclidean_norm(const Tensor& x) {
  Tensor result = empty({}, x.scalar_type());
  const auto norm = [](Value x) { return reshape(sqrt(sum(widen(x) * widen(x), range(0, x.rank()))), {}); };
  record("_foreach_norm", Kind::Sum, {result}, norm, x);
  return result;
}

// Gradient clipping takes this norm of every gradient, which is worth a way around the dispatcher.
Results foreach_norm(Arguments arguments) {
  const auto tensors = arguments[0].toListRef();
  const auto is_plain = [](const c10::IValue& x) {
    return on_device(x.toTensor()) && x.toTensor().is_floating_point();
  };
  const bool euclidean = arguments[1].toScalar().equal(2) && arguments[2].isNone();
  if (!euclidean || tensors.empty() || !std::all_of(tensors.begin(), tensors.end(), is_plain)) {
    return run_tensor_by_tensor(
        c10::Dispatcher::singleton().findSchemaOrThrow("aten::_foreach_norm", "Scalar").schema(), arguments);
  }
  c10::List<Tensor> norms;
  norms.reserve(tensors.size());
  for (const c10::IValue& x : tensors) norms.push_back(euclidean_norm(x.toTensor()));
  return detail::box(norms);
}

const bool kDefined = (define_overload("_foreach_norm.Scalar", foreach_norm), true);

}  // namespace
}  // namespace sinter::aten
