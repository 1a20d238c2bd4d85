// torch.distributed. Each collective runs on the process group's backend for the CPU, such as Gloo, on mirrored
// tensors.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <span>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "torch/mirror.h"

namespace sinter::aten {
namespace {

// The results reach the device when somebody waits for them.
class MirroredWork final : public c10d::Work {
 public:
  MirroredWork(c10::intrusive_ptr<c10d::Work> work, Mirror mirror)
      : c10d::Work(-1, work->retrieveOpType()), work_(std::move(work)), mirror_(std::move(mirror)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    if (!work_->wait(timeout)) return false;
    std::call_once(written_, [this] { mirror_.write_back(); });
    return true;
  }
  bool isCompleted() override { return work_->isCompleted() && (!work_->isSuccess() || wait(kNoTimeout)); }
  bool isSuccess() const override { return work_->isSuccess(); }
  std::exception_ptr exception() const override { return work_->exception(); }
  int sourceRank() const override { return work_->sourceRank(); }
  void abort() override { work_->abort(); }

  std::vector<Tensor> result() override {
    wait(kNoTimeout);
    std::vector<Tensor> results = work_->result();
    for (Tensor& tensor : results) tensor = mirror_.on_the_device(tensor);
    return results;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(result());
    return future;
  }

 private:
  c10::intrusive_ptr<c10d::Work> work_;
  Mirror mirror_;
  std::once_flag written_;
};

void run_collective(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const std::span arguments = std::span(*stack).last(schema.arguments().size());
  Mirror mirror;
  for (size_t i = 0; i < arguments.size(); ++i) {
    // These schemas do not say what they write.
    const bool is_read = schema.arguments()[i].name().starts_with("input") || schema.name() == "c10d::send";
    map_tensors(arguments[i], [&](const Tensor& tensor) {
      if (tensor.defined() && on_device(tensor)) mirror.add(tensor, is_read ? Access::Read : Access::Update);
      return tensor;
    });
  }
  mirror.download(/*in_place=*/true);
  for (c10::IValue& value : arguments) value = map_tensors(value, [&](const Tensor& x) { return mirror.copy_of(x); });
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);

  const std::span results = std::span(*stack).last(schema.returns().size());
  for (c10::IValue& value : results)
    value = map_tensors(value, [&](const Tensor& x) { return mirror.on_the_device(x); });
  const c10::intrusive_ptr<c10d::Work> work =
      c10::make_intrusive<MirroredWork>(results.back().toCustomClass<c10d::Work>(), std::move(mirror));
  results.back() = work;
}

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

// PyTorch's own kernels for the device want a backend of its own, and it warns when they are replaced.
TORCH_LIBRARY_IMPL(c10d, PrivateUse1, library) {
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (!name.name.starts_with("c10d::") ||
        !dispatcher.findOp(name)->hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1))
      continue;
    library.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<&run_collective>());
  }
}

}  // namespace
}  // namespace sinter::aten
