// Lets code that is about to take long say so. Its work is then started again on another thread (turns.h).
#pragma once

namespace sinter::tape {

// No std::exception, since nothing on the way may take it for a failure.
struct Delay {};

inline thread_local bool is_in_a_hurry = false;

// To be called only where all that was done so far can be done again.
inline void expect_delay() {
  if (is_in_a_hurry) throw Delay();  // NOLINT(bugprone-std-exception-baseclass)
}

// Returns false if the work stopped at a delay.
bool finishes_quickly(const auto& work) {
  struct Hurry {
    Hurry() { is_in_a_hurry = true; }
    ~Hurry() { is_in_a_hurry = false; }
  };
  try {
    const Hurry hurry;
    work();
    return true;
  } catch (const Delay&) {
    return false;
  }
}

}  // namespace sinter::tape
