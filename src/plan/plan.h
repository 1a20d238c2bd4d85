// A plan: launches, the slots that their buffers are in, and the size of the arena. Running it needs no planner.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/hash.h"
#include "plan/graph.h"
#include "plan/stages.h"
#include "plan/step.h"
#include "target/target.h"

namespace sinter::plan {

struct Binding {
  int32_t slot;
  int64_t offset;  // in bytes
};

// What a plan for a budget knows of a binding besides, so that its memory can come and go.
struct Use {
  bool writes = false;
  NodeId temporary = kNoNode;    // if it is in the arena
  int64_t start = 0, bytes = 0;  // of that temporary
};

// Describes a launch.
struct Label {
  const char* builder = "";
  std::vector<int32_t> origins;  // the numbers of its instructions, ascending
  int64_t bytes = 0, flops = 0;
  std::string text;  // if SINTER_DEBUG asks for it
};

struct Plan {
  std::vector<target::Launch> launches;
  std::vector<int64_t> parameters;
  std::vector<Binding> bindings;
  std::vector<target::Reach> reaches;  // one for each binding
  std::vector<Use> uses;               // likewise, under a budget
  int64_t arena_bytes = 0;
  std::vector<Stage> stages;
  std::vector<uint32_t> written_by;  // for each slot: the number of launches up to the last that writes it
  int64_t cost = 0, effort = 0, bytes_moved = 0;
  std::vector<Label> labels;  // one for each launch

  size_t footprint() const;
};

// The launches are settled, but nothing has been compiled.
struct Draft {
  const Graph& graph;
  int threads;
  std::vector<Step> steps;
  std::vector<NodeId> homes;
  std::vector<Hash> keys;                      // of the steps' kernels
  std::vector<std::vector<int32_t>> launches;  // the steps in each
};

// Makes plans for one target, and keeps their kernels.
class Planner {
 public:
  explicit Planner(target::Target& target) : target_(target) {}

  // Between them, these two run the passes in order.
  Draft draft(Graph& graph, int threads) const;
  Plan finish(const Draft& draft);
  Plan plan(Graph& graph, int threads) { return finish(draft(graph, threads)); }

  bool has_kernels_for(const Draft& draft) const;

  target::Target& target() const { return target_; }
  int64_t kernels_compiled() const { return compiled_; }
  int64_t kernels_loaded() const { return std::ssize(kernels_); }

 private:
  void load_kernels(const Draft& draft);

  target::Target& target_;
  std::unordered_map<Hash, std::shared_ptr<target::Kernel>, Hash::Hasher> kernels_;
  int64_t compiled_ = 0;
};

}  // namespace sinter::plan
