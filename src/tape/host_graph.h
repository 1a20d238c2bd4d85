// Expands one instruction on integers, in order to evaluate or bound its results on the host.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tape/host_value.h"

namespace sinter::tape {

// One entry for each input of an instruction. It is null if nothing is known about that input.
using HostInputs = std::vector<std::shared_ptr<HostValue>>;

// Returns nothing if an input has a float dtype.
std::optional<HostInputs> collect_host_inputs(const Instruction& instruction);

class HostGraph {
 public:
  // Both arguments must outlive the object. The instruction's buffers may have been deleted.
  HostGraph(const Instruction& instruction, const HostInputs& inputs);

  const plan::Graph& get_graph() const { return graph_; }
  // Returns the node of an output, cast and broadcast to its view.
  plan::NodeId get_output(size_t index) const { return outputs_[index].id; }
  plan::IntervalSet infer_range(plan::NodeId node) const;
  // Returns nothing if the node depends on floats, random bits or unknown elements, or if it is too costly.
  std::optional<plan::Elements> interpret(plan::NodeId node) const;

 private:
  int64_t load_scalar(const plan::Node& input) const;

  const Instruction& instruction_;
  const HostInputs& inputs_;
  plan::Graph graph_;
  std::vector<Value> outputs_;
};

}  // namespace sinter::tape
