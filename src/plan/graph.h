// The graph of primitives: values in the order in which they were made, each a pure function of earlier ones.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/dims.h"
#include "base/dtype.h"
#include "kernel/capabilities.h"
#include "plan/value.h"

namespace sinter::plan {

using NodeId = int32_t;
constexpr NodeId kNoNode = -1;

// A plan's memory is in slots, which each run binds. These come first, and the caller's buffers follow.
enum Slot : int8_t { kNoSlot = -1, kArenaSlot, kScalarSlot, kStatusSlot, kFirstBufferSlot };

enum class Primitive : uint8_t {
  Input,     // memory in `slot`, `number` bytes in
  Empty,     // memory that has no values yet
  Constant,  // `number` holds its bits
  Extent,    // `number`, as a kernel's parameter
  Iota,      // the coordinate along dimension `number`
  Map,       // `op`; each operand has this shape, or rank 0
  Reshape,
  Gather,             // operands[0] at `mapping`
  Reduce,             // `op` over `dims`
  Contract,           // `dims` holds the ranks of the batch and of k
  Scatter,            // operands[0], with operands[1] combined in by `op` at `mapping`
  Scan,               // `op` along dimension `number`
  Attention,          // operands as in kernel::AttentionOperand; its results are the nodes after it
  AttentionBackward,  // likewise
  Result,
  Check,  // fails where operands[0] holds, and reports its origin and operands[1]
};

struct Node {
  Primitive primitive;
  Op op = Op::Copy;
  DType dtype = DType::F32;
  bool pinned = false;       // it is stored, with exactly these strides
  bool unique = false;       // of a Scatter: no two elements meet
  bool causal = false;       // of attention
  bool with_last = false;    // of a Reduce or a Scatter: it may share a pass or a launch with the one before it
  bool unrolled = false;     // of a Reduce: it is elementwise work on each of its terms, with no loop
  bool for_library = false;  // of a Contract: it is large enough for a vendor's library
  bool interleaves = false;  // of a Select: `dims` holds the two nodes that it puts side by side
  kernel::Precision precision = kernel::Precision::Full;
  int32_t origin = 0;  // the number of the instruction that it comes from, which is never zero
  int32_t mapping = -1;
  int32_t slot = kNoSlot;  // of an Input; of any other node, the buffer whose final value it is
  int64_t number = 0;
  // If not zero, a Reduce or Contract is partial: its first dimension is new, and counts chunks of this length.
  // AttentionBackward is then spread over chunks of its queries and keys.
  int64_t chunk = 0;
  Dims shape;
  // Its layout if it is stored. Otherwise they only say which order of dimensions is cheap to read.
  Dims strides;
  Dims dims;
  SmallVector<NodeId, 3> operands;  // the indices in a mapping included; absent ones are kNoNode
};

class Graph {
 public:
  // While it lives, this is the graph that the functions of plan/value.h add to on this thread.
  explicit Graph(const kernel::Capabilities& capabilities);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();
  static Graph& current();

  Value add(Node node);
  // No value may be used afterwards.
  void replace_nodes(std::vector<Node> nodes) { nodes_ = std::move(nodes); }
  Node& operator[](NodeId id) { return nodes_[id]; }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }

  // Gives the node its mapping, and the mapping's indices as further operands.
  void set_mapping(Node& node, Coordinates where, const Dims& domain);
  const Coordinates& mapping(const Node& node) const { return mappings_[node.mapping]; }

  const kernel::Capabilities& capabilities;
  // If not zero, the plan spares memory rather than time, since this is all that there is.
  int64_t budget = 0;
  bool keeps_kernels = false;  // whatever the budget, so that it cannot change the order of a sum
  // These go to the nodes that are added next.
  int32_t origin = 1;
  kernel::Precision precision = kernel::Precision::Full;

 private:
  std::vector<Node> nodes_;
  std::vector<Coordinates> mappings_;
  Graph* outer_;
};

inline const Node& node_of(Value x) { return Graph::current()[x.id]; }
inline int64_t stored_bytes(const Node& node) { return product(node.shape) * bytes_of(node.dtype); }
inline bool is_view(const Node& node) {
  return node.primitive == Primitive::Reshape || (node.primitive == Primitive::Gather && node.operands.size() == 1);
}
int result_count(const Node& attention);

Value input(int32_t slot, const Dims& shape, const Dims& strides, DType dtype);
// A node of its own with x's values.
Value copy(Value x);
// Makes x the final value of the buffer in `slot`, laid out with these dense strides.
void bind_output(Value x, int32_t slot, const Dims& strides);

std::string describe(const Graph& graph, NodeId id);

}  // namespace sinter::plan
