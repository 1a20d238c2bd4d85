// Gives memory to a plan that does not fit whole. The plan runs in legs of a few launches, each temporary has memory
// only while it lives, and what is needed last makes way. While one leg runs, the next one's operands are fetched.
//
// Once weights have begun to change, the plan must end. If the spill fails then, the budget is exceeded instead.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "tape/pages.h"
#include "tape/residence.h"

namespace sinter::tape {

// A plan failed after it had used up some of its inputs, so no part of it can be run again.
struct Irrevocable : Error {
  explicit Irrevocable(const Error& error) : Error(error) {}
};

class Pager {
 public:
  // The target must be idle.
  Pager(Residence& residence, const Segment& segment, const plan::Plan& plan);
  Pager(const Pager&) = delete;
  Pager& operator=(const Pager&) = delete;
  ~Pager();

  // Throws if the sizes alone show that the plan cannot run.
  void admit();
  // Brings the next launches' operands, and sets their addresses. `slots` has the scalars' and the status's. Gives the
  // launch that the leg ends before. No leg goes past the last check.
  size_t open_leg(std::span<const target::Address> slots, std::span<target::Address> addresses);
  // For while the leg runs.
  void look_ahead();
  // For when it is done, and its checks have passed.
  void close_leg();
  // Throws the error, after marking whatever the plan has left half changed.
  [[noreturn]] void give_up(const Error& error);

  size_t checked() const { return checked_; }

 private:
  struct State {
    size_t uses_done = 0;
    int32_t pins = 0;
    bool is_changed = false;
    bool is_mapped = false;  // it is too large for the budget, so kernels read it from the spill file
    std::shared_ptr<const std::byte> mapping;
    std::optional<int64_t> due;  // while it may be evicted
  };

  // If nothing can be evicted, gaps cannot be closed. Then each page gets a slab of its own.
  bool is_stuck_with_gaps() const { return !residence_.spill().exists(); }
  void make_launch_fit(size_t launch);
  int64_t unpinned_bytes(size_t launch) const;
  void pin(size_t launch);
  void unpin(size_t launch);
  void offer(int32_t page);
  bool evict_next();
  bool fetch(size_t launch, bool exactly);
  void insist_on(size_t launch);
  void stage_more(int64_t bytes);
  void advise();

  Residence& residence_;
  const Segment& segment_;
  const plan::Plan& plan_;
  const int64_t budget_;
  Pages pages_;
  std::vector<State> states_;
  size_t checked_ = 0;
  // The launches before these are done, are in the open leg, have their operands, and have been announced to the disk.
  size_t done_ = 0, opened_ = 0, staged_ = 0, advised_ = 0;
  int64_t pinned_bytes_ = 0;
  std::vector<int64_t> advised_bytes_{0};          // up to each launch
  std::set<std::pair<int64_t, int32_t>> victims_;  // by when they are due
  std::vector<Buffer*> bystanders_;                // no part of the plan, the first to go last
  std::vector<Buffer*> dead_;                      // once the checks have passed
  std::optional<Error> write_failure_;
  bool has_updated_ = false, has_discarded_ = false;
};

}  // namespace sinter::tape
