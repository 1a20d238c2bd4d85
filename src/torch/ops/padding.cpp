// Padding, and the gradients of views, which pad with zeros.
#include <cmath>

#include "torch/define.h"
#include "torch/ops/operands.h"
#include "torch/ops/shapes.h"

namespace sinter::aten {
namespace {

// PyTorch's list of amounts, in pairs from the last dimension backwards, as one amount for each dimension.
struct Margins {
  Margins(const Tensor& x, IntArrayRef amounts) : before(x.dim(), 0), after(x.dim(), 0), shape(dims_of(x.sizes())) {
    expect(amounts.size() % 2 == 0 && std::ssize(amounts) <= 2 * x.dim());
    for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
      const size_t dim = shape.size() - 1 - pair;
      before[dim] = amounts[2 * pair];
      after[dim] = amounts[2 * pair + 1];
      shape[dim] += before[dim] + after[dim];
    }
  }

  Dims before;
  Dims after;
  Dims shape;  // of the result
};

Tensor constant_pad(const Tensor& x, const std::vector<int64_t>& amounts, const c10::Scalar& fill) {
  const Margins margins(x, amounts);
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    expect(x.size(dim) + std::min<int64_t>(margins.before[dim], 0) + std::min<int64_t>(margins.after[dim], 0) >= 0);
  }
  const bool grows = std::any_of(amounts.begin(), amounts.end(), [](int64_t amount) { return amount > 0; });
  expect(!grows || fits(fill, x.scalar_type()));
  const IntArrayRef shape = ref(margins.shape);
  Tensor result = grows ? empty(shape, x.scalar_type(), x.suggest_memory_format())
                        : empty_strided(shape, at::infer_dense_strides(shape, x.strides()), x.scalar_type());
  // Reads outside a tensor give zeros anyway, so those need no test.
  const double number = scalar_of(fill).f64;
  const bool zeros = !grows || (number == 0 && !std::signbit(number));
  const auto expansion = [](Value x, const Dims& before, const Dims& after, bool zeros, Number fill) {
    return zeros ? pad(x, before, after) : pad(x, before, after, fill.as(x.dtype()));
  };
  record("constant_pad", Kind::Exact, result, expansion, x, margins.before, margins.after, zeros, fill);
  return result;
}

// ---- Padding with the tensor's own elements

enum class Edge : uint8_t { Reflect, Replicate };

// Where in a tensor of `shape` each element of its padded form comes from.
Coordinates origins(const Dims& shape, const Dims& padded, const Dims& before, Edge edge) {
  Coordinates from = identity(std::ssize(shape));
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    if (before[dim] == 0 && padded[dim] == shape[dim]) continue;
    const DType type = counting_type(std::max(shape[dim], padded[dim]));
    const Value position = iota({padded[dim]}, 0, type) - extent(before[dim], type);
    const Value last = extent(shape[dim] - 1, type);
    const Value origin = edge == Edge::Reflect ? last - abs(last - abs(position)) : minimum(maximum(position, 0), last);
    from[dim] = at_index(placed(origin, dim, std::ssize(shape)));
  }
  return from;
}

template <Edge kEdge, int kDims>
Margins edge_margins(const Tensor& x, IntArrayRef amounts) {
  expect(std::ssize(amounts) == 2 * kDims && (x.dim() == kDims + 1 || x.dim() == kDims + 2));
  Margins margins(x, amounts);
  for (int64_t dim = x.dim() - kDims - 1; dim < x.dim(); ++dim) {
    expect(x.size(dim) > 0 && margins.shape[dim] > 0);
    expect(kEdge == Edge::Replicate || std::max(margins.before[dim], margins.after[dim]) < x.size(dim));
  }
  return margins;
}

template <int kDims>
c10::MemoryFormat edge_format(const Tensor& x) {
  return x.dim() == kDims + 2 ? x.suggest_memory_format() : c10::MemoryFormat::Contiguous;
}

template <Edge kEdge, int kDims>
Tensor edge_pad(const Tensor& x, const std::vector<int64_t>& amounts) {
  const Margins margins = edge_margins<kEdge, kDims>(x, amounts);
  expect(x.scalar_type() != at::kBool);
  Tensor result = empty(ref(margins.shape), x.scalar_type(), edge_format<kDims>(x));
  const auto expansion = [](Value x, const Dims& padded, const Dims& before) {
    return gather(x, padded, origins(x.shape(), padded, before, kEdge));
  };
  record(kEdge == Edge::Reflect ? "reflection_pad" : "replication_pad", Kind::Exact, result, expansion, x,
         margins.shape, margins.before);
  return result;
}

template <Edge kEdge, int kDims>
Tensor edge_pad_backward(const Tensor& grad, const Tensor& x, const std::vector<int64_t>& amounts) {
  const Margins margins = edge_margins<kEdge, kDims>(x, amounts);
  expect(grad.is_floating_point() && grad.scalar_type() == x.scalar_type() && grad.sizes() == ref(margins.shape));
  Tensor result = empty(x.sizes(), x.scalar_type(), edge_format<kDims>(x));
  const auto expansion = [](Value grad, const Dims& shape, const Dims& before) {
    const Value zeros = filled(shape, 0, widened(grad.dtype()));
    return scatter(zeros, origins(shape, grad.shape(), before, kEdge), widen(grad), Op::Add);
  };
  record(kEdge == Edge::Reflect ? "reflection_pad_backward" : "replication_pad_backward", Kind::Sum, result, expansion,
         grad, x.sizes(), margins.before);
  return result;
}

