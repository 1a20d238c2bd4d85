// Conversions between jagged and padded batches, which jagged nested tensors use for ops along the ragged dimension.
// Sequence i of a jagged batch is the rows from offsets[i] to offsets[i + 1].
#include "torch/define.h"
#include "torch/ops/operands.h"
#include "torch/ops/ordering.h"
#include "torch/ops/shapes.h"

namespace sinter::aten {
namespace {

const Tensor& get_offsets(const std::vector<Tensor>& offsets) {
  expect(offsets.size() == 1 && offsets[0].dim() == 1 && offsets[0].numel() > 0);
  expect(offsets[0].scalar_type() == at::kLong || offsets[0].scalar_type() == at::kInt);
  return offsets[0];
}

// The op takes the padding as a float for every dtype, and saturates it for integers.
c10::Scalar convert_padding(double padding, ScalarType type) {
  if (!at::isIntegralType(type, false)) return padding;
  const auto [low, high] = whole_numbers_of(type);
  if (padding >= static_cast<double>(high)) return high;
  return padding > static_cast<double>(low) ? static_cast<int64_t>(padding) : low;
}

Tensor pad_jagged(const Tensor& values, const std::vector<Tensor>& offsets_list,
                  const std::vector<int64_t>& max_lengths, double padding) {
  const Tensor& offsets = get_offsets(offsets_list);
  expect(values.dim() > 0 && values.size(0) > 0 && max_lengths.size() == 1 && max_lengths[0] >= 0);
  const Dims shape = join({offsets.numel() - 1, max_lengths[0]}, dims_of(values.sizes().slice(1)));
  Tensor result = empty(ref(shape), values.scalar_type());
  const auto expansion = [](Value values, Value offsets, const Dims& shape, Number padding) {
    const int64_t rank = std::ssize(shape);
    const auto get_bounds = [&](int64_t first) { return placed(slice(offsets, 0, first, shape[0]), 0, rank); };
    const Value rows = get_bounds(0) + placed(iota({shape[1]}, 0, offsets.dtype()), 1, rank);
    Coordinates from{at_index(rows)};
    for (int64_t dim = 2; dim < rank; ++dim) from.push_back(along(dim));
    return where(rows < get_bounds(1), gather(values, shape, from), padding.as(values.dtype()));
  };
  record("jagged_to_padded", Kind::Exact, result, expansion, values, offsets, shape,
         convert_padding(padding, values.scalar_type()));
  return result;
}

// Rows that the padded batch was too short for are zeros, as on CUDA.
Tensor unpad_jagged(const Tensor& padded, const std::vector<Tensor>& offsets_list, std::optional<int64_t> row_count) {
  const Tensor& offsets = get_offsets(offsets_list);
  expect(padded.dim() >= 2 && padded.numel() > 0 && padded.size(0) == offsets.numel() - 1);
  const Dims shape = join({row_count ? *row_count : offsets[-1].item().toLong()}, dims_of(padded.sizes().slice(2)));
  Tensor result = empty(ref(shape), padded.scalar_type());
  const auto expansion = [](Value padded, Value offsets, const Dims& shape) {
    const int64_t rank = std::ssize(shape);
    const Value rows = iota({shape[0]}, 0, offsets.dtype());
    const Value ends = slice(offsets, 0, 1, padded.size(0));
    const Value sequences = flatten(count_below(unsqueeze(ends, 0), unsqueeze(rows, 0), true));
    const Value steps = placed(rows - gather(offsets, {shape[0]}, {at_index(sequences)}), 0, rank);
    Coordinates from{at_index(placed(sequences, 0, rank)), at_index(steps)};
    for (int64_t dim = 1; dim < rank; ++dim) from.push_back(along(dim));
    return where(steps < extent(padded.size(1), steps.dtype()), gather(padded, shape, from), 0);
  };
  record("padded_to_jagged", Kind::Exact, result, expansion, padded, offsets, shape);
  return result;
}

const Definitions kOps{
    {"_jagged_to_padded_dense_forward", pad_jagged},
    {"_padded_dense_to_jagged_forward", unpad_jagged},
};

}  // namespace
}  // namespace sinter::aten
