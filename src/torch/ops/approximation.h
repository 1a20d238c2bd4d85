// Integrals and fitted polynomials, which the special functions are made of. No coefficient is tabulated: the host
// works them out from a function's definition when a plan is built.
#pragma once

#include <functional>
#include <vector>

#include "plan/value.h"

namespace sinter::aten {

// The number that suits x's precision.
template <class T>
T by_precision(Value x, T for_float32, T for_float64) {
  return x.dtype() == DType::F64 ? for_float64 : for_float32;
}

// The polynomial with these coefficients, the constant first.
Value series(Value x, const std::vector<double>& coefficients);

// f(t) for t in [0, 1], by its Chebyshev series, to t's precision. f must be smooth, and of order 1.
Value fitted(Value t, const std::function<double(double)>& f);

// The integral of f over [0, infinity), where f decays exponentially or faster, on a scale near 1.
double integral(const std::function<double(double)>& f);
// The same for each element, where f decays on a scale near `scale`. f's argument has a new first dimension.
Value integral(Value scale, const std::function<Value(Value)>& f);

// The sum of term(k) for k from 0 up to `count`, as a loop. k has a new first dimension and the dtype of `like`.
Value sum_of_terms(Value like, int64_t count, const std::function<Value(Value)>& term);

}  // namespace sinter::aten
