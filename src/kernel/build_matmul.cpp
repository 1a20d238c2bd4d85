// Matrix products. The operands' expressions are the prologue, which for a convolution reads windows, and the
// outputs' expressions are the epilogue.
#include "kernel/builders.h"

namespace sinter::kernel {

void build_matmul(Writer& writer) {
  writer.grid({kBatch, kSplit, kRow, kColumn});
  // A GPU clears its registers for nothing, whereas a processor would write the tile once more.
  const bool clears = writer.spec().for_gpu;
  const Tile zero = writer.operand(0).literal(0);
  const Tile product = clears ? writer.hold(zero, {kRow, kColumn}) : writer.variable(zero.dtype(), {kRow, kColumn});
  const Writer::Span depth = writer.depth_span();
  writer.loop(kDepth, depth, [&] {
    const Tile left = writer.left_matrix(0, kRow, kDepth);
    const Tile right = writer.matrix(1, kDepth, kColumn);
    writer.dot(product, left, right, kDepth, clears ? writer.always() : writer.block_start(kDepth) != depth.begin);
  });
  writer.substitute_result(product);
  std::vector<Effect> stores;
  for (const Output& output : writer.spec().outputs) stores.push_back(writer.store(output));
  writer.sweep({kRow, kColumn}, std::move(stores));
}

}  // namespace sinter::kernel
