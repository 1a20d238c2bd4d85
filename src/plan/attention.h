// The attention primitives. Every operand has the same leading dimensions, which are the batch.
#pragma once

#include <optional>

#include "plan/value.h"

namespace sinter {

// softmax(query x key^T * scale + bias) * keep x value, in F32 or F64. No dimension may be empty.
struct Attention {
  Value query, key, value;    // [..., queries, features], [..., keys, features], [..., keys, width]
  Value scale;                // rank 0
  std::optional<Value> bias;  // [..., queries, keys]
  std::optional<Value> keep;  // likewise: dropout's factors
  bool causal = false;        // query i sees keys 0 to i

  struct Results {
    Value output;   // [..., queries, width]
    Value log_sum;  // [..., queries]: what the backward pass needs of the softmax
  };
  struct Gradients {
    Value query, key, value;
  };

  // `order` is the layout of the results that have a row for each query or key.
  Results forward(const Dims& order) const;
  Gradients backward(const Results& results, Value gradient, const Dims& order) const;
};

}  // namespace sinter
