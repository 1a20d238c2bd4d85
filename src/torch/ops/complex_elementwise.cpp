// Elementwise ops on complex numbers. The inverse functions follow Kahan's "Branch cuts for complex elementary
// functions" (1987), in which the sign of a zero picks the side of a cut.
#include <numbers>

#include "torch/define.h"
#include "torch/ops/elementwise.h"
#include "torch/ops/formulas.h"
#include "torch/ops/operands.h"
#include "torch/record.h"

namespace sinter::aten {
namespace {

using MaybeComplex = std::optional<Complex>;

Complex operator-(Complex z) { return {-z.re, -z.im}; }
Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
Complex operator+(double a, Complex b) { return {a + b.re, b.im}; }
Complex operator-(double a, Complex b) { return {a - b.re, -b.im}; }
Complex operator*(Complex a, Complex b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
Complex operator*(Complex a, double b) { return {a.re * b, a.im * b}; }
Complex choose(Value condition, Complex a, Complex b) {
  return {where(condition, a.re, b.re), where(condition, a.im, b.im)};
}
Complex real_like(Complex z, double number) { return {z.re.literal(number), z.re.literal(0)}; }
Complex conjugate(Complex z) { return {z.re, -z.im}; }
Complex times_i(Complex z) { return {-z.im, z.re}; }
Complex over_i(Complex z) { return {z.im, -z.re}; }
Value is_nonzero(Complex z) { return (z.re != 0) | (z.im != 0); }
Value magnitude(Complex z) { return map(Op::Hypot, z.re, z.im); }
Value angle(Complex z) { return map(Op::Atan2, z.im, z.re); }

// Smith's method, which does not square the divisor.
Complex operator/(Complex a, Complex b) {
  const Value is_flat = abs(b.re) >= abs(b.im);
  a = choose(is_flat, a, over_i(a));
  b = choose(is_flat, b, over_i(b));
  const Value slope = where(b.re == 0, 0, b.im / b.re);
  const Value scale = where(b.re == 0, 0, b.re + b.im * slope);
  return {(a.re + a.im * slope) / scale, (a.im - a.re * slope) / scale};
}
Complex reciprocal(Complex z) { return real_like(z, 1) / z; }

// A part that is exactly zero stays so, however large its factor.
Complex stretched(Value across, Value up, Value turn) {
  return {across * cos(turn), where(turn == 0, turn, up * sin(turn))};
}
Complex exponential(Complex z) { return stretched(exp(z.re), exp(z.re), z.im); }
Complex logarithm(Complex z) { return {log(magnitude(z)), angle(z)}; }

Complex exponential_minus_one(Complex z) {
  const Value half = sin(z.im * 0.5);
  return {exp_minus_one(z.re) * cos(z.im) - 2 * half * half, exponential(z).im};
}

Complex logarithm_of_one_plus(Complex z) {
  const Complex far = logarithm(1 + z);
  return {where(magnitude(z) < 0.5, 0.5 * log_one_plus(z.re * (2 + z.re) + z.im * z.im), far.re), far.im};
}

Complex root(Complex z) {
  const Value larger = where(abs(z.im) == kInfinity, kInfinity, sqrt(magnitude(z) * 0.5 + abs(z.re) * 0.5));
  const Value smaller = where(abs(z.im) == kInfinity, kInfinity, where(larger == 0, 0, abs(z.im) / larger * 0.5));
  return {where(z.re < 0, smaller, larger), copy_sign(where(z.re < 0, larger, smaller), z.im)};
}

Complex hyperbolic_sine(Complex z) { return stretched(map(Op::Sinh, z.re), map(Op::Cosh, z.re), z.im); }
Complex hyperbolic_cosine(Complex z) { return stretched(map(Op::Cosh, z.re), map(Op::Sinh, z.re), z.im); }

Complex hyperbolic_tangent(Complex z) {
  const Value t = tanh(z.re);
  const Value slope = map(Op::Tan, z.im);
  const Value secant = 1 / map(Op::Cosh, z.re);
  const Value scale = 1 + t * slope * (t * slope);
  return {t * (1 + slope * slope) / scale, slope * secant * secant / scale};
}

Complex arc_sine(Complex z) {
  const Complex a = root(1 - z);
  const Complex b = root(1 + z);
  return {map(Op::Atan2, z.re, (a * b).re), map(Op::Asinh, (conjugate(a) * b).im)};
}

Complex arc_cosine(Complex z) {
  const Complex a = root(1 - z);
  const Complex b = root(1 + z);
  return {2 * map(Op::Atan2, a.re, b.re), map(Op::Asinh, (conjugate(b) * a).im)};
}

Complex area_cosine(Complex z) {
  const Complex turned = arc_cosine(z);
  return {abs(turned.im), copy_sign(turned.re, z.im)};
}

Complex area_tangent(Complex z) { return (logarithm_of_one_plus(z) - logarithm_of_one_plus(-z)) * 0.5; }

// Small whole exponents are products, which are exact where the logarithm is not.
Complex power(Complex base, MaybeComplex exponent, int64_t whole) {
  if (exponent) {
    const Value vanishes = ~is_nonzero(base) & (exponent->re > 0);
    const Complex general = choose(vanishes, real_like(base, 0), exponential(*exponent * logarithm(base)));
    return choose(is_nonzero(*exponent), general, real_like(base, 1));
  }
  Complex result = whole == 0 ? real_like(base, 1) : base;
  for (int64_t i = 1; i < std::abs(whole); ++i) result = result * base;
  return whole < 0 ? reciprocal(result) : result;
}

void prepare_power(Call& call) {
  call.contiguous = call.terms[0].is_scalar;
  for (int64_t whole = -2; whole <= 3 && call.terms[1].number; ++whole) {
    if (call.terms[1].number->toComplexDouble() != static_cast<double>(whole)) continue;
    call.choose(whole);
    return call.terms.pop_back();
  }
}

Complex add(Complex a, Complex b, MaybeComplex alpha) { return a + (alpha ? *alpha * b : b); }

void prepare_add(Call& call) {
  if (call.terms.size() < 3) return;
  expect(!call.terms[2].number->isBoolean());
  if (call.terms[2].number->toComplexDouble() == 1.0) call.terms.pop_back();
}

const ComplexRows kRows{
    {"add", 0, add, prepare_add},
    {"sub", 0, [](Complex a, Complex b, MaybeComplex alpha) { return add(a, -b, alpha); },
     prepare_subtract<prepare_add>},
    {"rsub", kSecondLeads, [](Complex a, Complex b, MaybeComplex alpha) { return add(b, -a, alpha); },
     prepare_subtract<prepare_add>},
    {"mul", 0, [](Complex a, Complex b) { return a * b; }},
    {"div", 0, [](Complex a, Complex b) { return a / b; }, [](Call& call) { expect(!call.word); }},
    {"addcmul", 0, [](Complex x, Complex a, Complex b, Complex scale) { return x + scale * a * b; }},
    {"addcdiv", 0, [](Complex x, Complex a, Complex b, Complex scale) { return x + scale * a / b; }},
    {"lerp", kSameTypes | kExactOut,
     [](Complex a, Complex b, Complex t) {
       return choose(magnitude(t) < 0.5, a + t * (b - a), b - (1 - t) * (b - a));
     }},
    {"reciprocal", 0, reciprocal},
    {"neg", kExactOut, [](Complex z) { return -z; }},
    {"conj_physical", kExactOut, conjugate},
    {"abs", kToReal, magnitude},
    {"angle", kToReal, angle},
    {"sgn", kExactOut,
     [](Complex z) { return choose(is_nonzero(z), {z.re / magnitude(z), z.im / magnitude(z)}, real_like(z, 0)); }},

    {"pow", 0, power, prepare_power},
    {"sqrt", 0, root},
    {"rsqrt", 0, [](Complex z) { return reciprocal(root(z)); }},
    {"exp", 0, exponential},
    {"exp2", 0, [](Complex z) { return exponential(z * std::numbers::ln2); }},
    {"expm1", 0, exponential_minus_one},
    {"log", 0, logarithm},
    {"log2", 0, [](Complex z) { return logarithm(z) * std::numbers::log2e; }},
    {"log10", 0, [](Complex z) { return logarithm(z) * std::numbers::log10e; }},
    {"log1p", 0, logarithm_of_one_plus},
    {"sigmoid", 0, [](Complex z) { return reciprocal(1 + exponential(-z)); }},
    {"sigmoid_backward", 0, [](Complex grad, Complex y) { return grad * conjugate((1 - y) * y); }},
    {"tanh_backward", 0, [](Complex grad, Complex y) { return grad * conjugate(1 - y * y); }},

    {"sinh", 0, hyperbolic_sine},
    {"cosh", 0, hyperbolic_cosine},
    {"tanh", 0, hyperbolic_tangent},
    {"sin", 0, [](Complex z) { return over_i(hyperbolic_sine(times_i(z))); }},
    {"cos", 0, [](Complex z) { return hyperbolic_cosine(times_i(z)); }},
    {"tan", 0, [](Complex z) { return over_i(hyperbolic_tangent(times_i(z))); }},
    {"asin", 0, arc_sine},
    {"acos", 0, arc_cosine},
    {"atan", 0, [](Complex z) { return over_i(area_tangent(times_i(z))); }},
    {"asinh", 0, [](Complex z) { return over_i(arc_sine(times_i(z))); }},
    {"acosh", 0, area_cosine},
    {"atanh", 0, area_tangent},

    {"eq", kToBool, [](Complex a, Complex b) { return (a.re == b.re) & (a.im == b.im); }},
    {"ne", kToBool, [](Complex a, Complex b) { return (a.re != b.re) | (a.im != b.im); }},
    {"isnan", kToBool, [](Complex z) { return is_nan(z.re) | is_nan(z.im); }},
    {"isinf", kToBool, [](Complex z) { return (abs(z.re) == kInfinity) | (abs(z.im) == kInfinity); }},
    {"logical_not", kToBool, [](Complex z) { return ~is_nonzero(z); }},
    {"logical_and", kToBool, [](Complex a, Complex b) { return is_nonzero(a) & is_nonzero(b); }},
    {"logical_or", kToBool, [](Complex a, Complex b) { return is_nonzero(a) | is_nonzero(b); }},
    {"logical_xor", kToBool, [](Complex a, Complex b) { return is_nonzero(a) ^ is_nonzero(b); }},
    {"where", kExactOut, choose},
    {"masked_fill", 0, [](Complex x, Value mask, Complex fill) { return choose(mask, fill, x); }, prepare_masked_fill},
};

template <bool kPolar>
Tensor from_two_reals(const Tensor& first, const Tensor& second) {
  expect(first.is_floating_point() && first.scalar_type() != at::kBFloat16 && first.dtype() == second.dtype());
  Dims sizes = dims_of(first.sizes());
  broadcast_into(sizes, second.sizes());
  Tensor result = empty_result(sizes, c10::toComplexType(first.scalar_type()), {&first, &second});
  const auto expansion = [](Value a, Value b) {
    return kPolar ? interleave(widen(a) * cos(widen(b)), widen(a) * sin(widen(b))) : interleave(a, b);
  };
  record(kPolar ? "polar" : "complex", Kind::Exact, {as_stored(result)}, expansion, first, second);
  return result;
}

const Definitions kOps{{"complex", from_two_reals<false>}, {"polar", from_two_reals<true>}};

}  // namespace
}  // namespace sinter::aten
