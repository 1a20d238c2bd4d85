// Lets the device work for only a share of the time, by resting in between.
#pragma once

#include <chrono>

namespace sinter::tape {

class Duty {
 public:
  // Above 0, and at most 1.
  void set_share(double share) { share_ = share; }
  double share() const { return share_; }
  bool limits() const { return share_ < 1; }

  // The device must be idle at both. The time between two spells of work counts as rest.
  void begin_work();
  void end_work();

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  double share_ = 1;
  Clock::time_point last_change_;
  Seconds owed_{0};
};

}  // namespace sinter::tape
