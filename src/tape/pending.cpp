#include "tape/pending.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <unordered_set>

#include "base/settings.h"
#include "tape/delay.h"
#include "tape/host_value.h"
#include "tape/pager.h"

namespace sinter::tape {
namespace {

constexpr size_t kLongLeftover = 32;
// Each time that memory is short, less of the tape is tried.
constexpr int kMostShortages = 8;
// Many short plans in a row are a delay too.
constexpr std::chrono::milliseconds kLongRun{100};

// Whether the instruction is planned by itself, so that its bits cannot depend on its neighbours.
bool runs_alone(const Instruction& instruction) {
  return settings().debug(Debug::NoFuse) || (instruction.deterministic && instruction.kind != Kind::Exact);
}

}  // namespace

void Pending::add(Instruction&& instruction) {
  HostValue::track_instruction(instruction);
  note_memory_demand(instruction);
  for_each_view(instruction, [](const View& view, bool is_output) {
    ++view.buffer->uses;
    view.buffer->dtype = view.dtype;
    view.buffer->writes += is_output ? 1 : 0;
  });
  checks_ += instruction.kind == Kind::Check ? 1 : 0;
  cuts_.note(instruction, tape_.size());
  tape_.push_back(std::move(instruction));
  runner_.run_ahead(tape_);
}

void Pending::run_all_but(size_t last) {
  if (tape_.size() <= last) return;
  std::vector<size_t> chosen(tape_.size() - last);
  std::iota(chosen.begin(), chosen.end(), 0);
  run(chosen);
}

void Pending::run_for(const Buffer& buffer) {
  if (failure_ || buffer.loss || cuts_.ends_with_update(tape_.size())) return run_all_but(0);
  if (buffer.writes == 0 && checks_ == 0) return;
  const auto slice = small_slice(tape_, &buffer);
  if (!slice) return run_all_but(0);
  run(*slice);
  // Every such read goes through what is left, so that must not pile up.
  if (tape_.size() < kLongLeftover) return;
  for (size_t i = tape_.size(); i-- > 0;) {
    if (is_dead(tape_[i])) finish(i);
  }
  remove_done();
}

void Pending::forget_if_unused(Buffer* buffer) {
  if (buffer->held || buffer->uses > 0) return;
  runner_.residence().vacate(*buffer);
  if (buffer->pins == 0) delete buffer;
}

DeferredError Pending::take_failure() {
  const int64_t later_step_count = std::max<int64_t>(std::exchange(dropped_step_count_, 0) - 1, 0);
  const std::string note = text(
      " The error is reported late because ops run later than they are called. Results that depend on it were not "
      "computed, and in-place writes since then were dropped, including the weight updates of ",
      later_step_count, later_step_count == 1 ? " later step" : " later steps",
      ". SINTER_DEBUG=sync raises it at the call.");
  return {std::exchange(failure_, nullptr)->with(note), std::exchange(first_dropped_serial_, INT64_MAX)};
}

void Pending::note_memory_demand(const Instruction& instruction) {
  int64_t operand_bytes = 0;
  for_each_view(instruction, [&](const View& view, bool is_output) {
    const auto bytes = static_cast<int64_t>(view.buffer->bytes);
    // An output that is also an input counts once.
    const bool is_in_place = is_output && (view.buffer->has_values || view.buffer->demand_epoch == demand_epoch_);
    if (is_in_place) return;
    operand_bytes += bytes;
    if (!is_output) return;
    result_bytes_ += bytes;
    view.buffer->demand_epoch = demand_epoch_;
  });
  max_operand_bytes_ = std::max(max_operand_bytes_, operand_bytes);
}

int64_t Pending::get_available_bytes() const {
  Residence& residence = runner_.residence();
  return residence.budget() + residence.spill().capacity() - residence.live_bytes();
}

bool Pending::may_fail(int64_t memory_factor) const {
  if (failure_ || checks_ > 0) return true;
  return !tape_.empty() && (result_bytes_ > get_available_bytes() / memory_factor ||
                            max_operand_bytes_ > runner_.residence().budget() / memory_factor);
}

bool Pending::should_run_after_backward() const {
  if (!may_fail(1)) return false;
  if (failure_ || checks_ > 0) return true;
  // A flush stores all gradients at once, which one plan for the whole step may avoid. So there must be memory for them
  // and for two kinds of optimizer state.
  std::unordered_set<const Buffer*> gradients;
  int64_t gradient_bytes = 0;
  for (const Instruction& instruction : tape_) {
    for_each_view(instruction, [&](const View& view, bool is_output) {
      const bool is_gradient = is_output && instruction.in_backward && view.buffer->held && !view.buffer->has_values;
      if (is_gradient && gradients.insert(view.buffer).second)
        gradient_bytes += static_cast<int64_t>(view.buffer->bytes);
    });
  }
  return 3 * gradient_bytes <= get_available_bytes();
}

int64_t Pending::get_first_unresolved_serial() const {
  return std::min(first_dropped_serial_, tape_.empty() ? INT64_MAX : tape_.front().serial);
}

bool Pending::meets_loss() const {
  bool found = false;
  for (const Instruction& instruction : tape_) {
    for_each_view(instruction, [&](const View& view, bool /*is_output*/) { found = found || view.buffer->loss; });
  }
  return found;
}

// Runs the chosen instructions and takes them off the tape. After a failure, it settles the whole tape.
void Pending::run(const std::vector<size_t>& chosen) {
  done_.assign(tape_.size(), false);
  shortages_ = 0;
  std::optional<Fault> fault;
  if (!failure_ && !(has_lost_ && meets_loss())) {
    try {
      fault = run_segments(chosen);
    } catch (const Delay&) {
      if (done_[chosen.front()]) remove_done();
      throw;
    }
    if (!failure_) return remove_done();
  }
  is_in_a_hurry = false;  // since the rest cannot be done twice
  do {
    if (fault) fault->place -= std::count(done_.begin(), done_.begin() + static_cast<ptrdiff_t>(fault->place), true);
    remove_done();
    has_lost_ = true;
    const std::vector<bool> dropped = salvage(tape_, fault, failure_);
    std::vector<size_t> rest;
    if (failure_) dropped_step_count_ += count_dropped_steps(tape_, dropped);
    std::ranges::for_each(tape_, HostValue::forget_outputs);  // they assume that every write happens
    for (size_t i = 0; i < tape_.size(); ++i) dropped[i] ? drop(i) : rest.push_back(i);
    fault = run_segments(rest);
  } while (fault);
  remove_done();
}

// Stops at a check that fails, or where memory is short.
std::optional<Fault> Pending::run_segments(const std::vector<size_t>& chosen) {
  std::vector<const Instruction*> list;
  list.reserve(chosen.size());
  for (const size_t i : chosen) list.push_back(&tape_[i]);
  std::chrono::steady_clock::time_point start;
  for (size_t begin = 0, end = 0, count = 0; begin < list.size(); begin = end, ++count) {
    if (count == 1) start = std::chrono::steady_clock::now();
    if (count > 1 && std::chrono::steady_clock::now() - start > kLongRun) expect_delay();
    const bool alone = runs_alone(*list[end++]);
    while (!alone && end < list.size() && !runs_alone(*list[end])) ++end;
    const Instructions instructions(&list[begin], end - begin);
    try {
      if (const auto [check, culprit] = runner_.run(Segment(instructions, alone)); check != 0) {
        const Instruction& failed = *instructions[check - 1];
        if (!failure_) failure_ = std::make_shared<Error>(failed.describe(failed, culprit));
        return Fault{chosen[begin + check - 1]};
      }
    } catch (const Irrevocable& error) {
      return abandon(error), std::nullopt;
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::OutOfMemory || ++shortages_ > kMostShortages)
        return abandon(error), std::nullopt;
      if (!failure_) failure_ = std::make_shared<Error>(error);
      const Fault fault = blame_for_memory(instructions, get_available_bytes(), runner_.residence().budget(),
                                           /*keeps_earlier_steps=*/shortages_ <= kMostShortages / 2);
      return Fault{chosen[begin + fault.place], fault.casualties};
    } catch (const std::exception& error) {
      return abandon({Error::Kind::Runtime, error.what()}), std::nullopt;
    }
    for (size_t i = begin; i < end; ++i) finish(chosen[i]);
  }
  return std::nullopt;
}

