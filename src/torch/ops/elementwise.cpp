// Registers a row as each overload of its op, and of the op's in-place and _foreach_ forms.
#include "torch/ops/elementwise.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <set>

#include "torch/define.h"
#include "torch/ops/elementwise_call.h"
#include "torch/ops/foreach.h"

namespace sinter::aten {
namespace {

using Schema = c10::FunctionSchema;
using ArgumentPointers = c10::SmallVector<const c10::IValue*, 6>;

bool has_out(const Schema& schema) { return schema.arguments().back().is_out(); }
size_t inputs_of(const Schema& schema) { return schema.arguments().size() - (has_out(schema) ? 1 : 0); }

std::string name_of(const Schema& schema) {
  const std::string op = schema.name().substr(sizeof("aten:"));
  return schema.overload_name().empty() ? op : op + "." + schema.overload_name();
}

// The overloads that get a kernel. PyTorch writes the others in terms of these: autograd must see through the implicit
// composites, and the generated out= forms have rules of their own.
std::vector<const Schema*> kernel_overloads(const std::string& op) {
  std::vector<const Schema*> overloads = overloads_of(op);
  std::erase_if(overloads, [](const Schema* schema) {
    const auto handle = c10::Dispatcher::singleton().findOp(schema->operator_name());
    return !handle->hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
           (handle->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) || has_out(*schema));
  });
  return overloads;
}

Role role_of(const c10::Argument& argument) {
  static const std::set<std::string> kOperands{"self", "other", "exponent", "min", "max", "x", "n"};
  const std::string& name = argument.name();
  const auto optional = argument.type()->cast<c10::OptionalType>();
  const c10::TypeKind kind = (optional ? optional->getElementType() : argument.type())->kind();
  if (kind == c10::TypeKind::StringType) return Role::Word;
  if (kind == c10::TypeKind::BoolType || kind == c10::TypeKind::IntType) return Role::Choice;
  if (name == "mask" || name == "condition") return Role::Mask;
  if (name == "value" || name == "weight") return Role::Setting;
  return kind == c10::TypeKind::TensorType || kOperands.contains(name) ? Role::Operand : Role::Setting;
}

std::vector<Role> roles_of(const std::vector<const Schema*>& overloads) {
  std::vector<Role> roles;
  for (const Schema* schema : overloads) {
    for (size_t i = roles.size(); i < inputs_of(*schema); ++i) roles.push_back(role_of(schema->arguments()[i]));
  }
  return roles;
}

BoxedKernel single_form(const Elementwise& op, const Schema& schema) {
  const size_t inputs = inputs_of(schema);
  const size_t written = has_out(schema) ? inputs : 0;
  return [&op, inputs, written, writes = schema.is_mutable()](Arguments arguments) {
    ArgumentPointers pointers;
    for (size_t i = 0; i < inputs; ++i) pointers.push_back(&arguments[i]);
    Call call;
    if (writes) call.destination = &arguments[written].toTensor();
    resolve(op, pointers, call);
    return detail::box(perform(op, call));
  };
}

// The length of the lists among the arguments. Any other tensor must have rank 0.
size_t common_length(Arguments arguments) {
  const size_t length = (arguments[0].isList() ? arguments[0] : arguments[1]).toListRef().size();
  expect(length > 0);
  for (const c10::IValue& argument : arguments) {
    if (argument.isList()) expect(argument.toListRef().size() == length);
    if (argument.isTensor()) expect(argument.toTensor().dim() == 0);
  }
  return length;
}

BoxedKernel foreach_form(const Elementwise& op, const Schema& schema) {
  return [&op, &schema, in_place = schema.is_mutable()](Arguments arguments) {
    std::vector<Call> calls(common_length(arguments));
    for (size_t i = 0; i < calls.size(); ++i) {
      ArgumentPointers pointers;
      for (const c10::IValue& argument : arguments) {
        pointers.push_back(argument.isList() ? &argument.toListRef()[i] : &argument);
      }
      const auto is_ours = [](const c10::IValue* value) { return value->isTensor() && on_device(value->toTensor()); };
      if (std::none_of(pointers.begin(), pointers.end(), is_ours)) return run_tensor_by_tensor(schema, arguments);
      if (in_place) calls[i].destination = &pointers[0]->toTensor();
      resolve(op, pointers, calls[i]);
    }
    if (in_place) {
      for (const Call& call : calls) count_write(*call.destination);
      for (const Call& call : calls) perform(op, call);
      return Results();
    }
    c10::List<Tensor> results;
    results.reserve(calls.size());
    for (const Call& call : calls) results.push_back(perform(op, call));
    return detail::box(results);
  };
}

// _foreach_addcmul.Tensor and its like pack their numbers into one CPU tensor, which PyTorch unpacks.
bool packs_numbers(const Schema& schema) {
  const c10::Argument& last = schema.arguments().back();
  return last.name() == "scalars" && last.type()->kind() == c10::TypeKind::TensorType;
}

}  // namespace

Rows::Rows(std::initializer_list<Row> rows) {
  for (const Row& row : rows) {
    const std::string name = row.name;
    const Elementwise& op = add_elementwise(row, roles_of(kernel_overloads(name)));
    for (const std::string& form : {name, name + "_"}) {
      for (const Schema* schema : kernel_overloads(form)) define_overload(name_of(*schema), single_form(op, *schema));
      for (const Schema* schema : kernel_overloads("_foreach_" + form)) {
        if (!packs_numbers(*schema)) define_overload(name_of(*schema), foreach_form(op, *schema));
      }
    }
  }
}

}  // namespace sinter::aten
