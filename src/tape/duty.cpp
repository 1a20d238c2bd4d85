#include "tape/duty.h"

#include <algorithm>
#include <thread>

namespace sinter::tape {
namespace {

// Threads spin for this long before they sleep, which heats as work does. So rests are saved up.
constexpr std::chrono::duration<double> kSpinning{0.002}, kLeastRest{0.05};
// A spell that seems longer was interrupted, by a stop or by a closed lid.
constexpr std::chrono::duration<double> kLongestSpell{3};

}  // namespace

void Duty::begin_work() {
  if (!limits()) return;
  owed_ += std::min<Seconds>(Clock::now() - last_change_, kSpinning) / share_;
  const Seconds left = owed_ - (Clock::now() - last_change_);
  if (left >= kLeastRest) std::this_thread::sleep_for(left);
  const Clock::time_point now = Clock::now();
  owed_ = std::max<Seconds>(owed_ - (now - last_change_), Seconds(0));
  last_change_ = now;
}

void Duty::end_work() {
  if (!limits()) return;
  const Clock::time_point now = Clock::now();
  owed_ += std::min<Seconds>(now - last_change_, kLongestSpell) * (1 / share_ - 1);
  last_change_ = now;
}

}  // namespace sinter::tape
