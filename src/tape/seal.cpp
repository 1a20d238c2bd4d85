#include "tape/seal.h"

#include <algorithm>
#include <iostream>

#include "tape/segment.h"

namespace sinter::tape {
namespace {

// Only a broadcast gets near this. It keeps the planner's counts of bytes and work from overflowing.
constexpr double kMostElements = 0x1p40;

}  // namespace

void seal(Instruction& instruction) {
  Hash& hash = instruction.hash;
  hash.add(reinterpret_cast<uintptr_t>(instruction.expand));
  hash.add(instruction.inputs.size() << 32 | instruction.scalars.size() << 8 |
           static_cast<size_t>(instruction.precision));
  hash.add_all(instruction.attributes);
  const auto seal_view = [&](View& view) {
    hash.add(view.sizes.size() << 8 | static_cast<size_t>(view.dtype));
    double elements = 1;
    for (size_t i = 0; i < view.sizes.size(); ++i) {
      elements *= static_cast<double>(view.sizes[i]);
      if (view.sizes[i] == 0) view.buffer = nullptr;
      if (view.sizes[i] == 1) view.strides[i] = 0;
      hash.add(view.sizes[i]);
      hash.add(view.strides[i]);
    }
    if (view.buffer == nullptr) return;
    if (elements > kMostElements)
      fail(instruction.name, ": a tensor of size ", to_string(view.sizes), " has more than the limit of 2^40 elements");
    const int64_t end = (view.offset + span_of(view.sizes, view.strides)) * bytes_of(view.dtype);
    if (end > static_cast<int64_t>(view.buffer->bytes)) {
      fail(instruction.name, ": a tensor of size ", to_string(view.sizes), " needs ", end,
           " bytes, but its storage has ", view.buffer->bytes);
    }
  };
  std::ranges::for_each(instruction.inputs, seal_view);
  std::ranges::for_each(instruction.outputs, seal_view);
  instruction.thread = std::this_thread::get_id();
}

void print(const Instruction& instruction) {
  std::string line = instruction.name;
  for_each_view(instruction, [&](const View& view, bool is_output) {
    line += text(is_output ? " -> " : " ", name_of(view.dtype), to_string(view.sizes), '@', view.buffer);
  });
  std::cerr << line + '\n';
}

}  // namespace sinter::tape
