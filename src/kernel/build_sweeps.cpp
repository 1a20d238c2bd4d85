// Elementwise kernels and reductions. Reductions that feed one another, as in softmax, take one sweep over kDepth
// each. What a later sweep needs from an earlier one is reloaded if it is an output, and recomputed otherwise, so a
// row may be of any length.
#include <algorithm>

#include "kernel/builders.h"
#include "kernel/narrow.h"

namespace sinter::kernel {
namespace {

class Sweeps {
 public:
  explicit Sweeps(Writer& writer) : writer_(writer), spec_(writer.spec()), stored_(spec_.outputs.size()) {
    for (const Node& node : spec_.nodes) {
      int stage = 0;
      bool deep = node.form == Form::Coordinate && node.axis == kDepth;
      for (const Id operand : node.operands) {
        if (operand == kNone) continue;
        stage = std::max(stage, stage_[operand]);
        deep = deep || deep_[operand];
      }
      stage_.push_back(node.form == Form::Reduce ? stage + 1 : stage);
      deep_.push_back(deep && node.form != Form::Reduce);
    }
  }

  void write() {
    const int stages = *std::ranges::max_element(stage_);
    for (int stage = 1; stage <= stages; ++stage) reduce(stage);
    std::vector<Effect> deep;
    std::vector<Effect> shallow;
    for (size_t i = 0; i < spec_.outputs.size(); ++i) {
      const Output& output = spec_.outputs[i];
      if (!stored_[i]) (is_deep(output) ? deep : shallow).push_back(writer_.store(output));
    }
    sweep_depth(std::move(deep));
    writer_.sweep({kColumn}, std::move(shallow));
  }

 private:
  bool is_deep(const Output& output) const {
    return deep_[output.offset] || deep_[output.value] || (output.mask != kNone && deep_[output.mask]);
  }

  void sweep_depth(std::vector<Effect> effects) {
    if (effects.empty()) return;
    const Writer::Axes tile = spec_.minor == kDepth ? Writer::Axes{kColumn, kDepth} : Writer::Axes{kDepth, kColumn};
    writer_.loop(kDepth, writer_.depth_span(), [&] { writer_.sweep(tile, std::move(effects)); });
  }

  void reduce(int stage) {
    std::vector<Effect> resets;
    std::vector<Effect> effects;
    std::vector<std::pair<Id, Tile>> known;
    for (Id id = 0; id < std::ssize(spec_.nodes); ++id) {
      const Node& node = spec_.nodes[id];
      if (node.form != Form::Reduce || stage_[id] != stage) continue;
      const Tile value = writer_.import(node.operands[0]);
      const Tile total = writer_.variable(value.dtype(), {kColumn});
      resets.push_back(writer_.assign(total, identity_of(node.op, value.dtype(), writer_.nodes())));
      effects.push_back(writer_.accumulate(total, node.op, value));
      known.emplace_back(id, round_to(total, node.dtype));
    }
    for (size_t i = 0; i < spec_.outputs.size(); ++i) {
      const Output& output = spec_.outputs[i];
      const bool waits = output.overwrites_input || output.mask != kNone ||
                         std::max(stage_[output.value], stage_[output.offset]) >= stage;
      if (stored_[i] || waits || !is_deep(output)) continue;
      stored_[i] = true;
      effects.push_back(writer_.store(output));
      if (deep_[output.value]) known.emplace_back(output.value, writer_.reload(output));
    }
    writer_.sweep({kColumn}, std::move(resets));
    sweep_depth(std::move(effects));
    for (const auto& [id, value] : known) writer_.substitute(id, value);
  }

  Writer& writer_;
  const Spec& spec_;
  std::vector<int> stage_;  // for each node: the length of the longest chain of reductions that it waits for
  std::vector<bool> deep_;  // for each node: whether it varies along kDepth
  std::vector<bool> stored_;
};

}  // namespace

void build_sweeps(Writer& writer) {
  writer.grid({kSplit, kColumn});
  Sweeps(writer).write();
}

}  // namespace sinter::kernel
