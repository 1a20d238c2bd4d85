#include "torch/ops/ordering.h"

#include <bit>
#include <cmath>

#include "torch/ops/formulas.h"
#include "torch/ops/shapes.h"

namespace sinter::aten {
namespace {

// Up to this length, comparing all pairs of 32-bit keys is less work than sorting them digit by digit.
constexpr int64_t kLongestRanked = 256;
constexpr int kDigitBits = 4;
// Also the length of a chunk, so that there are as many counts as keys.
constexpr int64_t kDigits = 1 << kDigitBits;

int width_of(Value x) { return 8 * bytes_of(x.dtype()); }
Value greatest_like(Value x) { return x.literal(INT64_MAX >> (64 - width_of(x))); }
Value columns_of(Value x) { return iota(x.shape(), 1, counting_type(x.size(1))); }

// The padding sorts last.
Value padded_to_multiple(Value keys, int64_t multiple) {
  return pad(keys, {0, 0}, {0, round_up(keys.size(1), multiple) - keys.size(1)}, greatest_like(keys));
}

Value places_by_comparing(Value keys) {
  const Value own = unsqueeze(keys, 1);
  const Value other = unsqueeze(keys, 2);
  const Value position = positions(keys.size(1));
  const Value precedes = where(unsqueeze(position, 1) < position, other <= own, other < own);
  return select(sum(cast(precedes, position.dtype()), {1}), 1, 0);
}

// Where each element goes when the rows are sorted by one digit: after the lower digits, and after its own digit's
// earlier uses. Those are counted by a scan over chunks, and by comparing all pairs within one.
Value places_by_digit(Value digits) {
  const Dims chunked{digits.size(0), digits.size(1) / kDigits, kDigits};
  const DType type = counting_type(digits.size(1));
  const Value own = reshape(digits, chunked);
  const auto count = [&](Value matches) { return select(reduce_taps(Op::Add, cast(matches, type), {2}), 2, 0); };
  const Value lane = iota({kDigits}, 0, DType::I32);
  const Value other = unsqueeze(own, 3);
  const Value through_chunk = scan(Op::Add, count(other == lane), 1);
  const Value totals = slice(through_chunk, 1, chunked[1] - 1, 1);
  const Value ends = scan(Op::Add, totals, 2) - totals + through_chunk;
  const Value from_here = count((other == unsqueeze(own, 2)) & (unsqueeze(lane, 1) >= lane));
  return reshape(gather(ends, chunked, {along(0), along(1), at_index(own)}) - from_here, digits.shape());
}

}  // namespace

Keys keys_of(Value x, bool descending) {
  const DType type = x.dtype();
  int bits = type == DType::Bool ? kDigitBits : type == DType::F16 ? 20 : width_of(x);
  if (is_float(type)) {
    const Value ordinal = ordinal_of(widen(x));
    x = where(is_nan(widen(x)), greatest_like(ordinal), ordinal);
  } else if (bits < 32) {
    x = (cast(x, DType::I32) - (type == DType::U8 ? 128 : 0)) << (32 - bits);
  }
  return {descending ? ~x : x, bits};
}

Value take_in_rows(Value x, Value chosen) { return gather(x, chosen.shape(), {along(0), at_index(chosen)}); }

Value put_in_rows(Value x, Value places) {
  return scatter_apart(unwritten(places.shape(), x.dtype()), {along(0), at_index(places)},
                       broadcast(x, places.shape()));
}

Value sorted_order(const Keys& keys) {
  const int64_t length = keys.value.size(1);
  if (length <= 1 || keys.value.numel() == 0) return columns_of(keys.value);
  if (length <= kLongestRanked)
    return put_in_rows(columns_of(keys.value), places_by_comparing(arrange(keys.value, {0, 1})));
  const int width = width_of(keys.value);
  // With the sign bit turned, the digits ascend.
  Value rest = padded_to_multiple(keys.value, kDigits) ^ ~greatest_like(keys.value);
  rest = arrange(shift_right_unsigned(rest, width - keys.bits), {0, 1});
  Value order = columns_of(rest);
  for (int bits = keys.bits; bits > 0; bits -= kDigitBits) {
    if (bits == 32) rest = cast(rest, DType::I32);
    const Value places = arrange(places_by_digit(cast(rest, DType::I32) & (kDigits - 1)), {0, 1});
    rest = put_in_rows(rest >> kDigitBits, places);
    order = put_in_rows(order, places);
  }
  return slice(order, 1, 0, length);
}

// The first keys lie in the groups whose least keys come first. That leaves two much shorter rows to choose from.
Value first_in_order(const Keys& keys, int64_t count) {
  const int64_t rows = keys.value.size(0);
  const int64_t length = keys.value.size(1);
  if (length <= kLongestRanked || count == 0 || length < 4 * count) return slice(sorted_order(keys), 1, 0, count);
  const auto group = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::sqrt(length / count))));
  const Value padded = arrange(padded_to_multiple(keys.value, group), {0, 1});
  const Value least = select(reduce(Op::Min, reshape(padded, {rows, padded.size(1) / group, group}), {2}), 2, 0);
  const Value chosen = cast(first_in_order({least, keys.bits}, count), counting_type(padded.size(1)));
  const Value starts = take_in_rows(chosen, sorted_order(keys_of(chosen))) * extent(group, chosen.dtype());
  const Value candidates = reshape(unsqueeze(starts, 2) + iota({group}, 0, chosen.dtype()), {rows, count * group});
  return take_in_rows(candidates, first_in_order({take_in_rows(padded, candidates), keys.bits}, count));
}

Value count_below(Value ascending, Value values, bool or_equal) {
  const int64_t length = ascending.size(1);
  const DType type = counting_type(2 * length);
  const Coordinate row = ascending.size(0) == 1 ? at_position(0) : along(0);
  Value count = filled(values.shape(), 0, type);
  for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(length))); step > 0; step /= 2) {
    const Value further = count + extent(step, type);
    const Value last = gather(ascending, values.shape(), {row, at_index(further - 1)});
    Value is_past = (or_equal ? last > values : last >= values) | (further > extent(length, type));
    if (is_float(last.dtype())) is_past = is_past | (is_nan(last) & ~is_nan(values));
    count = where(is_past, count, further);
  }
  return count;
}

Value as_rows(Value x, int64_t dim) {
  x = at_least_1d(x);
  const Dims others = other_dims({dim}, x.rank());
  return reshape(permute(x, join(others, {dim})), {product(pick(x.shape(), others)), x.size(dim)});
}

Value from_rows(Value rows, const Dims& like, int64_t dim) {
  if (like.empty()) return reshape(rows, {});
  const int64_t rank = std::ssize(like);
  const Value whole = reshape(rows, join(pick(like, other_dims({dim}, rank)), {rows.size(1)}));
  return permute(whole, join(join(range(0, dim), {rank - 1}), range(dim, rank - 1)));
}

}  // namespace sinter::aten
