// A plan as a pager sees it: pieces of memory that come and go whole, and the launches that use each.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "plan/plan.h"
#include "tape/segment.h"

namespace sinter::tape {

// One of the segment's buffers, or one of the plan's temporaries.
struct Page {
  Buffer* buffer;
  int64_t bytes;
  std::vector<size_t> launches;  // that use it, in order
  bool is_temporary = false;
  bool is_written = false;
  bool dies = false;  // nothing needs it after the plan
};

class Pages {
 public:
  Pages(const Segment& segment, const plan::Plan& plan);

  struct Place {
    int32_t page = -1;  // none for the scalars and the status
    int64_t offset = 0;
  };

  const std::vector<Page>& all() const { return pages_; }
  const Place& place_of(size_t binding) const { return places_[binding]; }
  // Each once, the largest first.
  const SmallVector<int32_t, 8>& of_launch(size_t launch) const { return of_launches_[launch]; }
  // The most that is ever alive beyond what was before the plan. No buffer may die before `checked` launches are done.
  int64_t greatest_growth(size_t checked) const;
  std::deque<Buffer>& temporaries() { return temporaries_; }

 private:
  std::vector<Page> pages_;
  std::vector<Place> places_;
  std::vector<SmallVector<int32_t, 8>> of_launches_;
  std::deque<Buffer> temporaries_;
};

}  // namespace sinter::tape
