// A group: the nodes that one kernel computes, and where in its index space each is evaluated.
#pragma once

#include <vector>

#include "kernel/spec.h"
#include "plan/graph.h"
#include "plan/space.h"

namespace sinter::plan {

using SiteId = int32_t;
constexpr SiteId kNoSite = -1;

// 0 <= value < size, and the bounds before it.
struct Bound {
  int32_t previous = -1;
  Linear value;
  int64_t size = 0;

  bool operator==(const Bound&) const = default;
};

// How often a site is evaluated, compared with the number of its node's elements.
enum class Reuse : uint8_t {
  Once,
  Broadcast,  // for many elements of the tile
  Operand,    // in many instances of the kernel, as a matrix product's operands are
};

// A node at a position.
struct Site {
  NodeId node = kNoNode;
  int32_t position = 0;
  int32_t bound = -1;  // the position means nothing where this fails
  Reuse reuse = Reuse::Once;
  int32_t taps = 1;       // it is one of this many, under unrolled reductions
  bool computed = false;  // otherwise it is loaded
  SiteId same_as = kNoSite;
  SmallVector<SiteId, 3> operands;
};

struct Store {
  NodeId node;  // whose memory is written
  SiteId value;
  int32_t position;
};

struct Group {
  NodeId root = kNoNode;
  NodeId anchor = kNoNode;  // the product, attention or scan that the builder is for
  kernel::Builder builder = kernel::Builder::Sweeps;
  kernel::Axis minor = kernel::kColumn;
  Space space;
  std::vector<Position> positions;
  std::vector<Bound> bounds;
  std::vector<Site> sites;
  std::vector<Store> stores;
  std::vector<SiteId> operands;  // the builder's

  SiteId resolve(SiteId id) const { return sites[id].same_as == kNoSite ? id : sites[id].same_as; }
};

}  // namespace sinter::plan
