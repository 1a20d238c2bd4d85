#include "tape/salvage.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace sinter::tape {
namespace {

// Whether a poisoned buffer flows into an in-place write. Dropping that write must raise an error, whereas a new result
// can be poisoned in turn and raise when it is read.
bool poison_reaches_in_place_write(const std::vector<Instruction>& tape) {
  std::unordered_map<const Buffer*, bool> is_poisoned;  // for each buffer that has been written so far
  bool is_reached = false;
  for (const Instruction& instruction : tape) {
    bool reads_poison = false;
    for_each_view(instruction, [&](const View& view, bool is_output) {
      const auto written = is_poisoned.find(view.buffer);
      const bool was_written = written != is_poisoned.end();
      if (!is_output) {
        reads_poison = reads_poison || view.buffer->loss || (was_written && written->second);
        return;
      }
      is_reached = is_reached || (reads_poison && (view.buffer->has_values || (was_written && !written->second)));
      is_poisoned[view.buffer] = reads_poison;
    });
  }
  return is_reached;
}

}  // namespace

Error loss_error(const Buffer& buffer) {
  return {Error::Kind::Runtime,
          text("this tensor was never computed, because of an earlier error: ", buffer.loss->what())};
}

int64_t count_dropped_steps(const std::vector<Instruction>& tape, const std::vector<bool>& dropped) {
  int64_t step_count = 0;
  bool follows_backward = false;
  for (size_t i = 0; i < tape.size(); ++i) {
    bool is_update = false;
    for_each_view(tape[i], [&](const View& view, bool is_output) {
      is_update = is_update || (is_output && dropped[i] && !view.buffer->loss);
    });
    step_count += follows_backward && is_update && !tape[i].in_backward ? 1 : 0;
    follows_backward = tape[i].in_backward || (follows_backward && !is_update);
  }
  return step_count;
}

void lose_results(const Instruction& instruction, const Failure& failure) {
  for_each_view(instruction, [&](const View& view, bool is_output) {
    if (is_output && !view.buffer->has_values) view.buffer->loss = failure;
  });
}

Fault blame_for_memory(Instructions instructions, int64_t spare, int64_t budget, bool keeps_earlier_steps) {
  std::optional<size_t> first_matmul;  // of the last forward pass, or of all
  size_t matmuls_end = 0;
  bool follows_backward = false;
  for (size_t i = 0; i < instructions.size(); ++i) {
    follows_backward = follows_backward || instructions[i]->in_backward;
    if (instructions[i]->kind != Kind::Product) continue;
    const bool begins_step = !instructions[i]->in_backward && std::exchange(follows_backward, false);
    if (!first_matmul || (begins_step && keeps_earlier_steps)) first_matmul = i;
    matmuls_end = i + 1;
  }
  const auto blame_matmuls_or = [&](size_t index) {
    return first_matmul ? Fault{*first_matmul, Fault::Casualties::Products} : Fault{index, Fault::Casualties::All};
  };

  std::unordered_set<const Buffer*> made;
  std::pair<size_t, size_t> largest;  // result's size, and its place
  for (size_t i = 0; i < instructions.size(); ++i) {
    bool updates = false;
    std::unordered_set<const Buffer*> operands;
    int64_t operand_bytes = 0;
    for_each_view(*instructions[i], [&](const View& view, bool is_output) {
      const Buffer* buffer = view.buffer;
      if (!buffer->held && !buffer->has_values) return;
      if (operands.insert(buffer).second) operand_bytes += static_cast<int64_t>(buffer->bytes);
      if (!is_output) return;
      updates = updates || buffer->has_values;
      if (made.insert(buffer).second) spare -= static_cast<int64_t>(buffer->bytes);
      if (buffer->bytes > largest.first) largest = {buffer->bytes, i};
    });
    const bool overflows = spare < 0 || operand_bytes > budget;
    if (i >= matmuls_end && overflows && !updates) return {i, Fault::Casualties::All};
    if (overflows || (updates && i >= matmuls_end)) return blame_matmuls_or(i);
  }
  return blame_matmuls_or(largest.second);
}

std::vector<bool> salvage(const std::vector<Instruction>& tape, std::optional<Fault> fault, Failure& failure) {
  const auto [failed, casualties] = fault.value_or(Fault{SIZE_MAX});
  std::vector<bool> dropped(tape.size());
  std::unordered_set<const Buffer*> written_before;  // the failure
  std::unordered_set<const Buffer*> written;
  std::unordered_set<const Buffer*> stale;  // it is new on this tape, and a later write to it was dropped
  const bool must_raise = failure || poison_reaches_in_place_write(tape);
  Failure cause = failure;  // the original error, so that messages do not nest
  bool after = failure && !fault;
  bool guarded = false;
  for (size_t i = 0; i < tape.size(); ++i) {
    const Instruction& instruction = tape[i];
    guarded = guarded || i == failed;
    bool drop = guarded && instruction.thread == tape[failed].thread;
    if (drop && instruction.kind != Kind::Check) guarded = false;
    const bool is_casualty = casualties == Fault::Casualties::All ||
                             (casualties == Fault::Casualties::Products && instruction.kind == Kind::Product);
    drop = drop || (is_casualty && i >= failed);
    for_each_view(instruction, [&](const View& view, bool is_output) {
      const Buffer* buffer = view.buffer;
      if (is_output) {
        drop = drop || (after && (buffer->has_values || written_before.contains(buffer)));
      } else if (buffer->loss || stale.contains(buffer)) {
        drop = true;
        if (buffer->loss && !failure) cause = buffer->loss;
        if (must_raise && !failure)
          failure = std::make_shared<Error>(loss_error(*buffer).with(text(" It was used in ", instruction.name, '.')));
      }
    });
    after = after || (drop && must_raise);
    dropped[i] = drop;
    for_each_view(instruction, [&](const View& view, bool is_output) {
      Buffer* buffer = view.buffer;
      if (!is_output) return;
      if (!drop) {
        written.insert(buffer);
        if (!after) written_before.insert(buffer);
        if (covers_buffer(view)) buffer->loss.reset();
      } else if (!buffer->has_values) {
        written.contains(buffer) ? void(stale.insert(buffer)) : void(buffer->loss = cause);
      }
    });
  }
  return dropped;
}

}  // namespace sinter::tape
