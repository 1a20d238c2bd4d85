// Lets something outside the core see each launch. While it watches, launches run one at a time, and none runs ahead.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

namespace sinter::tape {

struct Launched {
  const char* builder;
  const char* target;
  std::vector<std::string_view> ops;  // the instructions that it has a part of, in order
  int64_t bytes, flops;
};

// It is called with the tape's lock held.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual bool is_watching() const = 0;
  // Must call `run` once, which gives the seconds that the device took.
  virtual void launch(const Launched& launched, const std::function<double()>& run) = 0;
};

// To be set before the tape's first use.
inline Observer* observer = nullptr;
inline bool is_observed() { return observer != nullptr && observer->is_watching(); }

}  // namespace sinter::tape
