// Registers functions as the device's kernels for ATen ops:
//
//   Tensor softmax(const Tensor& x, int64_t dim, bool half_to_float) { ... }
//   const Definitions kOps{{"_softmax", softmax}};
//
// The function takes the schema's arguments in order, and may leave out trailing ones. Lists are std::vector, SymInt is
// int64_t, and `T?` is std::optional<T>. It returns a Tensor or another value, a std::tuple of them, or nothing.
// The op's out= and in-place overloads are derived from it.
#pragma once

#include <ATen/core/ivalue.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "torch/tensor.h"

namespace sinter::aten {

using Arguments = c10::ArrayRef<c10::IValue>;
using Results = c10::SmallVector<c10::IValue, 3>;
// May throw Declined.
using BoxedKernel = std::function<Results(Arguments)>;

// An op may have a second kernel, for the calls that hold a complex tensor.
enum class Domain : uint8_t { Real, Complex };

// Registers exactly the overload named, such as "add_.Tensor". An op that this PyTorch lacks is skipped.
void define_overload(const std::string& name, BoxedKernel kernel, Domain domain = Domain::Real);
// Registers the overload, and its out= and in-place forms.
void define_with_variants(const std::string& name, const BoxedKernel& kernel, Domain domain = Domain::Real);
// The overload's kernel for real numbers. The reference is good before the kernel is defined.
const BoxedKernel& real_kernel(const std::string& name);
// Null if this PyTorch lacks the overload.
const c10::FunctionSchema* schema_of(const std::string& overload);
// The schemas of all overloads of an op, such as "add_".
std::vector<const c10::FunctionSchema*> overloads_of(const std::string& op);

namespace detail {

template <class T>
decltype(auto) unbox(const c10::IValue& value) {
  if constexpr (std::is_same_v<T, Tensor>) {
    return value.toTensor();
  } else if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
    return value.toIntVector();
  } else {
    return value.to<T>();
  }
}

template <class... Ts>
Results box(std::tuple<Ts...> results) {
  return std::apply([](auto&... result) { return Results{c10::IValue(std::move(result))...}; }, results);
}
template <class T>
Results box(T result) {
  Results results;
  results.emplace_back(std::move(result));
  return results;
}

template <class Result, class... Parameters, size_t... kIndex>
Results call(Result (*function)(Parameters...), Arguments arguments, std::index_sequence<kIndex...> /*indices*/) {
  if constexpr (std::is_void_v<Result>) {
    function(unbox<std::decay_t<Parameters>>(arguments[kIndex])...);
    return {};
  } else {
    return box(function(unbox<std::decay_t<Parameters>>(arguments[kIndex])...));
  }
}

}  // namespace detail

struct Definition {
  template <class Result, class... Parameters>
  Definition(const char* name, Result (*function)(Parameters...))
      : name(name), kernel([function](Arguments arguments) {
          return detail::call(function, arguments, std::index_sequence_for<Parameters...>());
        }) {}

  const char* name;
  BoxedKernel kernel;
};

struct Definitions {
  Definitions(std::initializer_list<Definition> definitions) : Definitions(Domain::Real, definitions) {}
  Definitions(Domain domain, std::initializer_list<Definition> definitions);
};

}  // namespace sinter::aten
