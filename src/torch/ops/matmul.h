// The product of two matrices, for the ops that hold one.
#pragma once

#include <optional>

#include "plan/value.h"

namespace sinter::aten {

// a x b, plus a bias for each column.
Value biased_product(Value a, Value b, std::optional<Value> bias);

}  // namespace sinter::aten
