// Recognizes the products that a vendor's library can do.
#pragma once

#include <memory>

#include "plan/loops.h"
#include "plan/step.h"

namespace sinter::plan {

// Null unless the step multiplies two strided matrices, perhaps adds a bias to each column, and stores the result.
std::shared_ptr<const target::PlainProduct> plain_product(const Step& step, const Loops& loops);

}  // namespace sinter::plan
