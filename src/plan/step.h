// A step: one use of a kernel, with everything that later passes need to place and order it.
#pragma once

#include <vector>

#include "kernel/spec.h"
#include "plan/graph.h"
#include "plan/space.h"
#include "target/target.h"

namespace sinter::plan {

// One of a kernel's buffers: a node's memory, and which of its elements each point of the kernel touches.
struct Access {
  NodeId node = kNoNode;  // kNoNode stands for the status
  Linear offset;          // its constant is added to the address, and the rest is in the kernel
  bool writes = false;
};

struct Step {
  kernel::Spec spec;
  std::vector<int64_t> parameters;  // the extents are filled in, but not the blocks
  std::vector<Access> accesses;
  int64_t cost = 0;
  int64_t bytes = 0, flops = 0;  // that it must move, and that its matrix products take
  std::shared_ptr<const target::PlainProduct> product;
  bool updates = false;  // it writes to a buffer that had values
  NodeId root = kNoNode;
  std::vector<int32_t> origins;  // of the nodes that it computes
  // Among the steps that are ready, the one with the least priority runs first.
  NodeId priority = 0;
  std::vector<int32_t> after;  // steps that must run first, besides those that make what it reads

  bool multiplies() const {
    return spec.builder == kernel::Builder::Matmul || spec.builder >= kernel::Builder::Attention;
  }
};

}  // namespace sinter::plan
