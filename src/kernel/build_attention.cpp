// Flash attention: scores exist one tile at a time, and the backward pass recomputes them from each row's log-sum.
#include <limits>

#include "kernel/builders.h"
#include "kernel/math.h"

namespace sinter::kernel {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool has(const Writer& writer, AttentionOperand which) { return writer.spec().operands[which].value != kNone; }

Tile scores_from(Writer& writer, Tile products) {
  Tile scores = products * writer.operand(kScale);
  if (has(writer, kBias)) scores = scores + writer.operand(kBias);
  if (!writer.spec().causal) return scores;
  return where(writer.position(kColumn) <= writer.position(kRow), scores, -kInfinity);
}

Tile dropped(Writer& writer, Tile x) { return has(writer, kKeep) ? x * writer.operand(kKeep) : x; }

// What to subtract before exp. A row that is all masked has no maximum, and gets weights of zero.
Tile finite_or_zero(Tile maximum) { return where(maximum == -kInfinity, 0, maximum); }

Writer::Span visible_keys(Writer& writer) {
  Writer::Span keys = writer.whole(kColumn);
  if (writer.spec().causal) keys.end = minimum(keys.end, writer.block_start(kRow) + writer.block(kRow));
  return keys;
}

class Backward {
 public:
  explicit Backward(Writer& writer) : writer_(writer), spec_(writer.spec()), zero_(writer.operand(kScale).literal(0)) {}

  // One instance owns a whole head, so the queries' gradient adds up in memory in a fixed order.
  void write_whole() {
    const Output& output = spec_.outputs[0];
    writer_.loop(kRow, writer_.whole(kRow), [&] { writer_.sweep({kRow, kDepth}, {writer_.store(output, zero_)}); });
    for_keys(writer_.whole(kColumn), [&](Tile slopes, Tile key) {
      const Tile gradient = writer_.variable(zero_.dtype(), {kRow, kDepth});
      writer_.dot(gradient, slopes, key, kColumn);
      writer_.sweep({kRow, kDepth}, {writer_.store(output, writer_.reload(output) + gradient)});
    });
  }

  // The scores are computed twice, so that many instances can share a head and none adds to another's results.
  void write_in_chunks() {
    for_keys(chunk(kColumn, 0), [](Tile /*slopes*/, Tile /*key*/) {});
    writer_.loop(kRow, chunk(kRow, 1), [&] {
      const Tile query = writer_.matrix(kQuery, kRow, kDepth);
      const Tile gradient = writer_.matrix(kGradient, kRow, kWidth);
      const Tile total = writer_.hold(zero_, {kRow, kDepth});
      writer_.loop(kColumn, visible_keys(writer_), [&] {
        const Tile key = writer_.matrix(kKey, kColumn, kDepth);
        const Tile slopes = differentiate(query, key, writer_.matrix(kValue, kColumn, kWidth), gradient, false).slopes;
        writer_.dot(total, slopes, key, kColumn, writer_.always());
      });
      writer_.sweep({kRow, kDepth}, {writer_.store(spec_.outputs[0], total)});
    });
  }

 private:
  struct Tiles {
    Tile weights, slopes;
  };

  // This instance's chunk of the axis, which is empty unless its number has this parity.
  Writer::Span chunk(Axis axis, int parity) {
    const Tile number = writer_.block_start(kSplit);
    const Tile length = writer_.nodes().parameter(spec_.chunk_parameter);
    const Tile begin = (number >> 1) * length;
    return {begin, where((number & 1) == parity, minimum(begin + length, writer_.extent(axis)), begin)};
  }

  // The current tile of the weights, if they are wanted, and of the gradient of the products of queries and keys.
  Tiles differentiate(Tile query, Tile key, Tile value, Tile gradient, bool wants_weights) {
    const Tile products = writer_.variable(zero_.dtype(), {kRow, kColumn});
    const Tile upstream = writer_.variable(zero_.dtype(), {kRow, kColumn});
    writer_.dot(products, query, key, kDepth);
    writer_.dot(upstream, gradient, value, kWidth);
    const Tile weight = exp_of_negative(scores_from(writer_, products) - writer_.operand(kLogSum));
    const Tile slope = weight * (dropped(writer_, upstream) - writer_.operand(kDelta)) * writer_.operand(kScale);
    const Tiles tiles{writer_.operand_variable(products), writer_.operand_variable(upstream)};
    std::vector<Effect> effects{writer_.assign(tiles.slopes, slope)};
    if (wants_weights) effects.push_back(writer_.assign(tiles.weights, dropped(writer_, weight)));
    writer_.sweep({kRow, kColumn}, std::move(effects));
    return tiles;
  }

