// PyTorch's rules for the operands of an elementwise op.
#include "torch/ops/operands.h"

#include <c10/core/DefaultDtype.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace sinter::aten {
namespace {

template <class T>
bool fits_integer(const c10::Scalar& number) {
  using Limits = std::numeric_limits<T>;
  if (number.isFloatingPoint()) {
    return number.toDouble() >= Limits::min() && number.toDouble() < static_cast<double>(Limits::max()) + 0x1p-20;
  }
  return number.type() != ScalarType::UInt64 && number.toLong() >= Limits::min() && number.toLong() <= Limits::max();
}

// The operand's stride along a dimension of the result: zero where it is broadcast.
int64_t stride_along(const Tensor& operand, const Dims& sizes, int64_t dim) {
  const int64_t own = dim - (std::ssize(sizes) - operand.dim());
  return own >= 0 && operand.sizes()[own] == sizes[dim] ? operand.strides()[own] : 0;
}

// Positive if `inner` should lie outside `outer`, negative if it should not, and zero if no operand says.
int compare_dims(c10::ArrayRef<const Tensor*> operands, const Dims& sizes, int64_t inner, int64_t outer) {
  for (const Tensor* operand : operands) {
    const int64_t inner_stride = stride_along(*operand, sizes, inner);
    const int64_t outer_stride = stride_along(*operand, sizes, outer);
    if (inner_stride == 0 || outer_stride == 0) continue;
    if (inner_stride != outer_stride) return inner_stride > outer_stride ? 1 : -1;
    if (sizes[inner] > sizes[outer]) return 1;
  }
  return 0;
}

// Dimensions from outermost to innermost, or nothing if they keep their places. The comparison is no strict order,
// so the result depends on the algorithm: an insertion sort from the inside, as in TensorIterator.
std::optional<Dims> agreed_order(c10::ArrayRef<const Tensor*> operands, const Dims& sizes) {
  const int64_t rank = std::ssize(sizes);
  Dims order = range(0, rank);
  bool moved = false;
  for (int64_t next = rank - 2; next >= 0; --next) {
    for (int64_t outer = next, inner = next + 1; inner < rank; ++inner) {
      const int verdict = compare_dims(operands, sizes, order[inner], order[outer]);
      if (verdict < 0) break;
      if (verdict == 0) continue;
      std::swap(order[inner], order[outer]);
      outer = inner;
      moved = true;
    }
  }
  return moved ? std::optional(order) : std::nullopt;
}

}  // namespace

ScalarType float_type(ScalarType type) {
  return c10::isIntegralType(type, /*includeBool=*/true) ? c10::get_default_dtype_as_scalartype() : type;
}

double largest(ScalarType type) {
  switch (type) {
    case ScalarType::Half:
      return std::numeric_limits<c10::Half>::max();
    case ScalarType::BFloat16:
      return std::numeric_limits<c10::BFloat16>::max();
    case ScalarType::Float:
      return std::numeric_limits<float>::max();
    default:
      return std::numeric_limits<double>::max();
  }
}

std::pair<int64_t, int64_t> whole_numbers_of(ScalarType type) {
  const auto significand = [](int digits) { return std::pair(-(int64_t{1} << digits), int64_t{1} << digits); };
  switch (const DType own = dtype_of(type)) {
    case DType::Bool:
      return {0, 1};
    case DType::U8:
      return {0, UINT8_MAX};
    case DType::F16:
      return significand(11);
    case DType::BF16:
      return significand(8);
    case DType::F32:
      return significand(24);
    case DType::F64:
      return significand(53);
    default:
      const int64_t highest = INT64_MAX >> (64 - 8 * bytes_of(own));
      return {-highest - 1, highest};
  }
}

bool fits(const c10::Scalar& number, ScalarType type) {
  if (number.isComplex()) return false;
  switch (type) {
    case ScalarType::Bool:
      return true;
    case ScalarType::Byte:
      return fits_integer<uint8_t>(number);
    case ScalarType::Char:
      return fits_integer<int8_t>(number);
    case ScalarType::Short:
      return fits_integer<int16_t>(number);
    case ScalarType::Int:
      return fits_integer<int32_t>(number);
    case ScalarType::Long:
      return fits_integer<int64_t>(number);
    default:
      const double magnitude = std::abs(number.toDouble());
      return magnitude <= largest(type) || !std::isfinite(magnitude);
  }
}

c10::Scalar read_number(const Tensor& tensor) {
  // Python's numbers arrive as these two types, and item() would cost a dispatch.
  if (tensor.scalar_type() == ScalarType::Double) return *static_cast<const double*>(tensor.const_data_ptr());
  if (tensor.scalar_type() == ScalarType::Long) return *static_cast<const int64_t*>(tensor.const_data_ptr());
  return tensor.item();
}

void broadcast_into(Dims& sizes, IntArrayRef other) {
  if (sizes.empty()) return sizes.append(other.begin(), other.end());
  while (sizes.size() < other.size()) sizes.insert(sizes.begin(), 1);
  int64_t* size = sizes.end() - other.size();
  for (const int64_t wanted : other) {
    expect(wanted == *size || wanted == 1 || *size == 1);
    if (wanted != 1) *size = wanted;
    ++size;
  }
}

Tensor empty_result(const Dims& sizes, ScalarType type, c10::ArrayRef<const Tensor*> operands, bool with_numbers) {
  const auto all = [&](auto test) { return std::all_of(operands.begin(), operands.end(), test); };
  if (sizes.size() < 2) return empty(ref(sizes), type);
  // These cases differ from the general one only in the strides of dimensions of size 1, by which convolutions choose
  // a memory format.
  if (!with_numbers && all([&](const Tensor* x) { return x->sizes() == ref(sizes); })) {
    for (const auto format : {c10::MemoryFormat::Contiguous, c10::MemoryFormat::ChannelsLast}) {
      if (all([&](const Tensor* x) { return x->is_contiguous(format); })) return empty(ref(sizes), type, format);
    }
    const IntArrayRef strides = operands[0]->strides();
    if (all([&](const Tensor* x) { return x->is_non_overlapping_and_dense() && x->strides() == strides; })) {
      return empty_strided(ref(sizes), strides, type);
    }
  }
  const std::optional<Dims> order = agreed_order(operands, sizes);
  return order ? empty_strided(ref(sizes), ref(strides_in_order(sizes, *order)), type) : empty(ref(sizes), type);
}

}  // namespace sinter::aten
