// A small launch of a kernel, with random inputs and poisoned outputs. A spec holds no size or stride, so any shape
// runs the same code as the launches of a real model do.
#pragma once

#include <cstddef>
#include <vector>

#include "kernel/spec.h"
#include "target/validation/interval.h"

namespace sinter::target::validation {

enum class Layout : uint8_t {
  Aligned,    // addresses, rows and strides allow vector accesses
  Unaligned,  // buffers start one element off, and sizes and strides are odd
};

// Every byte of an output before the launch, unless the kernel reads that output.
inline constexpr std::byte kPoison{0xdb};

struct TestCase {
  struct Buffer {
    DType dtype = DType::U8;
    int64_t element_count = 0;  // covers every offset that the kernel can compute, masked or not
    int64_t byte_offset = 0;    // of element 0 in `memory`
  };

  // Chooses the parameters and lays out the buffers, none of which alias.
  TestCase(const kernel::Spec& spec, Layout layout);

  // How many sets of inputs are worth trying: one for each distribution, and more for a kernel with few elements.
  int get_attempt_count() const;
  // Successive attempts cycle through the distributions. The values depend only on the spec, the layout and `attempt`.
  void fill_inputs(int attempt);

  const kernel::Spec& spec;
  Layout layout;
  std::vector<int64_t> parameters;
  std::vector<Buffer> buffers;
  std::vector<std::byte> memory;
  int64_t output_bytes = 0;  // the outputs come first in `memory`, with poisoned margins
};

// The value of the element at `address`.
Interval decode_element(const std::byte* address, DType dtype);

}  // namespace sinter::target::validation
