#include "tape/tape.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>

#include "base/settings.h"
#include "tape/checks.h"
#include "tape/delay.h"
#include "tape/host_value.h"
#include "tape/observer.h"
#include "tape/pending.h"
#include "tape/seal.h"
#include "tape/self_check.h"
#include "tape/turns.h"

namespace sinter::tape {
namespace {

// Pending::may_fail does not count the temporaries inside an op, so its estimate is scaled by this factor.
constexpr int64_t kMemorySafetyFactor = 16;

int (*thread_count)() = [] { return 1; };
std::atomic<int64_t> failures_raised = 0;
std::atomic<int64_t> first_dropped_serial = 0;
std::atomic<uint64_t> buffers_made = 0;
thread_local Script* open_script = nullptr;
// Never destroyed, like the tape, since tensors may outlive static destructors.
Turns& turns = *new Turns;

void refuse_in_script() {
  if (open_script == nullptr) return;
  fail(
      "capture: the step cannot be replayed, because it reads a value from the device, as item(), print, an `if` on a "
      "tensor and a fallback do. Return the tensor, and read it outside the step.");
}

// A plan sees each buffer as elements of one dtype.
bool reinterprets(const Instruction& instruction) {
  bool found = false;
  for_each_view(instruction, [&](const View& view, bool /*is_output*/) {
    found = found || (view.buffer->uses > 0 && view.buffer->dtype != view.dtype);
  });
  return found;
}

// Its functions are called with a turn.
class Tape {
 public:
  void record(Instruction&& instruction) {
    if (instruction.kind == Kind::Check && try_check_on_host(instruction)) {
      // A replay gets other values, so it repeats the check.
      if (open_script != nullptr) open_script->note(instruction);
      return;
    }
    if (const size_t due = pending_.due_before(instruction); due > 0) run_all_but(pending_.size() - due);
    while (reinterprets(instruction)) run_all_but(0);
    raise_failure();
    if (settings().debug(Debug::Tape)) print(instruction);
    if (open_script != nullptr) open_script->note(instruction);
    instruction.serial = ops_++;
    pending_.add(std::move(instruction));
    if (settings().debug(Debug::Sync)) synchronize();
  }

  void flush(bool raises) {
    run_all_but(0);
    if (raises) raise_failure();
  }

  void finish_backward() {
    if (pending_.should_run_after_backward()) flush(/*raises=*/true);
  }

  void synchronize() {
    flush(/*raises=*/true);
    patiently([this] { runner_.await_all(); });
  }

  void upload(Buffer& buffer, size_t offset, const void* source, size_t bytes, bool may_be_mapped,
              std::optional<DType> dtype) {
    if (open_script != nullptr)
      open_script->note_upload(buffer, offset, {static_cast<const std::byte*>(source), bytes});
    Residence& residence = runner_.residence();
    const auto prepare = [this, &buffer, &residence] {
      if (runner_.backlog().uses(buffer)) runner_.backlog().settle();
      if (!residence.belongs_in_spill(buffer)) runner_.give_memory(buffer);
    };
    // The tape may be all that keeps earlier uploads alive.
    if (!residence.spill().exists() && buffer.address == 0 && !runner_.has_room_for(buffer)) run_all_but(0);
    do {
      while (buffer.uses > 0) run_all_but(0);
      patiently(prepare);
    } while (buffer.uses > 0);
    prepare();  // in case that another thread had a turn
    // Tracking reads the source first, so that the write can still release its mapped pages.
    HostValue::track_upload(buffer, offset, {static_cast<const std::byte*>(source), bytes}, dtype);
    std::shared_ptr<HostValue> host_value = std::move(buffer.host_value);
    residence.write(buffer, offset, source, bytes, may_be_mapped);
    buffer.host_value = std::move(host_value);
    copied_ += static_cast<int64_t>(bytes);
    buffer.has_values = true;
    if (bytes == buffer.bytes) buffer.loss.reset();
    pending_.note_upload(bytes);
  }

