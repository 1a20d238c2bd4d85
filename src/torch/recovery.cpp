#include "torch/recovery.h"

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <atomic>

#include "tape/tape.h"
#include "torch/explain.h"
#include "torch/python_hook.h"

namespace sinter::aten {
namespace {

// A poisoned gradient counts as zero when the next one is added to it, just as a dropped addition counts as nothing.
void reset_poisoned_gradient(const tape::Instruction& accumulation) {
  const auto node = torch::autograd::get_current_node();
  if (!node || !node->name().ends_with("AccumulateGrad")) return;
  for (const tape::View& output : accumulation.outputs) {
    if (output.buffer == nullptr || !tape::is_lost(output.buffer)) continue;
    const auto zero = [](tape::Expansion& /*none*/) { return std::vector{constant(0, DType::F32)}; };
    tape::record({.name = "zero", .expand = zero, .outputs = {output}, .in_backward = true});
  }
}

}  // namespace

void prepare_backward_op(const tape::Instruction& instruction) {
  thread_local int last_task_id = -1;
  const int task_id = torch::autograd::get_current_graph_task_id();
  if (std::exchange(last_task_id, task_id) != task_id)
    torch::autograd::Engine::get_default_engine().queue_callback([] { reading([] { tape::finish_backward(); }); });
  if (tape::failures() > 0) translating_errors([&] { reset_poisoned_gradient(instruction); });
}

void prepare_data_replacement(const Tensor& tensor) {
  if (!on_device(tensor) || !tensor.requires_grad()) return;
  reading([] {
    if (tape::may_fail()) tape::flush(/*raises=*/true);
  });
}

void notify_dropped_work() {
  static std::atomic<int64_t> notified_count = 0;
  const int64_t failure_count = tape::failures();
  if (notified_count.exchange(failure_count) != failure_count)
    call_python_hook("sinter::roll_back", {tape::get_first_dropped_serial()});
}

}  // namespace sinter::aten
