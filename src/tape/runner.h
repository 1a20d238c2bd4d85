// Runs segments: gives the plan memory, binds this step's buffers and scalars, and submits its stages. It takes the
// first of these that fits the budget: the fastest plan, a plan that spares memory, and that plan in legs (pager.h).
//
// On a GPU it also runs ahead. While the tape repeats a plan's instructions, it submits each stage as soon as the
// stage's instructions are there. Such stages write only memory that has no values yet, so if the tape then turns out
// to be another plan's, nothing is lost but their time.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tape/duty.h"
#include "tape/plan_cache.h"
#include "tape/residence.h"
#include "tape/stats.h"

namespace sinter::tape {

class Runner {
 public:
  explicit Runner(std::unique_ptr<target::Target> target) : target_(std::move(target)) {}

  // If a check fails, or this throws anything but Irrevocable, no buffer that had values has changed. The target may
  // still be at work afterwards.
  target::Status run(const Segment& segment);
  // To be called whenever the tape has grown.
  void run_ahead(std::span<const Instruction> tape);
  // To be called whenever instructions have left the tape.
  void restart_forecast();

  // To be called before the buffer is read.
  void await(const Buffer& buffer);
  void await_all();

  bool has_room_for(const Buffer& buffer) const { return std::cmp_less(buffer.bytes, free_bytes()); }
  void give_memory(Buffer& buffer);
  void empty_cache();
  void set_budget(int64_t bytes);
  // How many of the processor's threads the next plans may use.
  void set_threads(int threads) { threads_ = threads; }

  target::Target& target() { return *target_; }
  Residence& residence() { return residence_; }
  Backlog& backlog() { return residence_.backlog(); }
  Duty& duty() { return duty_; }
  Stats stats() const;

 private:
  // Memory that every plan shares.
  struct Block {
    target::Memory& pool;
    target::Address address = 0;
    int64_t bytes = 0;

    bool reserve(int64_t least);
    void release();
  };
  struct Room {
    Block arena, arguments;
    std::vector<target::Address> addresses;
  };
  struct Arguments {
    std::vector<target::Address> slots;
    std::vector<Scalar> scalars;  // the first stands for the status
  };
  // How far a plan has been submitted, and with what.
  struct Progress {
    PlanCache::Entry* entry = nullptr;
    Arguments arguments;
    size_t stages = 0;
    size_t sent_scalars = 0;
  };

  int64_t long_effort() const;
  bool is_long(const plan::Plan& plan) const;
  int64_t free_bytes() const;
  int64_t bytes_to_spare(const Segment& segment) const;
  void make_way();
  void clear_way(const Segment& segment, const plan::Plan& plan);
  Arguments reserve_arguments(size_t scalars);
  Arguments arguments_of(const Segment& segment);
  std::optional<Arguments> bind(const Segment& segment, const plan::Plan& plan);
  bool was_foreseen(const PlanCache::Entry& entry, const Arguments& arguments) const;
  void follow_forecast(std::span<const Instruction> tape);
  void send_scalars();
  target::Status read_status();
  void submit_with_rests(target::Target& target, const target::Submission& all);
  // Returns whether the stage was left running. Given its segment, it is timed launch by launch.
  bool submit_next_stage(const Segment* timed = nullptr);
  target::Status run_whole(const Segment& segment, PlanCache::Entry& entry, Arguments arguments);
  target::Status run_in_legs(const Segment& segment, PlanCache::Entry& entry);
  void count(const plan::Plan& plan, size_t begin, size_t end);

  std::unique_ptr<target::Target> target_;
  PlanCache plans_{*target_};
  target::Memory argument_pool_{*target_};
  Residence residence_{*target_};
  // The second room is for plans that overtake the backlog.
  Room main_{{residence_.memory()}, {argument_pool_}}, beside_{{residence_.memory()}, {argument_pool_}};
  Room* room_ = &main_;
  Progress progress_;
  std::optional<Forecast> forecast_;
  bool has_looked_ahead_ = false;
  bool is_pressed_ = false;    // the last plan ran in legs
  int64_t queued_effort_ = 0;  // that a GPU may still be working on
  int64_t kernels_seen_ = 0;   // as at the last plan that ran in legs
  int threads_ = 1;
  Duty duty_;
  Stats stats_;
};

}  // namespace sinter::tape