  // The gradients of these keys and their values. `also` gets each tile of slopes, and the keys that it is for.
  void for_keys(const Writer::Span& keys, const std::function<void(Tile, Tile)>& also) {
    writer_.loop(kColumn, keys, [&] {
      // Each product wants its right operand along its own minor axis, and these serve every block of queries.
      const Tile key = writer_.held_matrix(kKey, kColumn, kDepth);
      const Tile value = writer_.matrix(kValue, kColumn, kWidth);
      const Tile key_gradient = writer_.hold(zero_, {kColumn, kDepth});
      const Tile value_gradient = writer_.hold(zero_, {kColumn, kWidth});
      Writer::Span queries = writer_.whole(kRow);
      if (spec_.causal) queries.begin = writer_.block_start(kColumn);
      writer_.loop(kRow, queries, [&] {
        const Tile query = writer_.matrix(kQuery, kRow, kDepth);
        const Tile gradient = writer_.matrix(kGradient, kRow, kWidth);
        const auto [weights, slopes] = differentiate(query, key, value, gradient, true);
        writer_.dot(value_gradient, weights, gradient, kRow, writer_.always());
        writer_.dot(key_gradient, slopes, query, kRow, writer_.always());
        also(slopes, key);
      });
      writer_.sweep({kColumn, kDepth}, {writer_.store(spec_.outputs[1], key_gradient)});
      writer_.sweep({kColumn, kWidth}, {writer_.store(spec_.outputs[2], value_gradient)});
    });
  }

  Writer& writer_;
  const Spec& spec_;
  Tile zero_;
};

}  // namespace

void build_attention(Writer& writer) {
  const Spec& spec = writer.spec();
  writer.grid({kBatch, kRow});
  const Tile query = writer.matrix(kQuery, kRow, kDepth);
  const DType dtype = query.dtype();
  const Tile scores = writer.variable(dtype, {kRow, kColumn});
  const Tile result = writer.hold(query.literal(0), {kRow, kWidth});
  const Tile highest = writer.hold(query.literal(-kInfinity), {kRow});
  const Tile highest_before = writer.hold(highest, {kRow});
  const Tile total = writer.hold(query.literal(0), {kRow});

  writer.loop(kColumn, visible_keys(writer), [&] {
    writer.dot(scores, query, writer.matrix(kKey, kColumn, kDepth), kDepth);
    const Tile score = scores_from(writer, scores);
    writer.sweep({kRow, kColumn}, {writer.assign(scores, score), writer.accumulate(highest, Op::Max, score)});

    const Tile shrink = writer.hold(exp(highest_before - finite_or_zero(highest)), {kRow});
    writer.sweep({kRow}, {writer.assign(total, total * shrink), writer.assign(highest_before, highest)});
    writer.sweep({kRow, kWidth}, {writer.assign(result, result * shrink)});

    const Tile weight = exp_of_negative(scores - finite_or_zero(highest));
    const Tile weights = writer.operand_variable(scores);
    writer.sweep({kRow, kColumn},
                 {writer.assign(weights, dropped(writer, weight)), writer.accumulate(total, Op::Add, weight)});
    writer.dot(result, weights, writer.matrix(kValue, kColumn, kWidth), kColumn, writer.always());
  });

  const Tile inverse = writer.hold(where(total == 0, 0, 1 / total), {kRow});
  writer.sweep({kRow, kWidth}, {writer.store(spec.outputs[0], result * inverse)});
  writer.sweep({kRow}, {writer.store(spec.outputs[1], where(total == 0, 0, highest + log(total)))});
}

void build_attention_backward(Writer& writer) {
  writer.grid({kBatch, kSplit});
  writer.spec().parts[kSplit].empty() ? Backward(writer).write_whole() : Backward(writer).write_in_chunks();
}

}  // namespace sinter::kernel
