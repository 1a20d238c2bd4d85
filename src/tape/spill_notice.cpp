#include "tape/spill_notice.h"

#include <iomanip>
#include <iostream>
#include <utility>

#include "base/bytes.h"
#include "base/settings.h"

namespace sinter::tape {
namespace {

constexpr std::chrono::seconds kLeastMeasurement{2}, kLongestWait{30};
constexpr int kLeastPlans = 2;

}  // namespace

void SpillNotice::note(int64_t budget, bool is_steady) {
  if (is_given_ || spill_.counts().written == 0) return;
  const Mark now{Clock::now(), spill_.counts()};
  if (std::exchange(written_, now.counts.written) < now.counts.written) budget_ = budget;
  if (!first_ || !is_steady) {
    first_ = first_.value_or(Mark{now.time, {}});
    steady_ = now;
    steady_plans_ = 0;
  } else if (++steady_plans_ >= kLeastPlans && now.time - steady_.time >= kLeastMeasurement) {
    return announce(steady_);
  }
  if (now.time - first_->time >= kLongestWait) conclude();
}

void SpillNotice::conclude() {
  if (first_ && !is_given_) announce(steady_plans_ >= kLeastPlans ? steady_ : *first_);
}

void SpillNotice::announce(const Mark& since) {
  is_given_ = true;
  const bool is_on_disk = spill_.counts().written_to_disk > 0;
  const auto written = is_on_disk ? &Spill::Counts::written_to_disk : &Spill::Counts::written;
  const std::chrono::duration<double, std::ratio<3600>> hours = Clock::now() - since.time;
  const double gigabytes = static_cast<double>(spill_.counts().*written - since.counts.*written) / 1e9;
  std::cerr << text("sinter: the work does not fit in ", Bytes(budget_), ", so it spills to ",
                    is_on_disk ? text(settings().spill) : "the host's memory", ". That has written ",
                    Bytes(spill_.counts().*written), " so far, and writes about ", std::fixed, std::setprecision(0),
                    gigabytes / hours.count(), " GB an hour.\n");
}

}  // namespace sinter::tape
