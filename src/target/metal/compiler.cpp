#include "target/metal/compiler.h"

#include <algorithm>

namespace sinter::target::metal {
namespace {

std::string reason(Id error) { return error == nullptr ? "" : to_text(kDescription(error)).substr(0, 4000); }

Owned safe_options() {
  Owned options(kNew(runtime().objc_getClass("MTLCompileOptions")));
  kSetLanguage(options.get(), kMTLLanguageVersion3_1);
  if (kResponds(options.get(), kSetMathMode.selector())) {  // from macOS 15 on
    kSetMathMode(options.get(), kMTLMathModeSafe);
    kSetMathFunctions(options.get(), kMTLMathFloatingPointFunctionsPrecise);
  } else {
    kSetFastMath(options.get(), false);
  }
  return options;
}

std::shared_ptr<Pipeline> pipeline_of(Id device, Id library, const std::string& name,
                                      const kernel::gpu::Lowered& lowered) {
  const Owned function(kNewFunction(library, to_object(name)));
  SINTER_ASSERT(function, name);
  Id error = nullptr;
  auto pipeline = std::make_shared<Pipeline>();
  pipeline->state.reset(kNewPipeline(device, function.get(), &error));
  if (!pipeline->state) fail("Metal made no pipeline of a kernel. It said:\n", reason(error));
  pipeline->threads = lowered.threads;
  pipeline->shared_bytes = std::max(16, lowered.shared_bytes);
  // A dispatch over the limit would be dropped without a word.
  if (const uint64_t most = kMostThreads(pipeline->state.get()); most < pipeline->threads) {
    fail("Metal allows a kernel ", most, " threads, but it needs ", pipeline->threads, '.');
  }
  if (const uint64_t width = kSubgroup(pipeline->state.get()); width != 32) {
    fail("Metal runs a kernel in groups of ", width, " threads, not 32.");
  }
  return pipeline;
}

}  // namespace

const char* prelude() {
  return
#include "prelude.metal.inc"
      ;
}

std::string print(const kernel::gpu::Lowered& lowered) {
  std::string undefinitions;
  std::istringstream lines(lowered.definitions);
  for (std::string define, name, value; lines >> define >> name >> value;) undefinitions += text("#undef ", name, '\n');
  return text(lowered.definitions, "[[max_total_threads_per_threadgroup(", lowered.threads, ")]] kernel void NAME(\n",
              "constant Arguments& arguments [[buffer(", int{kArgumentsSlot}, ")]],\n",
              "constant i64* tables [[buffer(", int{kTablesSlot}, ")]],\n",
              "threadgroup u32x4* shared_memory [[threadgroup(0)]],\n",
              "u32 group_number [[threadgroup_position_in_grid]],\n",
              "u32 subgroup_number [[simdgroup_index_in_threadgroup]],\n",
              "u32 lane [[thread_index_in_simdgroup]]) {\n", lowered.body, "}\n", undefinitions);
}

void build(Id device, std::span<gpu::Build> builds) {
  const Pool pool;
  const auto name = [](size_t i) { return text("sinter_kernel_", i); };
  std::string source = prelude();
  for (size_t i = 0; i < builds.size(); ++i)
    source += text("#define NAME ", name(i), '\n', builds[i].source, "#undef NAME\n");
  Id error = nullptr;
  const Owned library(kNewLibrary(device, to_object(source), safe_options().get(), &error));
  if (!library) fail("Metal's compiler rejected a kernel. It said:\n", reason(error));
  for (size_t i = 0; i < builds.size(); ++i) {
    builds[i].kernel = pipeline_of(device, library.get(), name(i), builds[i].lowered);
    builds[i].binary = "compiled";
  }
}

}  // namespace sinter::target::metal
