#include "tape/pager.h"

#include <algorithm>
#include <unordered_set>

namespace sinter::tape {
namespace {

// As parts of the budget: what is fetched during one leg, and how far ahead the disk is told of reads.
constexpr int64_t kLegsInBudget = 16, kAdviceInBudget = 4;
constexpr int64_t kMostAdvisedBytes = int64_t{256} << 20;
// What each piece of memory may take beyond its size.
constexpr int64_t kOverhead = target::kAlignment;

}  // namespace

Pager::Pager(Residence& residence, const Segment& segment, const plan::Plan& plan)
    : residence_(residence),
      segment_(segment),
      plan_(plan),
      budget_(residence.budget()),
      pages_(segment, plan),
      states_(pages_.all().size()) {
  for (const plan::Stage& stage : plan.stages) checked_ = stage.ends_checks ? stage.end : checked_;
  // An attempt to run the plan whole may have left memory with its results.
  for (const Segment::Window& window : segment.windows()) {
    if (!window.buffer->has_values && window.buffer->loan.expired()) residence.vacate(*window.buffer);
  }
  if (is_stuck_with_gaps()) residence.memory().trim();
  residence.set_paging(true);
}

Pager::~Pager() {
  for (Buffer& temporary : pages_.temporaries()) residence_.vacate(temporary);
  residence_.set_paging(false);
  residence_.spill().set_greedy(false);
  residence_.memory().set_limit(budget_);
}

int64_t Pager::unpinned_bytes(size_t launch) const {
  int64_t bytes = 0;
  for (const int32_t page : pages_.of_launch(launch)) {
    if (states_[page].pins == 0 && !states_[page].is_mapped) bytes += pages_.all()[page].bytes + kOverhead;
  }
  return bytes;
}

void Pager::make_launch_fit(size_t launch) {
  const int64_t needed = unpinned_bytes(launch);
  const bool can_map = !residence_.target().capabilities().is_gpu() && residence_.spill().exists();
  for (const int32_t number : pages_.of_launch(launch)) {
    const Page& page = pages_.all()[number];
    if (!can_map || unpinned_bytes(launch) <= budget_) break;
    if (page.is_written || !page.buffer->loan.expired()) continue;
    if (page.buffer->address != 0) residence_.evict(*page.buffer);
    states_[number].is_mapped = static_cast<bool>(page.buffer->copy);
  }
  if (unpinned_bytes(launch) <= budget_) return;
  const size_t origin = std::min<size_t>(plan_.labels[launch].origins.back(), segment_.instructions().size());
  throw residence_.shortage(text("The operands of ", segment_.instructions()[origin - 1]->name, " need"), needed,
                            /*could_spill=*/false);
}

void Pager::admit() {
  // Some buffers are in memory and in the spill at once.
  const int64_t peak = residence_.live_bytes() + pages_.greatest_growth(checked_);
  if (peak > budget_ && peak - budget_ / 2 > residence_.spill().capacity()) {
    throw residence_.shortage("The tensors of this step need", peak, /*could_spill=*/true);
  }
  for (size_t launch = 0; launch < plan_.launches.size(); ++launch) make_launch_fit(launch);

  std::unordered_set<const Buffer*> used;
  for (int32_t page = 0; page < std::ssize(states_); ++page) {
    used.insert(pages_.all()[page].buffer);
    offer(page);
  }
  bystanders_ = residence_.evictable();
  std::erase_if(bystanders_, [&](const Buffer* buffer) { return used.contains(buffer); });
  std::ranges::reverse(bystanders_);
}

// A page that is done with is due when the plan runs again. A new one is more likely for a backward pass, in reverse.
void Pager::offer(int32_t number) {
  const Page& page = pages_.all()[number];
  State& state = states_[number];
  if (page.buffer->address == 0 || state.pins > 0 || !page.buffer->loan.expired()) return;
  const auto count = std::ssize(plan_.launches);
  const auto first = static_cast<int64_t>(page.launches.front());
  state.due = state.uses_done < page.launches.size() ? static_cast<int64_t>(page.launches[state.uses_done])
              : page.buffer->has_values              ? count + first
                                                     : 2 * count - first;
  victims_.emplace(*state.due, number);
}

void Pager::pin(size_t launch) {
  for (const int32_t page : pages_.of_launch(launch)) {
    State& state = states_[page];
    if (state.due) victims_.erase({*std::exchange(state.due, std::nullopt), page});
    if (state.pins++ == 0 && !state.is_mapped) pinned_bytes_ += pages_.all()[page].bytes + kOverhead;
  }
}

void Pager::unpin(size_t launch) {
  for (const int32_t page : pages_.of_launch(launch)) {
    State& state = states_[page];
    if (--state.pins > 0) continue;
    if (!state.is_mapped) pinned_bytes_ -= pages_.all()[page].bytes + kOverhead;
    state.mapping.reset();
    offer(page);
  }
}

bool Pager::evict_next() {
  while (!bystanders_.empty() || !victims_.empty()) {
    Buffer* buffer = nullptr;
    if (bystanders_.empty()) {
      const int32_t page = victims_.extract(std::prev(victims_.end())).value().second;
      states_[page].due.reset();
      buffer = pages_.all()[page].buffer;
    } else {
      buffer = bystanders_.back();
      bystanders_.pop_back();
    }
    if (buffer->address == 0 || (buffer->is_unsaved && !residence_.spill().exists())) continue;
    try {
      residence_.evict(*buffer);
      return true;
    } catch (const Error& error) {
      // Others may need no writing, or have their place in the file.
      write_failure_ = error;
    }
  }
  return false;
}

// Pins the launch's pages, unless they cannot all be brought.
bool Pager::fetch(size_t launch, bool exactly) {
  pin(launch);
  bool is_there = false;
  const auto bring = [&](int32_t page) {
    Buffer& buffer = *pages_.all()[page].buffer;
    State& state = states_[page];
    if (state.is_mapped && !state.mapping) state.mapping = residence_.spill().map(buffer);
    while (!state.is_mapped && !residence_.try_bring(buffer, exactly || is_stuck_with_gaps())) {
      if (!evict_next()) return false;
    }
    return true;
  };
  try {
    is_there = std::ranges::all_of(pages_.of_launch(launch), bring);
  } catch (const Error&) {
    unpin(launch);
    throw;
  }
  if (!is_there) unpin(launch);
  return is_there;
}

// Nothing else is pinned.
void Pager::insist_on(size_t launch) {
  if (fetch(launch, /*exactly=*/false)) return;
  // The launch's own pages may lie badly, and keep slabs from going back.
  if (!write_failure_) {
    while (evict_next()) {
    }
    residence_.memory().trim();
    if (fetch(launch, /*exactly=*/true)) return;
  }
  if (has_updated_) {
    target::Memory& memory = residence_.memory();
    residence_.spill().set_greedy(true);
    memory.set_limit(std::max(memory.limit(), memory.reserved() + unpinned_bytes(launch)));
    if (fetch(launch, /*exactly=*/true)) return;
  }
  const int64_t needed = residence_.memory().reserved() + unpinned_bytes(launch);
  throw write_failure_.value_or(residence_.shortage(
      "The device has no room left. With the gaps between them, the tensors need", needed, /*could_spill=*/true));
}

void Pager::stage_more(int64_t bytes) {
  const int64_t before = pinned_bytes_;
  for (const size_t first = staged_; staged_ < plan_.launches.size(); ++staged_) {
    const int64_t after = pinned_bytes_ + unpinned_bytes(staged_);
    const bool is_enough = after - before > bytes && (staged_ > first || opened_ == done_);
    if (is_enough || after > budget_ - budget_ / kLegsInBudget || !fetch(staged_, /*exactly=*/false)) return;
  }
}

void Pager::advise() {
  const int64_t reach = std::min(budget_ / kAdviceInBudget, kMostAdvisedBytes);
  const auto is_near = [&] { return advised_ <= staged_ || advised_bytes_.back() - advised_bytes_[staged_] < reach; };
  for (; advised_ < plan_.launches.size() && is_near(); ++advised_) {
    int64_t bytes = advised_bytes_.back();
    for (const int32_t number : pages_.of_launch(advised_)) {
      const Page& page = pages_.all()[number];
      if (page.buffer->address != 0 || !page.buffer->copy || advised_ < staged_) continue;
      residence_.spill().expect_read(*page.buffer);
      bytes += page.bytes;
    }
    advised_bytes_.push_back(bytes);
  }
}

size_t Pager::open_leg(std::span<const target::Address> slots, std::span<target::Address> addresses) {
  if (staged_ == done_) {
    insist_on(staged_);
    ++staged_;
    stage_more(budget_ / kLegsInBudget - pinned_bytes_);
  }
  opened_ = done_ < checked_ ? std::min(staged_, checked_) : staged_;
  for (size_t i = plan_.launches[done_].first_buffer; i < plan_.launches[opened_ - 1].end_buffer(); ++i) {
    const auto [page, offset] = pages_.place_of(i);
    if (page < 0) {
      addresses[i] = slots[plan_.bindings[i].slot] + plan_.bindings[i].offset;
      continue;
    }
    Buffer& buffer = *pages_.all()[page].buffer;
    const std::byte* mapping = states_[page].mapping.get();
    addresses[i] = (mapping != nullptr ? reinterpret_cast<target::Address>(mapping) : buffer.address) + offset;
    residence_.note_use(buffer);
    if (!plan_.uses[i].writes) continue;
    residence_.note_change(buffer);
    states_[page].is_changed = true;
    has_updated_ = has_updated_ || buffer.has_values;
  }
  return opened_;
}

void Pager::look_ahead() {
  try {
    advise();
    stage_more(budget_ / kLegsInBudget);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next leg meets it again, once this one is done
  }
}

void Pager::close_leg() {
  for (; done_ < opened_; ++done_) {
    for (const int32_t number : pages_.of_launch(done_)) {
      const Page& page = pages_.all()[number];
      if (++states_[number].uses_done < page.launches.size() || !page.dies) continue;
      page.is_temporary ? residence_.vacate(*page.buffer) : dead_.push_back(page.buffer);
    }
    unpin(done_);
  }
  if (is_stuck_with_gaps()) residence_.memory().trim();
  if (done_ < checked_) return;
  has_discarded_ = has_discarded_ || !dead_.empty();
  for (Buffer* buffer : std::exchange(dead_, {})) residence_.vacate(*buffer);
}

void Pager::give_up(const Error& error) {
  for (size_t i = 0; i < states_.size(); ++i) {
    const Page& page = pages_.all()[i];
    if (states_[i].is_changed && page.launches.back() >= done_) page.buffer->has_values = false;
  }
  if (has_updated_) throw Irrevocable(error.with(" The step was cut short, so some weights have their new values."));
  if (has_discarded_) throw Irrevocable(error);
  throw error;
}

}  // namespace sinter::tape
