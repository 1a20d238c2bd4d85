#include "torch/user_line.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/jit/frontend/tracer.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace sinter::aten {
namespace {

bool is_library(const std::string& file) {
  constexpr std::array kFolders{"-packages/", "/torch_sinter/", "/sinter_run/"};
  return std::ranges::any_of(kFolders, [&](const char* folder) { return file.find(folder) != std::string::npos; });
}

}  // namespace

std::string user_line() {
  const auto node = torch::autograd::get_current_node();
  std::string gradient = node ? text(" in ", node->name()) : "";
  for (const torch::jit::StackEntry& frame : torch::jit::tracer::pythonCallstack()) {
    const auto source = frame.range.source();
    const std::string file = source->filename().value_or("");
    if (!is_library(file)) return text(gradient, " at ", file, ':', source->starting_line_no());
  }
  return gradient;
}

}  // namespace sinter::aten
