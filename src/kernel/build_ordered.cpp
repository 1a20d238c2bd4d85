// The kernels that walk kDepth in order: scatters whose elements may meet, and scans.
#include <limits>

#include "kernel/builders.h"
#include "kernel/narrow.h"

namespace sinter::kernel {

void build_scatter(Writer& writer) {
  const Spec& spec = writer.spec();
  writer.grid({kSplit, kColumn});
  std::vector<Effect> effects;
  for (const Output& output : spec.outputs) effects.push_back(writer.store(output));
  const Output& target = spec.outputs.back();
  if (spec.op != Op::Copy) {
    // Targets hoist a load out of the axes that it does not depend on. If all steps update one element, as with a
    // broadcast index, a mask that is always true keeps the load inside the loop over kDepth.
    const bool is_invariant = (writer.nodes().axes_of(writer.import(target.offset).id) & set_of(kDepth)) == 0;
    const Id mask = is_invariant ? (writer.position(kDepth) < writer.extent(kDepth)).id : kNone;
    const Tile combined = map(spec.op, writer.reload(target, mask), writer.import(target.value));
    effects.back() = writer.store(target, round_to(combined, target.dtype));
  }
  if (!spec.parts[kSplit].empty()) {
    // Runs of 32 elements are dealt out by a multiplicative hash, so that any pattern of indices spreads evenly.
    const Tile run = cast(writer.import(target.offset) >> 5, DType::I32);
    const Tile owner = map(Op::MulHigh, run * 0x9e3779b9, cast(writer.extent(kSplit), DType::I32));
    for (Effect& effect : effects) effect.mask = (owner == cast(writer.block_start(kSplit), DType::I32)).id;
  }
  effects.back().kind = Effect::Kind::Scatter;
  writer.loop(kDepth, writer.whole(kDepth), [&] { writer.sweep({kDepth, kColumn}, std::move(effects)); });
}

void build_scan(Writer& writer) {
  const Spec& spec = writer.spec();
  writer.grid({kColumn});
  const Output& output = spec.outputs.back();
  const Tile element = writer.operand(0);
  const Tile total = writer.hold(identity_of(spec.op, element.dtype(), writer.nodes()), {kColumn});
  std::vector<Effect> effects;
  Tile next = map(spec.op, total, element);
  if (spec.op == Op::Add && element.dtype() == DType::F32) {
    // Kahan's summation, to match PyTorch's float64 total where there is no float64.
    const Tile lost = writer.hold(element.literal(0), {kColumn});
    const Tile step = element + lost;
    next = total + step;
    const Tile error = step - (next - total);
    effects.push_back(writer.assign(lost, where(abs(error) < std::numeric_limits<double>::infinity(), error, 0)));
  }
  effects.push_back(writer.assign(total, next));
  effects.push_back(writer.store(output, round_to(next, output.dtype)));
  effects.back().kind = Effect::Kind::Scatter;
  writer.loop(kDepth, writer.whole(kDepth), [&] { writer.sweep({kDepth, kColumn}, std::move(effects)); });
}

}  // namespace sinter::kernel
