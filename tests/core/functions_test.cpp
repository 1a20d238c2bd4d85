// The math functions that are written in the IR, against the C library's.
#include <cmath>
#include <limits>
#include <random>

#include "support.h"
#include "target/cpu/cpu.h"

namespace sinter::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Case {
  Op op;
  long double (*exact)(long double, long double);
  double units = 4;  // in the last place
};

#define SINTER_UNARY(function) [](long double x, long double) { return std::function(x); }
#define SINTER_BINARY(function) [](long double x, long double y) { return std::function(x, y); }
const std::vector<Case> kCases{
    {Op::Exp, SINTER_UNARY(exp)},           {Op::Exp2, SINTER_UNARY(exp2)},    {Op::Expm1, SINTER_UNARY(expm1)},
    {Op::Log, SINTER_UNARY(log)},           {Op::Log2, SINTER_UNARY(log2)},    {Op::Log10, SINTER_UNARY(log10)},
    {Op::Log1p, SINTER_UNARY(log1p)},       {Op::Sin, SINTER_UNARY(sin)},      {Op::Cos, SINTER_UNARY(cos)},
    {Op::Tan, SINTER_UNARY(tan)},           {Op::Asin, SINTER_UNARY(asin)},    {Op::Acos, SINTER_UNARY(acos)},
    {Op::Atan, SINTER_UNARY(atan)},         {Op::Sinh, SINTER_UNARY(sinh)},    {Op::Cosh, SINTER_UNARY(cosh)},
    {Op::Tanh, SINTER_UNARY(tanh)},         {Op::Asinh, SINTER_UNARY(asinh)},  {Op::Acosh, SINTER_UNARY(acosh)},
    {Op::Atanh, SINTER_UNARY(atanh)},       {Op::Erf, SINTER_UNARY(erf)},      {Op::Erfc, SINTER_UNARY(erfc), 8},
    {Op::Atan2, SINTER_BINARY(atan2)},      {Op::Hypot, SINTER_BINARY(hypot)}, {Op::Pow, SINTER_BINARY(pow)},
    {Op::Lgamma, SINTER_UNARY(lgamma), 48},
};

// Special values in every pairing, and then numbers of all sizes.
std::vector<Tensor> arguments(DType dtype) {
  const std::vector<double> special{0.0, -0.0, 1,  -1,       2,         -2,         3,           -3,
                                    0.5, -0.5, 89, 0x1p-140, kInfinity, -kInfinity, std::nan("")};
  std::vector<Tensor> both(2, {{}, {}, dtype});
  for (const double x : special) {
    both[0].values.insert(both[0].values.end(), special.size(), x);
    both[1].values.insert(both[1].values.end(), special.begin(), special.end());
  }
  std::minstd_rand generator(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat
  std::uniform_real_distribution<float> unit(-1, 1);
  for (int i = 0; i < 6000; ++i) {
    for (Tensor& x : both)
      x.values.push_back(unit(generator) * std::exp2(unit(generator) * (i % 3 > 0             ? 6
                                                                        : dtype == DType::F32 ? 100
                                                                                              : 27)));
  }
  for (Tensor& x : both) x.shape = {std::ssize(x.values)};
  return both;
}

template <class T>
void check_functions(DType dtype) {
  const auto target = target::cpu::open();
  target->capabilities().math_library = kernel::kNoMathLibrary;
  const std::vector<Tensor> inputs = arguments(dtype);
  const auto results = run(*target, inputs, [](const auto& in) {
    std::vector<Value> values;
    values.reserve(kCases.size());
    for (const Case& c : kCases) values.push_back(info(c.op).arity == 1 ? map(c.op, in[0]) : map(c.op, in[0], in[1]));
    return values;
  });
  for (size_t which = 0; which < kCases.size(); ++which) {
    const auto [op, exact, units] = kCases[which];
    for (size_t i = 0; i < inputs[0].values.size(); ++i) {
      const double x = inputs[0].values[i];
      const double y = inputs[1].values[i];
      const auto expected = static_cast<T>(exact(x, y));
      const double found = results[which].values[i];
      double scale = std::max<double>(std::abs(expected), std::numeric_limits<T>::min());
      if (op == Op::Pow) scale *= 1 + std::abs(y) / 4;
      if (op == Op::Lgamma) scale += 1;
      const double error = std::abs(found - expected);
      if (found == expected || (std::isnan(found) && std::isnan(expected))) continue;
      if (std::isfinite(error) && error <= units * std::numeric_limits<T>::epsilon() * scale) continue;
      ADD_FAILURE() << std::setprecision(17) << info(op).name << '(' << x << ", " << y << ") is " << found << ", not "
                    << expected;
      break;
    }
  }
}

TEST(Functions, AreAccurateInFloat32) { check_functions<float>(DType::F32); }
TEST(Functions, AreAccurateInFloat64) { check_functions<double>(DType::F64); }

}  // namespace
}  // namespace sinter::test
