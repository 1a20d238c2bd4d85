#include "torch/record.h"

#include <ATen/Context.h>
#include <torch/csrc/autograd/graph_task.h>

#include "tape/checks.h"
#include "tape/tape.h"
#include "torch/nan_watch.h"
#include "torch/recovery.h"

namespace sinter::aten {
namespace {

// A GPU multiplies 16-bit floats as they are, and rounds float32 where PyTorch's settings let CUDA do so.
kernel::Precision precision_of(const tape::Instruction& product, at::Float32Op op) {
  using kernel::Precision;
  if (!translating_errors(tape::capabilities).is_gpu()) return Precision::Full;
  const DType dtype = product.inputs.front().dtype;
  if (dtype == DType::BF16 || dtype == DType::F16) return dtype == DType::BF16 ? Precision::Bf16 : Precision::F16;
  const bool may_round =
      at::globalContext().float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
  return dtype == DType::F32 && may_round ? Precision::Tf32 : Precision::Full;
}

void assign_by_parts(const Tensor& destination, const Tensor& source) {
  if (source.is_complex() && !destination.is_complex() && destination.scalar_type() != at::kBool) {
    TORCH_WARN_ONCE("Casting complex values to real discards the imaginary part");
  }
  const auto expansion = [](Value x, bool from_complex, bool to_complex, bool negates, bool conjugates, DType type) {
    if (from_complex && to_complex && !negates && !conjugates) return x;
    Value real = from_complex ? deinterleave(x, 0) : x;
    Value imaginary = from_complex ? deinterleave(x, 1) : constant(0, type);
    if (type == DType::Bool) return cast(real, type) | cast(imaginary, type);
    real = cast(negates ? -real : real, type);
    imaginary = cast(negates != conjugates ? -imaginary : imaginary, type);
    return to_complex ? interleave(real, imaginary) : real;
  };
  const Tensor stored = as_stored(destination);
  record("copy", Kind::Exact, {stored}, expansion, as_stored(source), source.is_complex(), destination.is_complex(),
         destination.is_neg() != source.is_neg(), destination.is_conj() != source.is_conj(),
         dtype_of(stored.scalar_type()));
}

}  // namespace

Scalar scalar_of(const c10::Scalar& scalar) {
  expect(!scalar.isComplex());
  return scalar.isFloatingPoint() ? Scalar::real(scalar.toDouble()) : Scalar::integer(scalar.toLong());
}

void add_output(tape::Instruction& instruction, const Tensor& output) {
  instruction.outputs.push_back(output.defined() ? view_of(output) : tape::View{.sizes = {0}, .strides = {1}});
}

void submit(tape::Instruction&& instruction, at::Float32Op precision_setting) {
  if (instruction.kind == Kind::Product) instruction.precision = precision_of(instruction, precision_setting);
  instruction.in_backward = torch::autograd::get_current_graph_task_id() >= 0;
  instruction.deterministic = at::globalContext().deterministicAlgorithms();
  if (instruction.in_backward) prepare_backward_op(instruction);
  translating_errors([&] { is_watching_nan() ? record_watched(instruction) : tape::record(std::move(instruction)); });
}

void assign(const Tensor& destination, const Tensor& source) {
  if (destination.is_complex() || source.is_complex() || destination.is_neg() || source.is_neg()) [[unlikely]] {
    return assign_by_parts(destination, source);
  }
  record("copy", Kind::Exact, {destination}, [](Value x) { return x; }, source);
}

void check_indices(const char* op, const Tensor& indices, int64_t low, int64_t high, Error::Kind kind,
                   std::optional<int64_t> ignored) {
  if (indices.numel() == 0) return;
  submit(tape::make_index_check(op, view_of(indices), low, high, kind, ignored));
}

void declare_range(const Tensor& result, int64_t min, int64_t max) {
  if (result.numel() == 0 || !at::isIntegralType(result.scalar_type(), /*includeBool=*/false)) return;
  translating_errors([&] { tape::declare_range(view_of(result), min, max); });
}

}  // namespace sinter::aten
