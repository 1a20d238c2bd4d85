#include "torch/transfer.h"

#include <ATen/EmptyTensor.h>

#include <bit>

#include "tape/tape.h"
#include "torch/explain.h"
#include "torch/record.h"

namespace sinter::aten {
namespace {

// Reading this many bytes of gaps costs more than a launch that packs the elements first.
constexpr size_t kCostlyGaps = size_t{1} << 20;

// Whether one memcpy copies one to the other.
bool same_block(const Tensor& a, const Tensor& b) {
  if (!same_encoding(a, b) || a.sizes() != b.sizes()) return false;
  return (a.is_contiguous() && b.is_contiguous()) || (a.strides() == b.strides() && a.is_non_overlapping_and_dense());
}

// The tensor as integers of `unit` bytes, with a last dimension that runs over the parts of an element.
tape::View integer_view(const Tensor& tensor, Place place, size_t unit) {
  constexpr std::array kIntegers{DType::U8, DType::I16, DType::I32, DType::I64};
  const auto parts = static_cast<int64_t>(tensor.itemsize() / unit);
  tape::View view{place.buffer, static_cast<int64_t>(place.offset / unit), kIntegers.at(std::countr_zero(unit)),
                  dims_of(tensor.sizes()), dims_of(tensor.strides())};
  for (int64_t& stride : view.strides) stride *= parts;
  view.sizes.push_back(parts);
  view.strides.push_back(1);
  return view;
}

void write_span(const Tensor& destination, const Tensor& host) {
  const Place to = place_of(destination);
  const bool may_be_mapped = !host.storage().resizable();
  const bool is_plain_integer = at::isIntegralType(host.scalar_type(), /*includeBool=*/true) && !host.is_neg();
  const std::optional<DType> dtype = is_plain_integer ? kernel_dtype(host.scalar_type()) : std::nullopt;
  translating_errors(
      [&] { tape::upload(to.buffer, to.offset, host.const_data_ptr(), span_bytes(host), may_be_mapped, dtype); });
}

void read_span(const Tensor& host, const Tensor& source) {
  const Place from = place_of(source);
  reading([&] { tape::download(from.buffer, from.offset, host.mutable_data_ptr(), span_bytes(source)); });
}

}  // namespace

bool same_encoding(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg();
}

Tensor with_flags_of(const Tensor& model, Tensor tensor) {
  if (model.is_conj()) tensor._set_conj(true);
  if (model.is_neg()) tensor._set_neg(true);
  return tensor;
}

void copy_bits(const Tensor& destination, const Tensor& source) {
  if (destination.numel() == 0) return;
  const Place to = place_of(destination);
  const Place from = place_of(source);
  const size_t unit = size_t{1} << std::countr_zero(sizeof(int64_t) | source.itemsize() | to.offset | from.offset);
  const ScalarType part = c10::toRealValueType(source.scalar_type());
  if (kernel_dtype(part) && unit >= c10::elementSize(part)) {
    assign(destination, source);  // in their own dtype, the planner sees through the copy
    return;
  }
  tape::Instruction copy;
  copy.name = "copy";
  copy.expand = [](tape::Expansion& operands) { return std::vector{operands.next_input()}; };
  copy.inputs.push_back(integer_view(source, from, unit));
  copy.outputs.push_back(integer_view(destination, to, unit));
  submit(std::move(copy));
}

void upload(const Tensor& destination, const Tensor& host) {
  if (destination.numel() == 0) return;
  Tensor packed = host;
  if (!same_encoding(destination, host) || !host.is_non_overlapping_and_dense()) {
    packed = with_flags_of(destination, at::detail::empty_cpu(host.sizes(), destination.scalar_type())).copy_(host);
  }
  if (same_block(destination, packed) && tape::is_idle(place_of(destination).buffer)) {
    write_span(destination, packed);
  } else {
    copy_bits(destination, uploaded(packed));
  }
}

void download(const Tensor& host, const Tensor& source) {
  if (host.numel() == 0) return;
  if (same_block(host, source)) {
    read_span(host, source);
  } else if (span_bytes(source) > 2 * source.nbytes() + kCostlyGaps) {
    const Tensor packed = with_flags_of(source, empty(source.sizes(), source.scalar_type()));
    copy_bits(packed, source);
    download(host, packed);
  } else {
    host.copy_(downloaded(source));
  }
}

Tensor uploaded(const Tensor& host) {
  Tensor copy = with_flags_of(host, empty_strided(host.sizes(), host.strides(), host.scalar_type()));
  if (host.numel() > 0) write_span(copy, host);
  return copy;
}

Tensor downloaded(const Tensor& source) {
  Tensor copy = at::detail::empty_strided_cpu(source.sizes(), source.strides(), source.scalar_type());
  if (source.numel() > 0) read_span(copy, source);
  return with_flags_of(source, std::move(copy));
}

}  // namespace sinter::aten
