#include "target/vulkan/compiler.h"

#include <shaderc/shaderc.h>

#include <memory>

#include "base/library.h"

namespace sinter::target::vulkan {
namespace {

// clang-format off
#define SINTER_SHADERC_FUNCTIONS(X) \
  X(shaderc_compiler_initialize) X(shaderc_compile_options_initialize) X(shaderc_compile_options_set_target_env) \
  X(shaderc_compile_into_spv) X(shaderc_result_get_compilation_status) X(shaderc_result_get_error_message) \
  X(shaderc_result_get_bytes) X(shaderc_result_get_length) X(shaderc_result_release)
// clang-format on

struct Shaderc {
#define SINTER_DECLARE(name) decltype(::name)* name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  SINTER_SHADERC_FUNCTIONS(SINTER_DECLARE)
#undef SINTER_DECLARE
  shaderc_compiler_t compiler = nullptr;
  shaderc_compile_options_t options = nullptr;
};

const Shaderc& shaderc() {
  static const Shaderc loaded = [] {
    if (open_library({SINTER_SHADERC, "libshaderc_shared.so.1", "libshaderc.so.1"}) == nullptr) {
      fail("the vulkan target needs shaderc's shared library (Debian or Ubuntu: apt install libshaderc1)");
    }
    Shaderc api;
#define SINTER_FIND(name) find_function(api.name, #name);
    SINTER_SHADERC_FUNCTIONS(SINTER_FIND)
#undef SINTER_FIND
    api.compiler = api.shaderc_compiler_initialize();
    api.options = api.shaderc_compile_options_initialize();
    api.shaderc_compile_options_set_target_env(api.options, shaderc_target_env_vulkan, shaderc_env_version_vulkan_1_3);
    return api;
  }();
  return loaded;
}

// The macro AT_<name>, which accesses a `type` at an index that counts elements of `element_bytes`.
std::string define_access(const std::string& name, const std::string& type, int element_bytes) {
  return text("#define AT_", name, "(base, index) global_", type, "((base) + u64(i64(index) * ", element_bytes,
              ")).x\n");
}

// GLSL's macros cannot define macros, so the names of each type's memory are written out here.
std::string memory_names() {
  std::string names;
  const std::initializer_list<std::pair<std::string, int>> types{{"i8", 1},    {"u8", 1},     {"i16", 2}, {"u16", 2},
                                                                 {"i32", 4},   {"u32", 4},    {"f32", 4}, {"i64", 8},
                                                                 {"u32x2", 8}, {"u32x4", 16}, {"f64", 8}};
  for (const auto& [type, bytes] : types) {
    names += text("#if ", type == "f64" ? "USES_F64" : "1",
                  "\nlayout(buffer_reference, std430, buffer_reference_align = ", bytes, ") buffer global_", type,
                  " { ", type, " x; };\n");
    if (!type.starts_with("u32x")) names += define_access(type, type, bytes);
    if (bytes > 1 && type != "i16") {
      names += text("#if SHARED_BYTES\nshared block_", type, " { ", type, " shared_", type, "[SHARED_BYTES / ", bytes,
                    "]; };\n#define SHARED_", type, "(byte) shared_", type, "[u32(byte) / ", bytes, "u]\n#endif\n");
    }
    names += "#endif\n";
  }
  return names + define_access("u8x4", "u32", 1) + define_access("u16x4", "u32x2", 2) +
         define_access("u16x8", "u32x4", 2) + define_access("u32x4", "u32x4", 4);
}

}  // namespace

std::string print(const kernel::gpu::Lowered& lowered, bool keeps_subnormals) {
  static const std::string memory = memory_names();
  return text("#version 460\n#define INSTANCES_PER_ROW ", kInstancesPerRow, "u\n#define KEEPS_SUBNORMALS ",
              keeps_subnormals, '\n', lowered.definitions,
#include "prelude.glsl.inc"
              , memory, "void main() {\n", lowered.body, "}\n");
}

void load_compiler() { shaderc(); }

std::string compile(const std::string& source) {
  const Shaderc& api = shaderc();
  const std::unique_ptr<shaderc_compilation_result, decltype(api.shaderc_result_release)> result(
      api.shaderc_compile_into_spv(api.compiler, source.data(), source.size(), shaderc_compute_shader, "kernel", "main",
                                   api.options),
      api.shaderc_result_release);
  if (api.shaderc_result_get_compilation_status(result.get()) != shaderc_compilation_status_success) {
    fail("shaderc could not build a kernel. It said:\n",
         std::string(api.shaderc_result_get_error_message(result.get())).substr(0, 4000));
  }
  return {api.shaderc_result_get_bytes(result.get()), api.shaderc_result_get_length(result.get())};
}

}  // namespace sinter::target::vulkan
