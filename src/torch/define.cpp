#include "torch/define.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "torch/fallback.h"
#include "torch/storage.h"

namespace sinter::aten {
namespace {

// One for each domain. Either may be empty.
using Kernels = std::array<BoxedKernel, 2>;

Kernels& kernels_of(const std::string& overload) {
  // Never destroyed: tensors may outlive static destructors.
  static auto& kernels = *new std::map<std::string, Kernels>;
  return kernels[overload];
}

bool is_complex(const c10::IValue& argument) {
  if (argument.isTensorList()) return std::ranges::any_of(argument.toListRef(), is_complex);
  return argument.isTensor() && argument.toTensor().is_complex();
}

class Adapter final : public c10::OperatorKernel {
 public:
  Adapter(const Kernels& kernels, size_t arity) : kernels_(kernels), arity_(arity) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, torch::jit::Stack* stack) {
    try {
      const Arguments arguments = torch::jit::last(*stack, arity_);
      const auto& [real, complex] = kernels_;
      const BoxedKernel& kernel = complex && std::ranges::any_of(arguments, is_complex) ? complex : real;
      expect(kernel != nullptr);
      Results results = kernel(arguments);
      torch::jit::drop(*stack, arity_);
      for (c10::IValue& result : results) stack->push_back(std::move(result));
      return;
    } catch (const Declined&) {  // NOLINT(bugprone-empty-catch): the CPU kernel runs below, outside the handler
    }
    run_on_cpu(op, stack);
  }

 private:
  const Kernels& kernels_;
  size_t arity_;
};

std::string overload_name(const c10::FunctionSchema& schema) {
  const std::string op = schema.name().substr(sizeof("aten:"));
  return schema.overload_name().empty() ? op : op + "." + schema.overload_name();
}

std::string op_of(const std::string& overload) { return overload.substr(0, overload.find('.')); }

// Whether `variant` takes the arguments of `plain`, followed by `outs` tensors to write.
bool extends(const c10::FunctionSchema& variant, const c10::FunctionSchema& plain, size_t outs) {
  const auto& theirs = variant.arguments();
  const auto& ours = plain.arguments();
  return theirs.size() == ours.size() + outs &&
         std::equal(ours.begin(), ours.end(), theirs.begin(),
                    [](const auto& a, const auto& b) { return *a.type() == *b.type(); }) &&
         std::all_of(theirs.end() - static_cast<ptrdiff_t>(outs), theirs.end(),
                     [](const auto& out) { return out.is_out() && out.type()->kind() == c10::TypeKind::TensorType; });
}

// Whether the argument is or holds a tensor that shares some of the destination's elements. Sharing all of them counts
// only with `even_wholly`.
bool overlaps(const Tensor& destination, const c10::IValue& argument, bool even_wholly) {
  if (argument.isList()) {
    return std::ranges::any_of(argument.toListRef(),
                               [&](const auto& x) { return overlaps(destination, x, even_wholly); });
  }
  if (!argument.isTensor() || !argument.toTensor().defined()) return false;
  const at::MemOverlapStatus status = at::get_overlap_status(destination, argument.toTensor());
  return status == at::MemOverlapStatus::Partial || (even_wholly && status == at::MemOverlapStatus::Full);
}

// The ops for which PyTorch refuses an operand as the destination.
bool needs_own_destination(const std::string& op) {
  static const std::set<std::string> kOps{"cat",           "gather",  "index", "index_select", "kthvalue",
                                          "masked_select", "nonzero", "stack", "take"};
  return kOps.contains(op);
}

void expect_fits(const Tensor& destination, const c10::IValue& result) {
  expect(result.isTensor() && result.toTensor().defined() && on_device(destination));
  expect(destination.scalar_type() == result.toTensor().scalar_type());
  at::assert_no_internal_overlap(destination);
}

void expect_apart(const Tensor& destination, Arguments others, bool even_wholly) {
  expect(std::ranges::none_of(others, [&](const auto& x) { return overlaps(destination, x, even_wholly); }));
}

// The copies in these two forms cost nothing at run time: the planner computes the result where it is to end up.
BoxedKernel out_form(BoxedKernel plain, size_t outs, bool must_be_apart) {
  return [plain = std::move(plain), outs, must_be_apart](Arguments arguments) {
    const Arguments operands = arguments.slice(0, arguments.size() - outs);
    const Arguments destinations = arguments.slice(operands.size());
    const Results results = plain(operands);
    for (size_t i = 0; i < outs; ++i) expect_fits(destinations[i].toTensor(), results[i]);
    for (size_t i = 0; i < outs; ++i) {
      const Tensor& out = destinations[i].toTensor();
      const Tensor& result = results[i].toTensor();
      if (at::native::resize_output_check(out, result.sizes())) restride(out, result.sizes(), result.strides());
      expect_apart(out, operands, must_be_apart);
      expect_apart(out, destinations.slice(0, i), true);
    }
    for (size_t i = 0; i < outs; ++i) assign(destinations[i].toTensor(), results[i].toTensor());
    return Results(destinations.begin(), destinations.end());
  };
}

BoxedKernel in_place_form(BoxedKernel plain) {
  return [plain = std::move(plain)](Arguments arguments) {
    const Tensor& self = arguments[0].toTensor();
    const Results results = plain(arguments);
    expect_fits(self, results[0]);
    expect_apart(self, arguments, false);
    expect(self.sizes() == results[0].toTensor().sizes());
    assign(self, results[0].toTensor());
    return Results{arguments[0]};
  };
}

}  // namespace

