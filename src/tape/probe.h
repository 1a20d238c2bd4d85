// A plan with one input and one output that runs outside the tape, in memory of its own, to check or time a target.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "plan/plan.h"
#include "target/memory.h"

namespace sinter::tape {

class Probe {
 public:
  static constexpr int32_t kInput = plan::kFirstBufferSlot, kOutput = kInput + 1;

  // The input and the output each take `bytes`.
  Probe(target::Target& target, plan::Graph& graph, int threads, size_t bytes)
      : target_(target),
        threads_(threads),
        plan_(plan::Planner(target).plan(graph, threads)),
        slots_{memory_.take(plan_.arena_bytes), 0, 0, memory_.take(bytes), memory_.take(bytes)} {
    for (const auto& [slot, offset] : plan_.bindings) addresses_.push_back(slots_.at(slot) + offset);
  }

  target::Address input() const { return slots_[kInput]; }
  target::Address output() const { return slots_[kOutput]; }
  void submit() {
    target_.submit({plan_.launches, plan_.parameters, addresses_, plan_.reaches, threads_, &recording_});
  }

 private:
  target::Target& target_;
  int threads_;
  plan::Plan plan_;
  target::Memory memory_{target_};
  std::array<target::Address, kOutput + 1> slots_;
  std::vector<target::Address> addresses_;
  std::unique_ptr<target::Recording> recording_;
};

}  // namespace sinter::tape