// ---- Gradients of views

// x with its elements along `dim` set `step` apart from `start`, among zeros, in a dimension of `size`.
Value spread_along(Value x, int64_t dim, int64_t size, int64_t start, int64_t step) {
  if (step > 1 && x.size(dim) > 1) {
    Dims shape = x.shape();
    shape[dim] = size;
    Coordinates targets = identity(x.rank());
    targets[dim] = along(dim, step, start);
    return scatter(filled(shape, 0, x.dtype()), targets, x);
  }
  Dims before(x.rank(), 0);
  Dims after = before;
  before[dim] = start;
  after[dim] = size - start - x.size(dim);
  return pad(x, before, after);
}

Tensor slice_backward(const Tensor& grad, const std::vector<int64_t>& sizes, int64_t dim, int64_t start, int64_t end,
                      int64_t step) {
  expect(!sizes.empty() && step > 0);
  dim = wrap_dim(dim, std::ssize(sizes));
  const int64_t size = sizes[dim];
  expect(size >= 0);
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, size);
  end = std::clamp<int64_t>(end < 0 ? end + size : end, start, size);
  Dims sliced = dims_of(sizes);
  sliced[dim] = end == start ? 0 : 1 + (end - start - 1) / step;
  expect(grad.sizes() == ref(sliced));
  Tensor result = empty(sizes, grad.scalar_type());
  const auto expansion = [](const auto&... operands) { return spread_along(operands...); };
  record("slice_backward", Kind::Exact, result, expansion, grad, dim, size, start, step);
  return result;
}

Tensor select_backward(const Tensor& grad, const std::vector<int64_t>& sizes, int64_t dim, int64_t position) {
  expect(!sizes.empty());
  dim = wrap_dim(dim, std::ssize(sizes));
  const int64_t size = sizes[dim];
  expect(position >= -size && position < size);
  expect(dims_of(grad.sizes()) == pick(dims_of(sizes), other_dims({dim}, std::ssize(sizes))));
  Tensor result = empty(sizes, grad.scalar_type());
  const auto expansion = [](Value grad, int64_t dim, int64_t size, int64_t position) {
    return spread_along(unsqueeze(grad, dim), dim, size, position, 1);
  };
  record("select_backward", Kind::Exact, result, expansion, grad, dim, size, position < 0 ? position + size : position);
  return result;
}

Tensor unfold_backward(const Tensor& grad, const std::vector<int64_t>& sizes, int64_t dim, int64_t width,
                       int64_t step) {
  dim = wrap_dim(dim, std::ssize(sizes));
  expect(width >= 0 && width <= (sizes.empty() ? 1 : sizes[dim]) && step > 0);
  Dims windows = join(dims_of(sizes), {width});
  if (!sizes.empty()) windows[dim] = (sizes[dim] - width) / step + 1;
  expect(grad.sizes() == ref(windows));
  Tensor result = empty(sizes, grad.scalar_type());
  const auto expansion = [](Value grad, const Dims& shape, int64_t dim, int64_t step) {
    if (shape.empty()) return reshape(sum(widen(grad), {0}), {});
    Coordinates targets = identity(std::ssize(shape));
    targets[dim].steps = {{dim, step}, {grad.rank() - 1, 1}};
    return scatter(filled(shape, 0, widened(grad.dtype())), targets, widen(grad), Op::Add);
  };
  record("unfold_backward", Kind::Sum, result, expansion, grad, sizes, dim, step);
  return result;
}

const Definitions kOps{
    {"constant_pad_nd", constant_pad},
    {"reflection_pad1d", edge_pad<Edge::Reflect, 1>},
    {"reflection_pad2d", edge_pad<Edge::Reflect, 2>},
    {"reflection_pad3d", edge_pad<Edge::Reflect, 3>},
    {"reflection_pad1d_backward", edge_pad_backward<Edge::Reflect, 1>},
    {"reflection_pad2d_backward", edge_pad_backward<Edge::Reflect, 2>},
    {"reflection_pad3d_backward", edge_pad_backward<Edge::Reflect, 3>},
    {"replication_pad1d", edge_pad<Edge::Replicate, 1>},
    {"replication_pad2d", edge_pad<Edge::Replicate, 2>},
    {"replication_pad3d", edge_pad<Edge::Replicate, 3>},
    {"replication_pad1d_backward", edge_pad_backward<Edge::Replicate, 1>},
    {"replication_pad2d_backward", edge_pad_backward<Edge::Replicate, 2>},
    {"replication_pad3d_backward", edge_pad_backward<Edge::Replicate, 3>},
    {"slice_backward", slice_backward},
    {"select_backward", select_backward},
    {"unfold_backward", unfold_backward},
};

}  // namespace
}  // namespace sinter::aten
