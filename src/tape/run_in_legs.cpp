// The runner's part for a plan that does not fit whole.
#include "tape/delay.h"
#include "tape/pager.h"
#include "tape/profile.h"
#include "tape/runner.h"

namespace sinter::tape {
namespace {

// A disk may be this much slower than memory.
constexpr int64_t kSpillSlowdown = 64;

}  // namespace

target::Status Runner::run_in_legs(const Segment& segment, PlanCache::Entry& entry) {
  const plan::Plan& plan = entry.plan;
  target::Target& target = *entry.target;
  make_way();
  if (plan.effort >= long_effort() / kSpillSlowdown) expect_delay();
  is_in_a_hurry = false;
  progress_ = {&entry, arguments_of(segment)};
  send_scalars();
  target_->wait();
  std::vector<target::Address>& addresses = room_->addresses;
  addresses.resize(plan.bindings.size());
  Pager pager(residence_, segment, plan);
  try {
    pager.admit();
    for (size_t begin = 0, end = 0; begin < plan.launches.size(); begin = end) {
      duty_.begin_work();
      end = pager.open_leg(progress_.arguments.slots, addresses);
      std::unique_ptr<target::Recording> once;
      const target::Submission leg{std::span(plan.launches).subspan(begin, end - begin),
                                   plan.parameters,
                                   addresses,
                                   plan.reaches,
                                   threads_,
                                   &once};
      if (is_timing()) {
        time_each(target, leg, std::span(plan.labels).subspan(begin), segment.instructions());
      } else if (!target.start(leg)) {
        target.submit(leg);
      }
      pager.look_ahead();
      target.finish(end - begin);
      target.wait();
      duty_.end_work();
      count(plan, begin, end);
      if (const auto status = end == pager.checked() ? read_status() : target::Status(); status.check != 0)
        return status;
      pager.close_leg();
    }
  } catch (const Error& error) {
    pager.give_up(error);
  }
  const int64_t kernels = stats().kernels_loaded;
  residence_.notice().note(residence_.budget(), std::exchange(kernels_seen_, kernels) == kernels);
  return {};
}

}  // namespace sinter::tape
