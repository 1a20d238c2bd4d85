// Ops that put whole tensors together or their elements in another order: cat, stack, flip, roll, repeat, tril, triu.
#include <ATen/native/TypeProperties.h>

#include "torch/define.h"
#include "torch/ops/shapes.h"

namespace sinter::aten {
namespace {

c10::MemoryFormat common_format(const std::vector<Tensor>& tensors) {
  const c10::MemoryFormat first = tensors[0].suggest_memory_format();
  const auto agrees = [&](const Tensor& tensor) { return tensor.suggest_memory_format() == first; };
  return std::all_of(tensors.begin(), tensors.end(), agrees) ? first : c10::MemoryFormat::Contiguous;
}

Tensor concatenate(const std::vector<Tensor>& tensors, int64_t dim) {
  expect(!tensors.empty());
  const ScalarType type = at::native::result_type(tensors);
  std::vector<Tensor> pieces;
  pieces.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    expect(tensor.dim() > 0);
    // A tensor of shape [0] goes with any shape. It counts only for the dtype and the layout.
    if (tensor.dim() > 1 || tensor.numel() > 0 || !on_device(tensor)) pieces.push_back(tensor);
  }
  if (pieces.empty()) return empty({0}, type);
  dim = wrap_dim(dim, pieces[0].dim());
  Dims shape = dims_of(pieces[0].sizes());
  int64_t length = 0;
  for (const Tensor& piece : pieces) {
    expect(piece.dim() == pieces[0].dim());
    shape[dim] = piece.size(dim);
    expect(piece.sizes() == ref(shape));
    length += shape[dim];
  }
  shape[dim] = length;
  Tensor result = empty(ref(shape), type, common_format(tensors));
  const auto expansion = [](std::vector<Value> pieces, int64_t dim, DType dtype) {
    for (Value& piece : pieces) piece = cast(piece, dtype);
    return concat(pieces, dim);
  };
  record("cat", Kind::Exact, result, expansion, pieces, dim, dtype_of(type));
  return result;
}

Tensor stack(const std::vector<Tensor>& pieces, int64_t dim) {
  expect(!pieces.empty());
  for (const Tensor& piece : pieces) expect(piece.sizes() == pieces[0].sizes());
  dim = wrap_dim(dim, pieces[0].dim() + 1);
  Dims shape = dims_of(pieces[0].sizes());
  shape.insert(shape.begin() + dim, std::ssize(pieces));
  // Channels-last pieces keep their layout, as they do in a concatenation.
  if (dim < pieces[0].dim() && common_format(pieces) != c10::MemoryFormat::Contiguous) {
    return concatenate(pieces, dim).view(ref(shape));
  }
  Tensor result = empty(ref(shape), at::native::result_type(pieces));
  const auto expansion = [](std::vector<Value> pieces, int64_t dim, DType dtype) {
    for (Value& piece : pieces) piece = unsqueeze(cast(piece, dtype), dim);
    return concat(pieces, dim);
  };
  record("stack", Kind::Exact, result, expansion, pieces, dim, dtype_of(result.scalar_type()));
  return result;
}

Tensor flip(const Tensor& x, const std::vector<int64_t>& dims) {
  Tensor result = empty_ordered_like(x, x.scalar_type());
  const auto expansion = [](Value x, const Dims& dims) {
    for (const int64_t dim : dims) x = slice(x, dim, x.size(dim) - 1, x.size(dim), -1);
    return x;
  };
  record("flip", Kind::Exact, result, expansion, x, wrap_dims(dims, x.dim()));
  return result;
}

Value roll_along(Value x, int64_t dim, int64_t shift) {
  const int64_t size = x.size(dim);
  const int64_t moved = size == 0 ? 0 : (shift % size + size) % size;
  return moved == 0 ? x : concat({slice(x, dim, size - moved, moved), slice(x, dim, 0, size - moved)}, dim);
}

// With no dimensions, it rolls the flattened tensor.
Tensor roll(const Tensor& x, const std::vector<int64_t>& shifts, const std::vector<int64_t>& given_dims) {
  expect(shifts.size() == std::max<size_t>(given_dims.size(), 1) && (given_dims.empty() || x.dim() > 0));
  Dims dims;
  for (const int64_t dim : given_dims) dims.push_back(wrap_dim(dim, x.dim()));
  Tensor result =
      empty(x.sizes(), x.scalar_type(), dims.empty() ? c10::MemoryFormat::Contiguous : x.suggest_memory_format());
  const auto expansion = [](Value x, const Dims& shifts, const Dims& dims) {
    if (dims.empty()) return reshape(roll_along(flatten(x), 0, shifts[0]), x.shape());
    for (size_t i = 0; i < dims.size(); ++i) x = roll_along(x, dims[i], shifts[i]);
    return x;
  };
  record("roll", Kind::Exact, result, expansion, x, shifts, dims);
  return result;
}

Tensor repeat(const Tensor& x, const std::vector<int64_t>& repeats) {
  const int64_t added = std::ssize(repeats) - x.dim();
  expect(added >= 0);
  Dims shape = join(Dims(added, 1), dims_of(x.sizes()));
  for (size_t dim = 0; dim < repeats.size(); ++dim) {
    expect(repeats[dim] >= 0);
    shape[dim] *= repeats[dim];
  }
  Tensor result = empty(ref(shape), x.scalar_type());
  const auto expansion = [](Value x, const Dims& repeats, const Dims& shape) {
    x = placed(x, std::ssize(repeats) - x.rank(), std::ssize(repeats));
    Dims once;
    Dims repeated;
    for (int64_t dim = 0; dim < x.rank(); ++dim) {
      once = join(once, {1, x.size(dim)});
      repeated = join(repeated, {repeats[dim], x.size(dim)});
    }
    return reshape(broadcast(reshape(x, once), repeated), shape);
  };
  record("repeat", Kind::Exact, result, expansion, x, repeats, shape);
  return result;
}

template <bool kLower>
Tensor triangle(const Tensor& x, int64_t diagonal) {
  expect(x.dim() >= 2);
  Tensor result = empty(x.sizes(), x.scalar_type());
  const auto expansion = [](Value x, Number diagonal) {
    const Dims matrix{x.size(x.rank() - 2), x.size(x.rank() - 1)};
    const DType type = counting_type(matrix[0] + matrix[1]);
    const Value edge = iota({matrix[0], 1}, 0, type) + diagonal.as(type);
    const Value column = iota({matrix[1]}, 0, type);
    return where(kLower ? column <= edge : column >= edge, x, 0);
  };
  record(kLower ? "tril" : "triu", Kind::Exact, result, expansion, x,
         c10::Scalar(std::clamp(diagonal, -x.size(-2), x.size(-1))));
  return result;
}

Tensor shuffle_channels(const Tensor& x, int64_t groups) {
  expect(x.dim() > 2 && groups > 0 && x.size(1) % groups == 0);
  Tensor result = empty(x.sizes(), x.scalar_type(), x.suggest_memory_format());
  const auto expansion = [](Value x, int64_t groups) {
    const Dims split = join({x.size(0), groups, x.size(1) / groups}, pick(x.shape(), range(2, x.rank())));
    return reshape(transpose(reshape(x, split), 1, 2), x.shape());
  };
  record("channel_shuffle", Kind::Exact, result, expansion, x, groups);
  return result;
}

// The composite raises other types of error than the CPU's kernel does.
Tensor narrow_copy(const Tensor& x, int64_t dim, int64_t start, int64_t length) {
  const int64_t size = size_along(x, wrap_dim(dim, x.dim()));
  expect(x.dim() > 0 && start >= -size && length >= 0 && length <= (start < 0 ? -start : size - start));
  return x.narrow(dim, start, length).clone(c10::MemoryFormat::Contiguous);
}

const Definitions kOps{
    {"narrow_copy", narrow_copy},
    {"channel_shuffle", shuffle_channels},
    {"cat", concatenate},
    {"stack", stack},
    {"flip", flip},
    {"roll", roll},
    {"repeat", repeat},
    {"tril", triangle<true>},
    {"triu", triangle<false>},
};

}  // namespace
}  // namespace sinter::aten
