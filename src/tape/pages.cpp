#include "tape/pages.h"

#include <algorithm>
#include <unordered_map>

#include "target/memory.h"

namespace sinter::tape {

Pages::Pages(const Segment& segment, const plan::Plan& plan)
    : places_(plan.bindings.size()), of_launches_(plan.launches.size()) {
  std::vector<std::pair<Buffer*, int64_t>> slots(plan::kFirstBufferSlot);
  std::unordered_map<const Buffer*, int32_t> uses;
  for (const Segment::Window& window : segment.windows()) {
    slots.emplace_back(window.buffer, window.begin * bytes_of(window.buffer->dtype));
    uses[window.buffer] = window.kept ? -1 : window.uses;
  }
  for (const View* view : segment.reads()) {
    slots.emplace_back(view->buffer, view->offset * bytes_of(view->dtype));
    ++uses[view->buffer];
  }

  std::unordered_map<plan::NodeId, Buffer*> by_node;
  std::unordered_map<const Buffer*, int32_t> numbers;
  for (size_t launch = 0; launch < plan.launches.size(); ++launch) {
    for (size_t i = plan.launches[launch].first_buffer; i < plan.launches[launch].end_buffer(); ++i) {
      const plan::Use& use = plan.uses[i];
      const bool is_temporary = plan.bindings[i].slot == plan::kArenaSlot;
      auto [buffer, start] = slots[plan.bindings[i].slot];
      if (is_temporary) {
        Buffer*& made = by_node[use.temporary];
        if (made == nullptr) made = &temporaries_.emplace_back(static_cast<size_t>(use.bytes));
        buffer = made;
        start = -use.start;
      }
      if (buffer == nullptr) continue;
      const auto [number, is_new] = numbers.emplace(buffer, pages_.size());
      if (is_new) {
        pages_.push_back({.buffer = buffer,
                          .bytes = target::Memory::padded(buffer->bytes),
                          .is_temporary = is_temporary,
                          .dies = is_temporary || (!buffer->held && buffer->uses == uses[buffer])});
      }
      Page& page = pages_[number->second];
      page.is_written = page.is_written || use.writes;
      places_[i] = {number->second, start + plan.bindings[i].offset};
      if (!page.launches.empty() && page.launches.back() == launch) continue;
      page.launches.push_back(launch);
      of_launches_[launch].push_back(number->second);
    }
    std::ranges::sort(of_launches_[launch], {}, [&](int32_t page) { return std::pair(-pages_[page].bytes, page); });
  }
}

int64_t Pages::greatest_growth(size_t checked) const {
  std::vector<int64_t> changes(of_launches_.size() + 1);
  for (const Page& page : pages_) {
    if (page.buffer->address == 0 && !page.buffer->copy) changes[page.launches.front()] += page.bytes;
    if (page.dies) changes[std::max(page.launches.back() + 1, page.is_temporary ? 0 : checked)] -= page.bytes;
  }
  int64_t growth = 0;
  int64_t greatest = 0;
  for (const int64_t change : changes) greatest = std::max(greatest, growth += change);
  return greatest;
}

}  // namespace sinter::tape
