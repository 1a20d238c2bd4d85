#include "kernel/spec.h"

#include <iostream>

#include "base/settings.h"
#include "kernel/builders.h"

namespace sinter::kernel {
namespace {

// In the order of enum Builder.
constexpr std::array<std::pair<const char*, void (*)(Writer&)>, 6> kBuilders{{
    {"sweeps", build_sweeps},
    {"matmul", build_matmul},
    {"scatter", build_scatter},
    {"scan", build_scan},
    {"attention", build_attention},
    {"attention_backward", build_attention_backward},
}};

template <class... Fields>
uint64_t pack_bytes(Fields... fields) {
  uint64_t word = 0;
  ((word = word << 8 | static_cast<uint8_t>(fields)), ...);
  return word;
}

uint64_t pack(int32_t a, int32_t b) { return uint64_t{static_cast<uint32_t>(a)} << 32 | static_cast<uint32_t>(b); }

}  // namespace

Hash Spec::hash() const {
  Hash hash;
  hash.add(pack_bytes(builder, op, minor, causal, wide, precision, reads_tables));
  hash.add(pack(variant.threads, static_cast<int32_t>(pack_bytes(variant.vector, variant.bands))));
  hash.add_all(variant.blocks);
  hash.add(chunk_parameter);
  for (const auto& axis : parts) hash.add_all(axis);
  hash.add(nodes.size());
  for (const Node& node : nodes) {
    hash.add(pack(static_cast<int32_t>(pack_bytes(node.form, node.op, node.dtype, node.axis)), node.operands[0]));
    hash.add(pack(node.operands[1], node.operands[2]));
    hash.add(node.form == Form::Constant ? node.bits : node.index);
  }
  hash.add(operands.size());
  for (const Operand& operand : operands) hash.add(pack(operand.value, operand.minor));
  for (const Output& output : outputs) {
    hash.add(pack(output.buffer, output.offset));
    hash.add(pack(output.value, output.mask));
    hash.add(pack_bytes(output.dtype, output.overwrites_input));
  }
  return hash;
}

const char* name_of(Builder builder) { return kBuilders[static_cast<int>(builder)].first; }

Program build(const Spec& spec) {
  const auto& [name, builder] = kBuilders[static_cast<int>(spec.builder)];
  Writer writer(spec, name);
  builder(writer);
  Program program = std::move(writer).finish();
  verify(program);
  if (settings().debug(Debug::Ir)) std::cerr << to_string(program);
  return program;
}

}  // namespace sinter::kernel
