// What the gamma function's relatives and the random distributions share.
#pragma once

#include "plan/value.h"

namespace sinter::aten {

Value digamma(Value x);
// log(rate^k * exp(-rate) / k!) for any real k >= 0, without the cancellation of its three large terms.
Value log_poisson(Value k, Value rate);

}  // namespace sinter::aten
