#include "torch/nan_watch.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <span>

#include "base/settings.h"
#include "tape/tape.h"
#include "torch/ops/formulas.h"
#include "torch/user_line.h"

namespace sinter::aten {
namespace {

std::vector<Value> expand_survey(tape::Expansion& from) {
  const auto level = [](Finiteness finiteness) { return constant(static_cast<int>(finiteness), DType::I32); };
  const Value x = widen(from.next_input());
  const Value levels =
      where(is_nan(x), level(Finiteness::NaN), where(abs(x) == kInfinity, level(Finiteness::Infinite), 0));
  return {reshape(reduce(Op::Max, levels, range(0, x.rank())), {})};
}

Finiteness worst_of(std::span<const tape::View> views) {
  int32_t worst = 0;
  for (const tape::View& view : views) {
    if (view.buffer == nullptr || !is_float(view.dtype) || product(view.sizes) == 0) continue;
    int32_t level = 0;
    const std::unique_ptr<tape::Buffer, decltype(&tape::release)> result(tape::create(sizeof(level)), tape::release);
    tape::record({.name = "nan",
                  .kind = tape::Kind::Sum,
                  .expand = expand_survey,
                  .inputs = {view},
                  .outputs = {{.buffer = result.get(), .dtype = DType::I32}}});
    tape::download(result.get(), 0, &level, sizeof(level));
    worst = std::max(worst, level);
  }
  return static_cast<Finiteness>(worst);
}

}  // namespace

bool is_watching_nan() {
  static const bool kIsOn = settings().debug(Debug::Nan);
  return kIsOn;
}

void record_watched(const tape::Instruction& instruction) {
  Finiteness operands = worst_of({instruction.inputs.data(), instruction.inputs.size()});
  // An infinity that the program spells out, as in a mask, is no accident.
  for (const Scalar& number : instruction.scalars) {
    if (std::isinf(number.f64)) operands = std::max(operands, Finiteness::Infinite);
    if (std::isnan(number.f64)) operands = Finiteness::NaN;
  }
  tape::record(tape::Instruction(instruction));
  expect_no_worse(instruction.name, operands, worst_of({instruction.outputs.data(), instruction.outputs.size()}));
}

Finiteness finiteness_on_cpu(const Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided) return Finiteness::Finite;
  if (tensor.element_size() == 1 || (!tensor.is_floating_point() && !tensor.is_complex())) return Finiteness::Finite;
  if (tensor.isnan().any().item().toBool()) return Finiteness::NaN;
  return tensor.isinf().any().item().toBool() ? Finiteness::Infinite : Finiteness::Finite;
}

void expect_no_worse(const std::string& op, Finiteness operands, Finiteness results) {
  TORCH_CHECK(results <= operands, "sinter: ", op, " made ", results == Finiteness::NaN ? "a NaN" : "an infinity",
              user_line(), ". SINTER_DEBUG=nan stops at the first op that does.");
}

}  // namespace sinter::aten