  void download(Buffer& buffer, size_t offset, void* destination, size_t bytes) {
    if (buffer.host_value && buffer.writes > 0 && !pending_.has_failure()) {
      const std::span<const std::byte> data = buffer.host_value->get_data(kMaxHostReadCost);
      if (!data.empty()) return void(std::memcpy(destination, data.data() + offset, bytes));
    }
    complete(buffer);
    if (!buffer.copy) runner_.give_memory(buffer);
    runner_.residence().read(buffer, offset, destination, bytes);
    copied_ += static_cast<int64_t>(bytes);
  }

  std::shared_ptr<std::byte> borrow(Buffer& buffer, bool for_writing) {
    while (for_writing && buffer.uses > 0) run_all_but(0);
    complete(buffer);
    if (for_writing && runner_.backlog().uses(buffer)) runner_.backlog().settle();
    // What is lent cannot be evicted.
    Residence& residence = runner_.residence();
    const bool may_spill = residence.spill().exists() && residence.live_bytes() > residence.budget() / 2;
    if (may_spill || !residence.try_bring(buffer)) return nullptr;
    std::byte* memory = runner_.target().on_host(buffer.address);
    if (memory == nullptr) return nullptr;
    runner_.target().wait();
    if (for_writing) residence.note_change(buffer);
    if (for_writing) buffer.host_value.reset();
    buffer.has_values = buffer.has_values || for_writing;
    std::shared_ptr<std::byte> loan = buffer.loan.lock();
    if (!loan) buffer.loan = loan = {memory, [](std::byte* /*the_device_s*/) {}};
    return loan;
  }

  // Work that may be long. It must not refer to the caller's stack, and it must be able to stop at a delay.
  void patiently(const auto& work) {
    if (finishes_quickly(work)) return;
    if (is_observed()) return work();  // an observer follows this thread
    stats_before_errand_ = stats();
    turns.send(work);
  }

  Progress get_progress() const { return {ops_, std::min(ops_, pending_.get_first_unresolved_serial())}; }
  Runner& runner() { return runner_; }
  Pending& pending() { return pending_; }
  Stats stats() const {
    if (turns.has_errand()) return stats_before_errand_;
    Stats stats = runner_.stats();
    stats.ops = ops_;
    stats.bytes_copied = copied_;
    stats.pending_ops = static_cast<int64_t>(pending_.size());
    return stats;
  }

 private:
  void run_all_but(size_t last) {
    if (pending_.size() == last) return;
    runner_.set_threads(std::max(1, thread_count()));
    patiently([this, last] { pending_.run_all_but(last); });
  }

  // Runs what the buffer waits for.
  void complete(Buffer& buffer) {
    runner_.set_threads(std::max(1, thread_count()));
    patiently([this, &buffer] { pending_.run_for(buffer); });
    raise_failure();
    if (buffer.loss) throw loss_error(buffer);
    patiently([this, &buffer] { runner_.await(buffer); });
  }

  void raise_failure() {
    if (!pending_.has_failure()) return;
    run_all_but(0);
    if (!pending_.has_failure()) return;  // another thread has raised it
    const DeferredError deferred = pending_.take_failure();
    first_dropped_serial = deferred.first_dropped_serial;
    ++failures_raised;
    throw deferred.error;
  }

