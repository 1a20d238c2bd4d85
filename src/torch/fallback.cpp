#include "torch/fallback.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <mutex>
#include <span>

#include "base/settings.h"
#include "torch/explain.h"
#include "torch/mirror.h"
#include "torch/nan_watch.h"

namespace sinter::aten {
namespace {

struct Counts {
  std::mutex mutex;
  std::map<std::string, int64_t> by_name;
};

// Never destroyed: ops may run during static destruction.
Counts& counts() {
  static Counts& only = *new Counts();
  return only;
}

Access access_of(const c10::Argument& argument) {
  if (argument.is_out()) return Access::Overwrite;
  // Batch norm updates its statistics, though its schema does not say so.
  const bool statistics = argument.name() == "running_mean" || argument.name() == "running_var";
  return statistics || (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ? Access::Update
                                                                                              : Access::Read;
}

// The arguments that CUDA, too, takes from the CPU.
bool may_be_on_cpu(const c10::Argument& argument, const c10::IValue& value, const Tensor& tensor) {
  const std::string& name = argument.name();
  return access_of(argument) == Access::Read && (tensor.dim() == 0 || (name == "indices" && value.isList()) ||
                                                 name.ends_with("lengths") || name == "scalars" || name == "lr");
}

Mirror mirror_of(const c10::FunctionSchema& schema, std::span<const c10::IValue> values) {
  Mirror mirror;
  for (size_t i = 0; i < values.size(); ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    map_tensors(values[i], [&](const Tensor& tensor) {
      if (!tensor.defined()) return tensor;
      if (on_device(tensor)) {
        mirror.add(tensor, access_of(argument));
      } else if (!tensor.is_cpu() || !may_be_on_cpu(argument, values[i], tensor)) {
        raise_mixed_devices(tensor.device());
      }
      return tensor;
    });
  }
  // A forbidden fallback still runs, for the sake of PyTorch's own errors, and must change nothing. Nor may an op on
  // lists that fails halfway.
  const bool writes_lists = schema.is_mutable() && values.front().isList();
  mirror.download(/*in_place=*/!writes_lists && !translating_errors(settings).fallback_is_error);
  return mirror;
}

// Of the values on the CPU, without the out= arguments if there is a schema to tell them by.
Finiteness finiteness_of(std::span<const c10::IValue> values, const c10::FunctionSchema* schema = nullptr) {
  Finiteness worst = Finiteness::Finite;
  for (size_t i = 0; i < values.size() && is_watching_nan(); ++i) {
    if (schema != nullptr && schema->arguments()[i].is_out()) continue;
    map_tensors(values[i], [&](const Tensor& tensor) {
      worst = std::max(worst, finiteness_on_cpu(tensor));
      return tensor;
    });
  }
  return worst;
}

uint64_t draw_seed(const std::optional<at::Generator>& generator) { return draw_stream(generator).toLong(); }

// For random ops that take no generator: they draw from the CPU's default one, which is put back afterwards.
void call_seeded(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  std::unique_lock lock(generator.mutex());
  const Tensor state = generator.get_state();
  generator.set_current_seed(draw_seed(std::nullopt));
  lock.unlock();
  const auto restore = c10::make_scope_exit([&] {
    lock.lock();
    generator.set_state(state);
  });
  op.callBoxed(stack);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}

}  // namespace

// The name has no overload, because most ops arrive as their out= form, which the user never wrote.
void report_fallback(const std::string& name) {
  TORCH_CHECK_NOT_IMPLEMENTED(!translating_errors(settings).fallback_is_error, "sinter: ", name,
                              " has no kernel for these arguments, and SINTER_FALLBACK=error forbids running it on "
                              "PyTorch's CPU kernel");
  explain_fallback(name);
  std::unique_lock lock(counts().mutex);
  if (++counts().by_name[name] > 1) return;
  lock.unlock();
  TORCH_WARN("sinter: ", name,
             " has no kernel for these arguments, so it runs on PyTorch's CPU kernel, which is slow. ",
             "torch.sinter.stats()[\"fallbacks\"] counts such calls.");
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // Whatever autocast wants has been done already, and the CPU's own autocast must not add to it.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const c10::FunctionSchema& schema = op.schema();
  const std::span arguments = std::span(*stack).last(schema.arguments().size());
  const Mirror mirror = mirror_of(schema, arguments);

  bool needs_seed = op.hasTag(at::Tag::nondeterministic_seeded);
  for (size_t i = 0; i < arguments.size(); ++i) {
    c10::IValue& value = arguments[i];
    if (value.isGenerator() || (value.isNone() && schema.arguments()[i].name() == "generator")) {
      value = at::detail::createCPUGenerator(draw_seed(value.toOptional<at::Generator>()));
      needs_seed = false;
    } else if (value.isDevice() && value.toDevice().is_privateuseone()) {
      check_device(value.toDevice());
      value = c10::Device(at::kCPU);
    } else {
      value = map_tensors(value, [&](const Tensor& tensor) { return mirror.copy_of(tensor); });
    }
  }
  const Finiteness operands = finiteness_of(arguments, &schema);
  if (needs_seed) {
    call_seeded(op, stack);
  } else {
    op.callBoxed(stack);
  }

  const std::span results = std::span(*stack).last(schema.returns().size());
  expect_no_worse(schema.name(), operands, finiteness_of(results));
  for (c10::IValue& result : results) {
    result = map_tensors(result, [&](const Tensor& tensor) { return mirror.on_the_device(tensor); });
  }
  report_fallback(schema.name());
  mirror.write_back();
}

std::map<std::string, int64_t> fallback_counts() {
  const std::scoped_lock lock(counts().mutex);
  return counts().by_name;
}

}  // namespace sinter::aten
