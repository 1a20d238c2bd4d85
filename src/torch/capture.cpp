// The ops behind torch.sinter.capture: tracing a step, comparing two traces, replaying one, and hashing tensors.
#include <ATen/core/Generator.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>

#include "base/hash.h"
#include "tape/tape.h"
#include "torch/capture_rng.h"
#include "torch/transfer.h"

namespace sinter::aten {
namespace {

using Tensors = std::vector<Tensor>;

// A tensor but for its values.
struct Form {
  explicit Form(const Tensor& x)
      : sizes(dims_of(x.sizes())), strides(dims_of(x.strides())), offset(x.storage_offset()), type(x.scalar_type()) {}
  bool operator==(const Form&) const = default;

  Dims sizes, strides;
  int64_t offset;
  ScalarType type;
};

// A scalar that holds the stream of one of the step's draws.
struct StreamScalar {
  size_t instruction_index, scalar_index, draw_index;
};

struct Trace {
  tape::ScriptPointer script;
  RngLog rng_log;
  std::vector<Form> shared, results;
  // Set by compare_traces.
  RngPlan rng_plan;
  std::vector<StreamScalar> stream_scalars;

  Scalar& get_scalar(const StreamScalar& at) const {
    return script->instructions[at.instruction_index].scalars[at.scalar_index];
  }
};

// Python holds traces by their numbers. Neither is destroyed, since it may drop them as it exits.
// A replay that waits runs Python, which may drop another trace.
std::recursive_mutex& mutex = *new std::recursive_mutex;
auto& traces = *new std::map<int64_t, Trace>;

tape::Buffer* buffer_of(const Tensor& x) { return place_of(x).buffer; }

void begin_trace() {
  std::vector<at::Generator> generators;
  {
    const std::scoped_lock lock(mutex);
    for (const auto& [number, trace] : traces) {
      std::ranges::transform(trace.rng_log.entries, std::back_inserter(generators), &RngLog::Entry::generator);
    }
  }
  translating_errors(tape::begin_script);
  begin_rng_log(generators);
}

// The step got copies of its `arguments`, and worked on the `shared` tensors themselves.
int64_t end_trace(const Tensors& arguments, const Tensors& shared, const Tensors& results) {
  std::vector<tape::Buffer*> given;
  for (const Tensors* list : {&arguments, &shared, &results})
    std::ranges::transform(*list, std::back_inserter(given), buffer_of);
  Trace trace{tape::end_script(given), end_rng_log()};
  for (const Tensor& x : shared) trace.shared.emplace_back(x);
  for (const Tensor& x : results) trace.results.emplace_back(x);
  const std::scoped_lock lock(mutex);
  static int64_t count = 0;
  traces.emplace(++count, std::move(trace));
  return count;
}

void drop_trace(int64_t number) {
  const std::scoped_lock lock(mutex);
  traces.erase(number);
}

// Fills later.stream_scalars. Returns the name of an op with any other scalar that differs, or null.
const char* match_scalars(const Trace& earlier, Trace& later) {
  const std::vector<LoggedDraw>& draws = later.rng_log.draws;
  later.stream_scalars.clear();
  for (size_t i = 0; i < later.script->instructions.size(); ++i) {
    const tape::Instruction& instruction = later.script->instructions[i];
    for (size_t j = 0; j < instruction.scalars.size(); ++j) {
      const Scalar& now = instruction.scalars[j];
      const Scalar& before = earlier.script->instructions[i].scalars[j];
      if (now.i64 == before.i64 && std::bit_cast<int64_t>(now.f64) == std::bit_cast<int64_t>(before.f64)) continue;
      size_t k = 0;
      while (k < draws.size() && (draws[k].stream != now.i64 || earlier.rng_log.draws[k].stream != before.i64)) ++k;
      if (k == draws.size()) return instruction.name;
      later.stream_scalars.push_back({i, j, k});
    }
  }
  return nullptr;
}

// Returns "" if the later trace can be replayed. Otherwise returns the kind of difference, and for "scalar" an op name.
std::string compare_traces(int64_t earlier_number, int64_t later_number) {
  constexpr std::array kDifferenceNames{"", "ops", "tensors", "uploads", "leftover"};
  const std::scoped_lock lock(mutex);
  const Trace& earlier = traces.at(earlier_number);
  Trace& later = traces.at(later_number);
  const tape::Difference difference = tape::compare_scripts(*earlier.script, *later.script);
  if (difference != tape::Difference::None) return kDifferenceNames.at(static_cast<size_t>(difference));

  std::optional<RngPlan> rng_plan = RngPlan::infer(earlier.rng_log, later.rng_log);
  if (!rng_plan) return "generators";
  later.rng_plan = std::move(*rng_plan);
  // Replays overwrite these scalars.
  for (const StreamScalar& scalar : earlier.stream_scalars) {
    earlier.get_scalar(scalar) = Scalar::integer(earlier.rng_log.draws[scalar.draw_index].stream);
  }
  const char* op = match_scalars(earlier, later);
  return op == nullptr ? "" : text("scalar ", op);
}

Tensor copy_of(const Tensor& argument) {
  Tensor copy = empty(argument.sizes(), argument.scalar_type());
  argument.is_cpu() ? upload(copy, argument) : void(copy.copy_(argument));
  return copy;
}

// Returns the results, or nothing if a tensor or a generator of the step no longer matches the trace.
std::optional<Tensors> replay(int64_t number, const Tensors& arguments, const Tensors& shared) {
  const std::scoped_lock lock(mutex);
  const Trace& trace = traces.at(number);
  const auto fits = [](const Tensor& x, const Form& form) { return on_device(x) && Form(x) == form; };
  if (!std::ranges::equal(shared, trace.shared, fits) || !tape::can_replay(*trace.script)) return std::nullopt;
  if (!trace.rng_plan.is_applicable()) return std::nullopt;

  Tensors given;
  given.reserve(arguments.size() + shared.size() + trace.results.size());
  std::ranges::transform(arguments, std::back_inserter(given), copy_of);
  given.insert(given.end(), shared.begin(), shared.end());
  for (const Form& form : trace.results) given.push_back(empty_strided(ref(form.sizes), ref(form.strides), form.type));
  std::vector<tape::Buffer*> buffers(given.size());
  std::ranges::transform(given, buffers.begin(), buffer_of);

  const std::vector<int64_t> streams = trace.rng_plan.draw_streams();
  for (const StreamScalar& scalar : trace.stream_scalars) {
    trace.get_scalar(scalar) = Scalar::integer(streams[scalar.draw_index]);
  }
  translating_errors([&] { tape::replay(*trace.script, buffers); });
  given.erase(given.begin(), given.end() - std::ssize(trace.results));
  return given;
}

// A write through NumPy or .data leaves the version counter unchanged, so CPU tensors up to this size are read.
constexpr size_t kMaxHashedBytes = size_t{1} << 16;

// Hashes what a trace holds as constants: the layouts of the strided `tensors`, the storages of those on the device,
// the values of those on the CPU, and the global settings that select dtypes and kernels.
int64_t hash_constants(const c10::List<Tensor>& tensors) {
  const at::Context& context = at::globalContext();
  Hash hash;
  hash.add(static_cast<uint64_t>(c10::get_default_dtype_as_scalartype()));
  hash.add(context.userEnabledOverrideableSDP() || context.userEnabledFlashSDP() ? 1 : 0);
  for (const at::Float32Op op : {at::Float32Op::MATMUL, at::Float32Op::CONV}) {
    hash.add(static_cast<uint64_t>(context.float32Precision(at::Float32Backend::CUDA, op)));
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& x = tensors.get(i);
    hash.add_all(x.sizes());
    hash.add_all(x.strides());
    hash.add(static_cast<uint64_t>(x.scalar_type()));
    const auto* storage = static_cast<const char*>(x.storage().data());
    if (x.is_cpu() && storage != nullptr && span_bytes(x) <= kMaxHashedBytes) {
      hash.add_text({static_cast<const char*>(x.const_data_ptr()), span_bytes(x)});
      continue;
    }
    hash.add(std::bit_cast<uintptr_t>(storage));
    hash.add(x.storage_offset());
    if (x.is_cpu() && !x.is_inference()) hash.add(x._version());
  }
  return static_cast<int64_t>(hash.low);
}

TORCH_LIBRARY_FRAGMENT(sinter, library) {
  library.def("begin_trace", begin_trace);
  library.def("end_trace", end_trace);
  library.def("drop_trace", drop_trace);
  library.def("compare_traces", compare_traces);
  library.def("replay", replay);
  library.def("hash_constants", hash_constants);
}

}  // namespace
}  // namespace sinter::aten
