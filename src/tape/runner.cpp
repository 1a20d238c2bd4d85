#include "tape/runner.h"

#include <algorithm>

#include "tape/delay.h"
#include "tape/profile.h"

namespace sinter::tape {

namespace {

// A plan that costs less, some 20 us, runs on the calling thread.
constexpr int64_t kLeastBacklogCost = int64_t{1} << 19;

bool waits_for_gpu(const PlanCache::Entry& entry) {
  return !entry.target->capabilities().is_gpu() || std::ranges::any_of(entry.plan.stages, &plan::Stage::ends_checks);
}

}  // namespace

// Work of about a tenth of a second, or less.
int64_t Runner::long_effort() const {
  const kernel::Capabilities& can = target_->capabilities();
  return can.is_gpu() ? 8 * std::min(can.most_effort, int64_t{1} << 35) : int64_t{1} << 34;
}

bool Runner::is_long(const plan::Plan& plan) const {
  return static_cast<double>(plan.effort) >= static_cast<double>(long_effort()) * duty_.share();
}

// A GPU's short work is left to the copy that follows, which waits anyway.
void Runner::await(const Buffer& buffer) {
  backlog().await(buffer);
  if (queued_effort_ >= long_effort()) await_all();
  queued_effort_ = 0;
}

void Runner::await_all() {
  backlog().settle();
  if (queued_effort_ >= long_effort()) expect_delay();
  target_->wait();
  queued_effort_ = 0;
}

// ---- Memory

bool Runner::Block::reserve(int64_t least) {
  if (least <= bytes) return true;
  // A block that grows once will grow again, and pages that are never touched cost nothing.
  const int64_t ample = bytes > 0 && least < pool.limit() / 8 ? least + least / 4 : least;
  release();
  for (const int64_t wanted : {ample, least}) {
    if (address == 0) address = pool.try_take(bytes = wanted);
  }
  if (address == 0) bytes = 0;
  return address != 0;
}

void Runner::Block::release() {
  if (bytes > 0) pool.give(std::exchange(address, 0), std::exchange(bytes, 0));
}

// Leaves the target idle, and its memory to buffers.
void Runner::make_way() {
  await_all();
  forecast_.reset();
  room_ = &main_;
  if (main_.arena.bytes + beside_.arena.bytes == 0) return;
  main_.arena.release();
  beside_.arena.release();
  residence_.memory().trim();  // or a small tensor would settle in that large slab, and keep it
}

void Runner::give_memory(Buffer& buffer) {
  if (residence_.try_bring(buffer)) return;
  make_way();
  expect_delay();
  residence_.bring(buffer);
}

void Runner::empty_cache() {
  make_way();
  residence_.memory().trim();
  residence_.spill().trim();
}

void Runner::set_budget(int64_t bytes) {
  make_way();
  residence_.set_budget(bytes);
}

// Once the way is made.
int64_t Runner::free_bytes() const {
  return residence_.budget() - residence_.memory().in_use() + main_.arena.bytes + beside_.arena.bytes +
         residence_.backlog().returned_bytes();
}

// What the budget leaves for an arena, once the segment's buffers are in memory.
int64_t Runner::bytes_to_spare(const Segment& segment) const {
  int64_t spare = free_bytes();
  const auto place = [&](const Buffer& buffer) {
    spare -= buffer.address == 0 ? target::Memory::padded(buffer.bytes) : 0;
  };
  for (const Segment::Window& window : segment.windows()) {
    if (window.kept || window.buffer->has_values) place(*window.buffer);
  }
  for (const View* view : segment.reads()) place(*view->buffer);
  return spare;
}

// ---- Arguments

Runner::Arguments Runner::reserve_arguments(size_t scalars) {
  // The status comes first, in the place of one scalar, so that one copy clears it too.
  static_assert(sizeof(target::Status) <= sizeof(Scalar));
  Block& block = room_->arguments;
  const auto bytes = static_cast<int64_t>((scalars + 1) * sizeof(Scalar));
  if (!block.reserve(bytes))
    throw residence_.shortage("The device refuses a request for", bytes, /*could_spill=*/false);
  return {{room_->arena.address, block.address + sizeof(Scalar), block.address}, {Scalar()}};
}

// Without the buffers' slots.
Runner::Arguments Runner::arguments_of(const Segment& segment) {
  size_t count = 0;
  for (const Instruction* instruction : segment.instructions()) count += instruction->scalars.size();
  Arguments bound = reserve_arguments(count);
  for (const Instruction* instruction : segment.instructions()) {
    bound.scalars.insert(bound.scalars.end(), instruction->scalars.begin(), instruction->scalars.end());
  }
  return bound;
}

std::optional<Runner::Arguments> Runner::bind(const Segment& segment, const plan::Plan& plan) {
  if (!room_->arena.reserve(plan.arena_bytes)) return std::nullopt;
  Arguments bound = arguments_of(segment);
  const auto add_slot = [&](Buffer& buffer, int64_t offset, bool needs_memory) {
    if (needs_memory && !residence_.try_bring(buffer)) return false;
    residence_.note_use(buffer);
    bound.slots.push_back(buffer.address + offset * bytes_of(buffer.dtype));
    return true;
  };
  for (const Segment::Window& window : segment.windows()) {
    if (!add_slot(*window.buffer, window.begin, window.kept || window.buffer->has_values)) return std::nullopt;
  }
  for (const View* view : segment.reads()) {
    if (!add_slot(*view->buffer, view->offset, true)) return std::nullopt;
  }
  return bound;
}

void Runner::send_scalars() {
  const std::vector<Scalar>& scalars = progress_.arguments.scalars;
  const size_t sent = std::exchange(progress_.sent_scalars, scalars.size());
  if (sent == scalars.size()) return;
  target_->copy_in(room_->arguments.address + sent * sizeof(Scalar), &scalars[sent],
                   (scalars.size() - sent) * sizeof(Scalar));
}

target::Status Runner::read_status() {
  target::Status status;
  target_->copy_out(&status, room_->arguments.address, sizeof status);
  return status;
}

// ---- Running

// A small plan overtakes the backlog if it writes nothing that the backlog uses. Any other waits for all of it.
void Runner::clear_way(const Segment& segment, const plan::Plan& plan) {
  const auto is_used = [&](const Segment::Window& window) { return backlog().uses(*window.buffer); };
  if (plan.cost >= kLeastBacklogCost || std::ranges::any_of(segment.windows(), is_used)) backlog().settle();
  room_ = backlog().is_open() ? &beside_ : &main_;
  if (!backlog().is_open()) return;
  for (const View* view : segment.reads()) backlog().await(*view->buffer);
}

void Runner::submit_with_rests(target::Target& target, const target::Submission& all) {
  for (size_t begin = 0, end = 0; begin < all.launches.size(); begin = end) {
    for (int64_t effort = 0; end < all.launches.size() && effort < long_effort(); ++end)
      effort += all.launches[end].effort();
    std::unique_ptr<target::Recording> once;
    target::Submission some = all;
    some.launches = all.launches.subspan(begin, end - begin);
    if (some.launches.size() < all.launches.size()) some.recording = &once;
    duty_.begin_work();
    target.submit(some);
    target.wait();
    duty_.end_work();
  }
}

bool Runner::submit_next_stage(const Segment* timed) {
  auto& [entry, arguments, stages, sent_scalars] = progress_;
  const plan::Plan& plan = entry->plan;
  const plan::Stage& stage = plan.stages[stages];
  send_scalars();
  std::vector<target::Address>& addresses = room_->addresses;
  addresses.resize(plan.bindings.size());
  for (size_t i = plan.launches[stage.begin].first_buffer; i < plan.launches[stage.end - 1].end_buffer(); ++i) {
    const auto [slot, offset] = plan.bindings[i];
    SINTER_ASSERT(arguments.slots[slot] != 0, "slot ", slot, " is not bound yet");
    addresses[i] = arguments.slots[slot] + offset;
  }
  const auto launches = std::span(plan.launches).subspan(stage.begin, stage.end - stage.begin);
  const target::Submission submission{launches,     plan.parameters, addresses,
                                      plan.reaches, threads_,        &entry->recordings[stages++]};
  if (timed != nullptr) {
    backlog().settle();
    time_each(*entry->target, submission, std::span(plan.labels).subspan(stage.begin), timed->instructions());
    return false;
  }
  if (duty_.limits()) return submit_with_rests(*entry->target, submission), false;
  const bool may_run_on = stages == plan.stages.size() && !stage.ends_checks && plan.cost >= kLeastBacklogCost;
  if (may_run_on && entry->target->start(submission)) return true;
  entry->target->submit(submission);
  return false;
}

void Runner::count(const plan::Plan& plan, size_t begin, size_t end) {
  for (size_t i = begin; i < end; ++i) {
    ++stats_.launches;
    stats_.launches_on_cpu += plan.launches[i].kernel->is_on_cpu ? 1 : 0;
  }
}

target::Status Runner::run_whole(const Segment& segment, PlanCache::Entry& entry, Arguments arguments) {
  const plan::Plan& plan = entry.plan;
  is_in_a_hurry = false;  // since launches cannot be repeated
  if (!was_foreseen(entry, arguments)) progress_ = {.entry = &entry};
  progress_.arguments = std::move(arguments);
  forecast_.reset();
  stats_.launches_ahead += progress_.stages > 0 ? static_cast<int64_t>(plan.stages[progress_.stages - 1].end) : 0;
  if (waits_for_gpu(entry)) queued_effort_ = 0;
  if (entry.target->capabilities().is_gpu()) queued_effort_ += plan.effort;
  for (const Segment::Window& window : segment.windows()) {
    if (window.kept) residence_.note_change(*window.buffer);
  }
  for (size_t i = 0; i < plan.stages.size(); ++i) {
    if (i == progress_.stages && submit_next_stage(is_timing() ? &segment : nullptr))
      backlog().open(*entry.target, segment, plan, is_long(plan));
    count(plan, plan.stages[i].begin, plan.stages[i].end);
    if (const auto status = plan.stages[i].ends_checks ? read_status() : target::Status(); status.check != 0)
      return status;
  }
  return {};
}

target::Status Runner::run(const Segment& segment) {
  const bool was_in_a_hurry = is_in_a_hurry;
  PlanCache::Entry* entry = nullptr;
  std::optional<Arguments> arguments;
  for (const int64_t budget : {int64_t{0}, residence_.budget()}) {
    const int64_t spare = bytes_to_spare(segment);
    if (budget == 0 && spare < 0) continue;
    if (plans_.is_full()) backlog().settle();
    const int64_t built = plans_.plans_built();
    entry = &plans_.find(segment, threads_, budget);
    if (plans_.plans_built() != built) forecast_.reset();  // its plan may be gone
    if (is_long(entry->plan)) expect_delay();
    if (queued_effort_ >= long_effort() && waits_for_gpu(*entry)) expect_delay();
    if (entry->plan.arena_bytes > spare) continue;
    clear_way(segment, entry->plan);
    arguments = bind(segment, entry->plan);
    if (arguments) break;
    make_way();
    arguments = bind(segment, entry->plan);
    if (arguments) break;
  }
  is_pressed_ = !arguments;
  const target::Status status =
      arguments ? run_whole(segment, *entry, std::move(*arguments)) : run_in_legs(segment, *entry);
  is_in_a_hurry = was_in_a_hurry;
  ++stats_.plans_run;
  stats_.bytes_moved += entry->plan.bytes_moved;
  stats_.arena_bytes = entry->plan.arena_bytes;
  for (const Segment::Window& window : segment.windows()) window.buffer->has_values |= window.kept && status.check == 0;
  return status;
}

Stats Runner::stats() const {
  Stats stats = stats_;
  stats.plans_built = plans_.plans_built();
  stats.plans_cached = plans_.size();
  for (const plan::Planner& planner : plans_.planners()) {
    stats.kernels_compiled += planner.kernels_compiled();
    stats.kernels_loaded += planner.kernels_loaded();
  }
  stats.reserved_bytes = residence_.memory().reserved();
  stats.peak_reserved_bytes = residence_.memory().peak();
  stats.budget_bytes = residence_.budget();
  stats.total_bytes = static_cast<int64_t>(target_->total_memory());
  stats.bytes_spilled = residence_.spill().counts().written;
  stats.bytes_restored = residence_.spill().counts().read;
  stats.spill_bytes = residence_.spill().counts().held;
  return stats;
}

}  // namespace sinter::tape
