// The builders. Each writes the statements around a spec's expressions; kernel/spec.h says what they compute.
#pragma once

#include "kernel/writer.h"

namespace sinter::kernel {

void build_sweeps(Writer& writer);
void build_matmul(Writer& writer);
void build_scatter(Writer& writer);
void build_scan(Writer& writer);
void build_attention(Writer& writer);
void build_attention_backward(Writer& writer);

}  // namespace sinter::kernel