  Runner runner_{choose_target(settings().target)};
  Pending pending_{runner_};
  int64_t ops_ = 0;
  int64_t copied_ = 0;
  Stats stats_before_errand_;
};

Tape* the_tape = nullptr;

// With the lock.
Tape& started_tape() {
  if (the_tape != nullptr) [[likely]]
    return *the_tape;
  the_tape = new Tape;
  const auto before_fork = [] {
    turns.before_fork();
    the_tape->runner().backlog().settle();
  };
  const auto in_child = [] {
    the_tape->runner().residence().notice().dismiss();
    turns.after_fork(/*is_child=*/true);
  };
  pthread_atfork(before_fork, [] { turns.after_fork(/*is_child=*/false); }, in_child);
  // An errand may use what static destructors are about to destroy.
  std::ignore = std::atexit([] {
    const Turns::Lock turn = turns.take_without_attending();
    the_tape->runner().residence().notice().conclude();
    if (!the_tape->pending().has_failure()) return;
    std::cerr << the_tape->pending().take_failure().error.what() << " The process exited before it was raised.\n";
    std::ignore = std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  });
  return *the_tape;
}

auto with_tape(auto body) {
  const Turns::Lock turn = turns.take();
  return body(started_tape());
}

// Returns a default result if nothing has used the device yet.
template <class Body>
auto with_started_tape(Body body) {
  const Turns::Lock turn = turns.take();
  return the_tape != nullptr ? body(*the_tape) : std::invoke_result_t<Body, Tape&>();
}

// For what no errand changes.
auto peeking(auto body) {
  const Turns::Lock lock = turns.peek();
  return body(started_tape());
}

// A plan sees each buffer as one dtype, so an input that its instruction writes as another is read from a copy.
std::optional<View> separate(View& input, const Instruction& instruction) {
  const auto clashes = [&](const View& output) { return output.buffer == input.buffer && output.dtype != input.dtype; };
  if (input.buffer == nullptr || std::ranges::none_of(instruction.outputs, clashes)) return std::nullopt;
  const size_t bytes = product(input.sizes) * bytes_of(input.dtype);
  return std::exchange(input, {create(bytes), 0, input.dtype, input.sizes, row_major_strides(input.sizes)});
}

void expect_inside(const Buffer* buffer, size_t offset, size_t bytes) {
  if (offset + bytes > buffer->bytes)
    fail("a copy needs ", offset + bytes, " bytes, but the storage has ", buffer->bytes);
}

}  // namespace

Buffer* create(size_t bytes) { return new Buffer{.bytes = bytes, .serial = buffers_made++}; }

void release(Buffer* buffer) noexcept {
  turns.without_waiting([buffer] {
    buffer->held = false;
    the_tape != nullptr ? the_tape->pending().forget_if_unused(buffer) : delete buffer;
  });
}

void record(Instruction&& instruction) {
  for (View& input : instruction.inputs) {
    const auto original = separate(input, instruction);
    if (!original) continue;
    const std::unique_ptr<Buffer, decltype(&release)> copy(input.buffer, release);
    const auto expand = [](Expansion& from) { return std::vector{from.next_input()}; };
    record({.name = "copy", .expand = expand, .inputs = {*original}, .outputs = {input}});
    return record(std::move(instruction));
  }
  seal(instruction);
  const bool has_effect =
      instruction.kind == Kind::Check ||
      std::ranges::any_of(instruction.outputs, [](const View& view) { return view.buffer != nullptr; });
  if (has_effect) with_tape([&](Tape& tape) { tape.record(std::move(instruction)); });
}

void declare_range(const View& view, int64_t min, int64_t max) {
  with_tape([&](Tape& /*tape*/) { HostValue::declare_range(view, {min, max}); });
}

bool is_idle(const Buffer* buffer) {
  // A replay makes its uploads first, so they must go to new buffers.
  if (open_script != nullptr && (buffer->serial < open_script->first_serial || buffer->pins > 0)) return false;
  return with_tape([&](Tape& tape) { return buffer->uses == 0 && !tape.runner().backlog().uses(*buffer); });
}

void upload(Buffer* buffer, size_t offset, const void* source, size_t bytes, bool may_be_mapped,
            std::optional<DType> dtype) {
  expect_inside(buffer, offset, bytes);
  with_tape([&](Tape& tape) { tape.upload(*buffer, offset, source, bytes, may_be_mapped, dtype); });
}

void download(Buffer* buffer, size_t offset, void* destination, size_t bytes) {
  expect_inside(buffer, offset, bytes);
  refuse_in_script();
  with_tape([&](Tape& tape) { tape.download(*buffer, offset, destination, bytes); });
}

std::shared_ptr<std::byte> borrow(Buffer* buffer, bool for_writing) {
  refuse_in_script();
  return with_tape([&](Tape& tape) { return tape.borrow(*buffer, for_writing); });
}

void synchronize() {
  with_tape([](Tape& tape) { tape.synchronize(); });
}

void ScriptDeleter::operator()(Script* script) const {
  turns.without_waiting([script] {
    const std::unique_ptr<Script> owned(script);
    for (const Script::Slot& slot : script->slots) {
      --slot.buffer->pins;
      the_tape->pending().forget_if_unused(slot.buffer);
    }
  });
}

void begin_script() {
  if (open_script != nullptr) fail("capture: a captured step cannot call another that has yet to be captured.");
  open_script = new Script;
  open_script->first_serial = buffers_made;
}

ScriptPointer end_script(std::span<Buffer* const> given) {
  SINTER_ASSERT(open_script != nullptr);
  ScriptPointer script(std::exchange(open_script, nullptr));
  script->set_given(given);
  return script;
}

Difference compare_scripts(const Script& earlier, const Script& later) {
  return with_tape([&](Tape& /*tape*/) { return compare(earlier, later); });
}

bool can_replay(const Script& script) {
  const auto is_there = [](const Script::Slot& slot) { return slot.role != Script::Role::Outer || slot.buffer->held; };
  return with_tape([&](Tape& /*tape*/) { return std::ranges::all_of(script.slots, is_there); });
}

void replay(const Script& script, std::span<Buffer* const> given) {
  std::vector<std::unique_ptr<Buffer, decltype(&release)>> temporaries;
  std::vector<Buffer*> buffers;
  temporaries.reserve(script.slots.size());
  buffers.reserve(script.slots.size());
  for (const Script::Slot& slot : script.slots) {
    if (slot.role == Script::Role::Temporary) temporaries.emplace_back(create(slot.buffer->bytes), release);
    buffers.push_back(slot.role == Script::Role::Outer   ? slot.buffer
                      : slot.role == Script::Role::Given ? given[slot.given]
                                                         : temporaries.back().get());
  }
  with_tape([&](Tape& tape) {
    for (const auto& [slot, offset, bytes] : script.uploads)
      tape.upload(*buffers[slot], offset, bytes.data(), bytes.size(), /*may_be_mapped=*/false,
                  script.slots[slot].buffer->dtype);
    const size_t* use = script.uses.data();
    for (Instruction instruction : script.instructions) {
      for (View& view : instruction.inputs) view.buffer = view.buffer != nullptr ? buffers[*use++] : nullptr;
      for (View& view : instruction.outputs) view.buffer = view.buffer != nullptr ? buffers[*use++] : nullptr;
      instruction.thread = std::this_thread::get_id();
      tape.record(std::move(instruction));
    }
  });
  temporaries.clear();
  if (std::ranges::any_of(script.instructions, &Instruction::in_backward)) finish_backward();
}

int64_t failures() { return failures_raised; }

bool is_lost(const Buffer* buffer) {
  return with_tape([&](Tape& /*tape*/) { return buffer->loss && buffer->writes == 0; });
}

int64_t get_first_dropped_serial() { return first_dropped_serial; }

Progress get_progress() {
  return with_started_tape([](Tape& tape) { return tape.get_progress(); });
}

bool may_fail() {
  return with_started_tape([](Tape& tape) {
    // With more than half of the memory in use, an optimizer's step may fail even on an empty tape.
    return tape.pending().may_fail(kMemorySafetyFactor) ||
           tape.pending().get_available_bytes() < tape.runner().residence().live_bytes();
  });
}

void finish_backward() {
  with_started_tape([](Tape& tape) { tape.finish_backward(); });
}

void flush(bool raises) {
  with_started_tape([raises](Tape& tape) { tape.flush(raises); });
}

void empty_cache() {
  with_tape([](Tape& tape) { tape.patiently([&tape] { tape.runner().empty_cache(); }); });
}

void set_budget(int64_t bytes) {
  with_tape([bytes](Tape& tape) { tape.patiently([&tape, bytes] { tape.runner().set_budget(bytes); }); });
}

void set_duty(double share) {
  with_tape([share](Tape& tape) {
    tape.runner().backlog().settle();
    tape.runner().duty().set_share(share);
  });
}

void follow_signals(void (*attend)()) { turns.attend = attend; }

void follow_threads(int (*threads)()) { thread_count = threads; }

std::string target_name() {
  return peeking([](Tape& tape) { return std::string(tape.runner().target().name()); });
}

std::string target_description() {
  return with_tape([](Tape& tape) { return tape.runner().target().description(); });
}

const kernel::Capabilities& capabilities() {
  static const kernel::Capabilities kOwn = peeking([](Tape& tape) { return tape.runner().target().capabilities(); });
  return kOwn;
}

Stats stats() {
  return peeking([](Tape& tape) { return tape.stats(); });
}

void reset_peak_stats() {
  with_tape([](Tape& tape) { tape.runner().residence().memory().reset_peak(); });
}

}  // namespace sinter::tape
