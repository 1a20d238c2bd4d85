// The tape: the one queue of the device's work. Any thread may call these functions. They throw sinter::Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "tape/instruction.h"
#include "tape/script.h"
#include "tape/stats.h"

namespace sinter::tape {

// A buffer has no memory until a plan or an upload needs it.
Buffer* create(size_t bytes);
// Says that the buffer's storage has died. Instructions on the tape that use it still work.
void release(Buffer* buffer) noexcept;

// Throws if the instruction is a check that fails on the host, or if a flush has found an error that is still unraised.
void record(Instruction&& instruction);
// States that the instruction just recorded leaves all elements of `view` in [min, max].
void declare_range(const View& view, int64_t min, int64_t max);

// Whether no unfinished work uses the buffer. An upload to any other buffer first waits for that work.
bool is_idle(const Buffer* buffer);
// If the source `may_be_mapped` from a file, its pages are let go of as they are copied.
// Given the elements' `dtype`, the host keeps what it needs to check them as indices (host_value.h).
void upload(Buffer* buffer, size_t offset, const void* source, size_t bytes, bool may_be_mapped = false,
            std::optional<DType> dtype = {});
// A read: runs what the buffer waits for, and raises any failure that has not been raised yet.
void download(Buffer* buffer, size_t offset, void* destination, size_t bytes);
// A read that copies nothing: the buffer's own memory, which the caller may use until it next records something.
// It stays in place while the pointer lives. Null if the processor cannot reach it, or if memory is short.
std::shared_ptr<std::byte> borrow(Buffer* buffer, bool for_writing);
// A read of everything.
void synchronize();

// Between these two, what this thread records goes into a script as well, and a read raises an error.
struct ScriptDeleter {
  void operator()(Script* script) const;
};
using ScriptPointer = std::unique_ptr<Script, ScriptDeleter>;
void begin_script();
ScriptPointer end_script(std::span<Buffer* const> given);
Difference compare_scripts(const Script& earlier, const Script& later);
// Whether the buffers that every replay uses are still alive.
bool can_replay(const Script& script);
void replay(const Script& script, std::span<Buffer* const> given);

// How many failures reads have raised.
int64_t failures();
// Whether a failure kept the buffer from being computed.
bool is_lost(const Buffer* buffer);
// Returns the serial of the first instruction that the most recently raised failure dropped.
int64_t get_first_dropped_serial();

// The next four functions do not start the target.
struct Progress {
  int64_t recorded_count = 0;  // the serial of the next instruction
  int64_t resolved_count = 0;  // no instruction with a lower serial can still fail or be dropped
};
Progress get_progress();
// Whether the recorded work holds a device check or is large relative to the available memory.
bool may_fail();
// Runs the tape and raises its error if one is plausible, unless that flush could itself exhaust the memory.
void finish_backward();
// Runs the tape without waiting for its results. If `raises` is false, its error stays pending, and is reported when
// the process exits.
void flush(bool raises);

// Gives memory that no buffer uses back to the system.
void empty_cache();
// The most memory that the device may hold, which is above 0.
void set_budget(int64_t bytes);
// The share of the time that the device may work: above 0, and at most 1.
void set_duty(double share);
// `attend` is called several times a second while a function here waits. If it throws, so does that function, and the
// work goes on.
void follow_signals(void (*attend)());
// `threads` is asked before each plan how many processor threads it may use.
void follow_threads(int (*threads)());
std::string target_name();
std::string target_description();
const kernel::Capabilities& capabilities();

// Runs nothing.
Stats stats();
void reset_peak_stats();

}  // namespace sinter::tape
