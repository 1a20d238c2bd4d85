// The runner's part that submits a plan's first stages while the rest is being recorded.
#include <algorithm>
#include <cstring>

#include "tape/profile.h"
#include "tape/runner.h"

namespace sinter::tape {

// Whether the stages that ran ahead are this plan's, and had these arguments.
bool Runner::was_foreseen(const PlanCache::Entry& entry, const Arguments& arguments) const {
  const Arguments& foreseen = progress_.arguments;
  const auto agrees = [](target::Address early, target::Address now) { return early == 0 || early == now; };
  return forecast_ && progress_.entry == &entry && std::ranges::equal(foreseen.slots, arguments.slots, agrees) &&
         std::memcmp(foreseen.scalars.data(), arguments.scalars.data(), foreseen.scalars.size() * sizeof(Scalar)) == 0;
}

void Runner::restart_forecast() {
  forecast_.reset();
  has_looked_ahead_ = false;
}

void Runner::run_ahead(std::span<const Instruction> tape) {
  try {
    if (!has_looked_ahead_ && tape.size() >= kOpeningLength) {
      has_looked_ahead_ = true;
      PlanCache::Entry* entry = plans_.foresee(tape);
      if (entry == nullptr || is_timing() || is_pressed_ || duty_.limits()) return;
      if (!room_->arena.reserve(entry->plan.arena_bytes)) return;
      progress_ = {entry, reserve_arguments(entry->trace->scalars)};
      progress_.arguments.slots.resize(plan::kFirstBufferSlot + entry->trace->slots);
      forecast_.emplace(*entry->trace);
    }
    if (forecast_) follow_forecast(tape);
  } catch (const Error& error) {
    // The plan that really runs meets the same trouble, at a read, where errors belong.
    forecast_.reset();
    if (error.kind() == Error::Kind::Internal) throw;
  }
}

void Runner::follow_forecast(std::span<const Instruction> tape) {
  auto& [slots, scalars] = progress_.arguments;
  while (forecast_->matched() < tape.size() && !forecast_->is_complete()) {
    const Instruction& instruction = tape[forecast_->matched()];
    if (!forecast_->matches(instruction)) return forecast_.reset();
    scalars.insert(scalars.end(), instruction.scalars.begin(), instruction.scalars.end());
  }
  const std::vector<plan::Stage>& stages = progress_.entry->plan.stages;
  while (progress_.stages < stages.size() &&
         std::cmp_less_equal(stages[progress_.stages].needs, forecast_->matched())) {
    for (const int32_t slot : forecast_->take_new_slots()) {
      const auto& [buffer, offset, needs_memory] = forecast_->binding(slot);
      if (!needs_memory) continue;
      if (!residence_.try_bring(*buffer)) return forecast_.reset();
      slots[plan::kFirstBufferSlot + slot] = buffer->address + offset * bytes_of(buffer->dtype);
    }
    submit_next_stage();
  }
}

}  // namespace sinter::tape
