#include "target/validation/test_case.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>

#include "base/dims.h"
#include "target/target.h"
#include "target/validation/parameters.h"

namespace sinter::target::validation {
namespace {

using kernel::Form;

enum class Floats : uint8_t {
  Dyadic,     // multiples of 1/32 in [-1, 1], whose sums and products are exact
  Signed,     // [-2, 2), with all significand bits
  Positive,   // [0.05, 0.95), in the domain of most functions
  NearOne,    // [0.9, 1.1), whose long products stay in range
  Whole,      // -4 to 40
  NonFinite,  // Dyadic, with NaN and infinities
};
enum class Integers : uint8_t {
  Small,       // -4 to 31
  Binary,      // 0 or 1
  MostlyOnes,  // so that a long conjunction is sometimes true
  Large,       // all bits are random
};

constexpr int64_t kMaxEvaluationsPerDistribution = int64_t{1} << 16;

constexpr std::array<std::pair<Floats, Integers>, 12> kDistributions{{
    {Floats::Dyadic, Integers::Small},
    {Floats::Signed, Integers::Small},
    {Floats::Positive, Integers::Small},
    {Floats::Dyadic, Integers::Binary},
    {Floats::Positive, Integers::Large},
    {Floats::Whole, Integers::Small},
    {Floats::NearOne, Integers::MostlyOnes},
    {Floats::NonFinite, Integers::Binary},
    {Floats::Positive, Integers::Small},
    {Floats::Dyadic, Integers::Large},
    {Floats::Whole, Integers::Binary},
    {Floats::Positive, Integers::Binary},
}};

double draw_float(Floats distribution, uint64_t bits) {
  const double unit = static_cast<double>(bits >> 11) * 0x1p-53;
  switch (distribution) {
    case Floats::Signed:
      return 4 * unit - 2;
    case Floats::Positive:
      return 0.05 + 0.9 * unit;
    case Floats::NearOne:
      return 0.9 + 0.2 * unit;
    case Floats::Whole:
      return std::floor(45 * unit) - 4;
    default:
      if (distribution == Floats::NonFinite && bits % 32 < 3)
        return std::array{std::nan(""), kInfinity, -kInfinity}[bits % 32];
      return std::floor(65 * unit) / 32 - 1;
  }
}

int64_t draw_integer(Integers distribution, DType dtype, uint64_t bits) {
  if (distribution == Integers::MostlyOnes) return bits % 512 == 0 ? 0 : 1;
  if (dtype == DType::Bool || distribution == Integers::Binary) return static_cast<int64_t>(bits & 1);
  return distribution == Integers::Small ? static_cast<int64_t>(bits % 36) - 4 : static_cast<int64_t>(bits);
}

uint64_t encode_float(double x, DType dtype) {
  x = round_to_nearest(x, dtype);
  if (dtype == DType::F64) return std::bit_cast<uint64_t>(x);
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(x));
  if (dtype != DType::F16) return dtype == DType::BF16 ? bits >> 16 : bits;
  const uint32_t sign = bits >> 16 & 0x8000;
  if (!std::isfinite(x)) return sign | (std::isnan(x) ? 0x7e00 : 0x7c00);
  if (std::abs(x) < 0x1p-14) return sign | static_cast<uint32_t>(std::abs(x) * 0x1p24);
  return sign | (((bits & INT32_MAX) >> 13) - ((127 - 15) << 10));
}

double decode_half(uint32_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const uint32_t fraction = bits & 1023;
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? kInfinity : std::nan("");
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace

TestCase::TestCase(const kernel::Spec& spec, Layout layout) : spec(spec), layout(layout) {
  TestParameters chosen = choose_parameters(spec, layout);
  parameters = std::move(chosen.values);
  int64_t byte_count = 0;
  const auto add_buffer = [&](size_t index, DType dtype, kernel::Id offset) {
    if (index >= buffers.size()) buffers.resize(index + 1);
    const int64_t start = byte_count + kAlignment + (layout == Layout::Unaligned ? bytes_of(dtype) : 0);
    buffers[index] = {dtype, chosen.max_values[offset] + 1, start};
    byte_count = round_up(start + buffers[index].element_count * bytes_of(dtype), kAlignment) + kAlignment;
  };
  for (const kernel::Output& output : spec.outputs) add_buffer(output.buffer, output.dtype, output.offset);
  output_bytes = byte_count;
  for (const kernel::Node& node : spec.nodes) {
    if (node.form == Form::Load) add_buffer(node.index, node.dtype, node.operands[0]);
  }
  memory.resize(byte_count);
  std::fill_n(memory.begin(), output_bytes, kPoison);
}

int TestCase::get_attempt_count() const {
  int64_t evaluation_count = std::ssize(spec.nodes);
  for (int axis = 0; axis < kernel::kAxes; ++axis) evaluation_count *= parameters[extent_parameter(kernel::Axis(axis))];
  return static_cast<int>(std::ssize(kDistributions) *
                          std::clamp<int64_t>(kMaxEvaluationsPerDistribution / evaluation_count, 1, 16));
}

void TestCase::fill_inputs(int attempt) {
  // The layouts start at different distributions, so that a kernel which passes at once has met two.
  const auto [floats, integers] = kDistributions[(attempt + static_cast<int>(layout)) % kDistributions.size()];
  std::mt19937_64 generator(spec.hash().low + 2 * attempt + static_cast<int>(layout));
  const bool reads_target = spec.builder == kernel::Builder::Scatter && spec.op != Op::Copy;
  for (const Buffer& buffer : buffers) {
    const bool is_read =
        buffer.byte_offset >= output_bytes || (reads_target && &buffer == &buffers[spec.outputs.back().buffer]);
    if (!is_read) continue;
    const int element_bytes = bytes_of(buffer.dtype);
    for (int64_t i = 0; i < buffer.element_count; ++i) {
      const uint64_t bits = is_float(buffer.dtype) ? encode_float(draw_float(floats, generator()), buffer.dtype)
                                                   : draw_integer(integers, buffer.dtype, generator());
      std::memcpy(&memory[buffer.byte_offset + i * element_bytes], &bits, element_bytes);
    }
  }
}

Interval decode_element(const std::byte* address, DType dtype) {
  uint64_t bits = 0;
  std::memcpy(&bits, address, bytes_of(dtype));
  if (!is_float(dtype)) return Interval::from_integer(wrap_integer(static_cast<int64_t>(bits), dtype));
  if (dtype == DType::F64) return Interval::from_float(std::bit_cast<double>(bits));
  const auto word = static_cast<uint32_t>(dtype == DType::BF16 ? bits << 16 : bits);
  return Interval::from_float(dtype == DType::F16 ? decode_half(word) : std::bit_cast<float>(word));
}

}  // namespace sinter::target::validation