// A plan could not be built or run, so nothing on the tape will run.
void Pending::abandon(const Error& error) {
  if (!failure_) failure_ = std::make_shared<Error>(error);
  for (size_t i = 0; i < tape_.size(); ++i) {
    if (done_[i]) continue;
    lose_results(tape_[i], failure_);
    HostValue::forget_outputs(tape_[i]);
    drop(i);
  }
}

void Pending::drop(size_t index) {
  if (failure_) first_dropped_serial_ = std::min(first_dropped_serial_, tape_[index].serial);
  finish(index);
}

void Pending::finish(size_t index) {
  done_[index] = true;
  checks_ -= tape_[index].kind == Kind::Check ? 1 : 0;
  for_each_view(tape_[index], [&](const View& view, bool is_output) {
    --view.buffer->uses;
    view.buffer->writes -= is_output ? 1 : 0;
    // What was lost would only hold memory that the next attempt needs.
    if (view.buffer->loss && !view.buffer->has_values && view.buffer->uses == 0)
      runner_.residence().vacate(*view.buffer);
    forget_if_unused(view.buffer);
  });
}

void Pending::remove_done() {
  cuts_.reset();
  runner_.restart_forecast();
  ++demand_epoch_;
  result_bytes_ = max_operand_bytes_ = 0;
  size_t kept = 0;
  for (size_t i = 0; i < tape_.size(); ++i) {
    if (done_[i]) continue;
    if (kept != i) tape_[kept] = std::move(tape_[i]);
    cuts_.note(tape_[kept], kept);
    note_memory_demand(tape_[kept]);
    ++kept;
  }
  tape_.resize(kept);
  done_.assign(kept, false);
}

}  // namespace sinter::tape
