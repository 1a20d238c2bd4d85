// Lets Python's signal handlers run while its main thread waits for the device. See _signals.py.
#pragma once

namespace sinter::aten {

// For callers that no exception of Python's can reach. Their signals wait until they return.
class IgnoringSignals {
 public:
  IgnoringSignals();
  IgnoringSignals(const IgnoringSignals&) = delete;
  IgnoringSignals& operator=(const IgnoringSignals&) = delete;
  ~IgnoringSignals();
};

}  // namespace sinter::aten
