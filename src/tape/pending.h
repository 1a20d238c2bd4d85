// The instructions that have not run yet. It cuts them into segments, runs those, and settles what a failure leaves.
#pragma once

#include <optional>
#include <vector>

#include "tape/cuts.h"
#include "tape/runner.h"
#include "tape/salvage.h"

namespace sinter::tape {

struct DeferredError {
  Error error;
  int64_t first_dropped_serial;
};

class Pending {
 public:
  explicit Pending(Runner& runner) : runner_(runner) {}

  size_t size() const { return tape_.size(); }
  // How many instructions should run before this one is added.
  size_t due_before(const Instruction& next) const { return cuts_.due_before(tape_, next); }
  void add(Instruction&& instruction);
  void note_upload(size_t bytes) {
    if (!tape_.empty()) cuts_.note_upload(bytes, runner_.residence().budget());
  }

  // These two may stop at a delay (delay.h), and are then to be called again.
  void run_all_but(size_t last);
  // Runs what a read of the buffer waits for.
  void run_for(const Buffer& buffer);

  bool has_failure() const { return failure_ != nullptr; }
  // Returns the failure that has not been raised yet. What was recorded since must have been run, so that its writes
  // are dropped.
  DeferredError take_failure();

  // Returns the bytes that the budget and the spill have left for new buffers.
  int64_t get_available_bytes() const;
  // Whether running the tape may raise: a check is pending, or `memory_factor` times an upper estimate of the memory
  // that the tape needs is more than is available.
  bool may_fail(int64_t memory_factor) const;
  // Whether to run the tape at the end of a backward pass, so that an error is raised before any update is recorded.
  bool should_run_after_backward() const;
  // Returns the serial of the oldest instruction that may yet be reported as dropped, or INT64_MAX if there is none.
  int64_t get_first_unresolved_serial() const;

  void forget_if_unused(Buffer* buffer);

 private:
  void note_memory_demand(const Instruction& instruction);
  bool meets_loss() const;
  void run(const std::vector<size_t>& chosen);
  std::optional<Fault> run_segments(const std::vector<size_t>& chosen);
  void abandon(const Error& error);
  void drop(size_t index);
  void finish(size_t index);
  void remove_done();

  Runner& runner_;
  std::vector<Instruction> tape_;
  std::vector<bool> done_;
  Cuts cuts_;
  int64_t checks_ = 0;  // on the tape
  // The total size of the tape's results that have no memory, and the most bytes that one instruction accesses.
  int64_t result_bytes_ = 0;
  int64_t max_operand_bytes_ = 0;
  uint64_t demand_epoch_ = 1;  // tags the buffers that result_bytes_ includes
  Failure failure_;
  // What failure_ has dropped so far.
  int64_t first_dropped_serial_ = INT64_MAX;
  int64_t dropped_step_count_ = 0;
  bool has_lost_ = false;
  int shortages_ = 0;  // in this run
};

}  // namespace sinter::tape
