// Runs launches one at a time, for an observer and for SINTER_DEBUG=time.
#pragma once

#include <iomanip>
#include <iostream>

#include "base/settings.h"
#include "plan/plan.h"
#include "tape/observer.h"
#include "tape/segment.h"

namespace sinter::tape {

inline void report_time(double seconds, const plan::Label& label) {
  const auto rate = [&](int64_t amount, double unit) { return static_cast<double>(amount) / seconds / unit; };
  std::cerr << text(std::fixed, std::setprecision(1), std::setw(10), seconds * 1e6, " us ", std::setw(8),
                    rate(label.bytes, 1e9), " GB/s ", std::setprecision(3), std::setw(8), rate(label.flops, 1e12),
                    " TFLOP/s  ", label.text, '\n');
}

inline bool is_timing() { return settings().debug(Debug::Time) || is_observed(); }

inline void time_each(target::Target& target, const target::Submission& all, std::span<const plan::Label> labels,
                      Instructions instructions) {
  for (size_t i = 0; i < all.launches.size(); ++i) {
    std::unique_ptr<target::Recording> once;
    target::Submission one = all;
    one.launches = all.launches.subspan(i, 1);
    one.recording = &once;
    const plan::Label& label = labels[i];
    const auto run = [&] {
      const double seconds = target.time(one);
      if (settings().debug(Debug::Time)) report_time(seconds, label);
      return seconds;
    };
    Launched launched{
        label.builder, all.launches[i].kernel->is_on_cpu ? "cpu" : target.name(), {}, label.bytes, label.flops};
    for (const int32_t origin : label.origins) {
      if (std::cmp_less_equal(origin, instructions.size())) launched.ops.emplace_back(instructions[origin - 1]->name);
    }
    is_observed() ? observer->launch(launched, run) : void(run());
  }
}

}  // namespace sinter::tape
