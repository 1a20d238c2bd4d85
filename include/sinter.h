// The library's C interface, for what PyTorch has no call for. Loading the library is what registers the device.
#pragma once

#include <stdint.h>  // NOLINT(modernize-deprecated-headers): C programs include this file too

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Every function returns one of these. Any text, its result or the error's message, is then in sinter_text().
enum SinterStatus {
  kSinterOk,
  kSinterRuntimeError,
  kSinterIndexError,
  kSinterValueError,
  kSinterOutOfMemory,
};

// Valid until this thread's next call.
const char* sinter_text(void);

// Fails if a SINTER_* variable has a value that is not understood.
enum SinterStatus sinter_check_settings(void);
// Starts the target now and not at first use, and gives its name. The calling thread's backward passes then run on that
// thread, which is faster. A call of this also keeps a linker from dropping the library as unused.
enum SinterStatus sinter_start(void);
// Runs all recorded work, and reports any error that it holds.
enum SinterStatus sinter_synchronize(void);
// Gives the target's name.
enum SinterStatus sinter_target(void);
// Names the hardware that the target runs on.
enum SinterStatus sinter_description(void);
// Gives the names of all targets, best first, one on each line.
enum SinterStatus sinter_targets(void);
// Starts that target afresh and checks it. Gives lines that describe it, or say why it is not used.
enum SinterStatus sinter_examine(const char* target);
// Gives the kernel cache's folder.
enum SinterStatus sinter_cache(void);
// Gives the counters as a JSON object.
enum SinterStatus sinter_stats(void);

// Sets the memory budget, as a part of the device's memory from 0 to 1.
enum SinterStatus sinter_set_memory_fraction(double fraction);
// Lets the device work for at most this share of the time, from 1 to 100.
enum SinterStatus sinter_set_duty(double percent);

// Between these two, launches run one at a time and are logged. The second gives the records, with 0x1e between them
// and 0x1f between their fields: "kernel", builder, ops, target, seconds, bytes, FLOPs; or "fallback" or "read", op,
// place.
enum SinterStatus sinter_begin_explaining(void);
enum SinterStatus sinter_end_explaining(void);

// Gives the number of failures that reads have raised.
enum SinterStatus sinter_failures(void);
// Gives 1 if the storage around this address of the device was never computed because of a failure, and otherwise 0.
enum SinterStatus sinter_is_lost(const void* address);
// Gives 1 if the recorded work holds a device check or is large relative to the available memory, and otherwise 0.
enum SinterStatus sinter_may_fail(void);
// Gives two numbers: how many ops have been recorded, and how many of the oldest can no longer fail or be dropped.
enum SinterStatus sinter_get_progress(void);
// Starts all recorded work, and waits only for its checks. If `raises` is 0, an error stays pending. An error that is
// pending when the process exits is printed, and the exit status is 1.
enum SinterStatus sinter_flush(int raises);

// The state of the default generator.
enum { kSinterRngStateBytes = 24 };
enum SinterStatus sinter_get_rng_state(uint8_t* state);
enum SinterStatus sinter_set_rng_state(const uint8_t* state);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