std::vector<const c10::FunctionSchema*> overloads_of(const std::string& op) {
  static const auto schemas = [] {
    std::multimap<std::string, const c10::FunctionSchema*> found;
    auto& dispatcher = c10::Dispatcher::singleton();
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      if (const auto handle = dispatcher.findSchema(name)) found.emplace(name.name, &handle->schema());
    }
    return found;
  }();
  std::vector<const c10::FunctionSchema*> overloads;
  for (auto [at, last] = schemas.equal_range("aten::" + op); at != last; ++at) overloads.push_back(at->second);
  return overloads;
}

const c10::FunctionSchema* schema_of(const std::string& overload) {
  for (const c10::FunctionSchema* schema : overloads_of(op_of(overload))) {
    if (overload_name(*schema) == overload) return schema;
  }
  return nullptr;
}

const BoxedKernel& real_kernel(const std::string& name) { return kernels_of(name)[static_cast<int>(Domain::Real)]; }

void define_overload(const std::string& name, BoxedKernel kernel, Domain domain) {
  // Never destroyed: tensors may outlive static destructors.
  static auto& library = *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, "sinter", 0);
  const c10::FunctionSchema* schema = schema_of(name);
  if (schema == nullptr) return;
  Kernels& kernels = kernels_of(name);
  const bool is_new = !kernels[0] && !kernels[1];
  SINTER_ASSERT(!kernels[static_cast<int>(domain)], name, " is defined twice");
  kernels[static_cast<int>(domain)] = std::move(kernel);
  if (!is_new) return;
  auto adapter = std::make_unique<Adapter>(kernels, schema->arguments().size());
  library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::move(adapter)));
}

void define_with_variants(const std::string& name, const BoxedKernel& kernel, Domain domain) {
  define_overload(name, kernel, domain);
  const c10::FunctionSchema* plain = schema_of(name);
  if (plain == nullptr || plain->is_mutable()) return;
  const size_t outs = plain->returns().size();
  for (const c10::FunctionSchema* variant : overloads_of(op_of(name))) {
    if (outs == 0 || !extends(*variant, *plain, outs)) continue;
    define_overload(overload_name(*variant), out_form(kernel, outs, needs_own_destination(op_of(name))), domain);
  }
  for (const c10::FunctionSchema* variant : overloads_of(op_of(name) + "_")) {
    if (outs != 1 || !extends(*variant, *plain, 0)) continue;
    define_overload(overload_name(*variant), in_place_form(kernel), domain);
  }
}

Definitions::Definitions(Domain domain, std::initializer_list<Definition> definitions) {
  for (const Definition& definition : definitions) define_with_variants(definition.name, definition.kernel, domain);
}

}  // namespace sinter::aten
