// What fusion needs to know about each node before it starts: who uses it, and whether it is worth storing.
#pragma once

#include <vector>

#include "plan/graph.h"

namespace sinter::plan {

struct Facts {
  bool live = false;
  // It costs less to compute in each kernel that reads it than to store.
  bool inlined = false;
  // It could be the epilogue of a matrix product that has no other use.
  bool follows_product = false;
  // A matrix product reads it, perhaps through views and wider dtypes.
  bool multiplied = false;
  // If it holds one number for each row of a reduction: the length of those rows.
  int64_t row_length = 0;
  int32_t uses = 0;  // by live nodes
};

// Finds only which nodes are live, their uses, and whether they are multiplied.
std::vector<Facts> count_uses(const Graph& graph);
// Also gives dense strides to every node that may be stored.
std::vector<Facts> survey(Graph& graph);

}  // namespace sinter::plan
