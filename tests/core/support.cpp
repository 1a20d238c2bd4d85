#include "support.h"

#include <cmath>
#include <cstdlib>
#include <random>

#include "target/validation/validator.h"

namespace sinter::test {
namespace {

template <class T>
void upload(target::Target& target, target::Address address, const std::vector<double>& values) {
  const std::vector<T> elements(values.begin(), values.end());
  target.copy_in(address, elements.data(), elements.size() * sizeof(T));
}

template <class T>
std::vector<double> download(target::Target& target, target::Address address, size_t count) {
  std::vector<T> elements(count);
  target.copy_out(elements.data(), address, count * sizeof(T));
  return {elements.begin(), elements.end()};
}

// Validation must accept every correct kernel, in all the variants that the tests reach.
void expect_kernels_validate(target::Target& gpu, const plan::Draft& draft, const plan::Plan& plan) {
  target::validation::Validator validator(gpu);
  for (size_t i = 0; i < plan.launches.size(); ++i) {
    if (plan.launches[i].kernel->is_on_cpu) continue;
    const kernel::Spec& spec = draft.steps[draft.launches[i].front()].spec;
    const auto [outcome, mismatch] = validator.validate(spec, plan.launches[i].kernel);
    EXPECT_EQ(outcome, target::validation::Outcome::Passed) << name_of(spec.builder) << ' ' << mismatch;
  }
}

}  // namespace

Tensor whole_numbers(const Dims& shape, int limit, DType dtype) {
  std::minstd_rand generator(product(shape) + shape.back());
  Tensor tensor{shape, std::vector<double>(product(shape)), dtype};
  for (double& value : tensor.values) value = static_cast<int>(generator() % (2 * limit + 1)) - limit;
  return tensor;
}

std::vector<Tensor> run(target::Target& target, const std::vector<Tensor>& inputs, const Function& function) {
  target::Memory memory(target);
  plan::Graph graph(target.capabilities());
  std::vector<target::Address> slots(plan::kFirstBufferSlot);
  const auto add_slot = [&](const Dims& shape) {
    slots.push_back(memory.take(product(shape) * sizeof(double)));
    return static_cast<int32_t>(slots.size() - 1);
  };
  std::vector<Value> values;
  for (const Tensor& input : inputs) {
    values.push_back(plan::input(add_slot(input.shape), input.shape, row_major_strides(input.shape), input.dtype));
    (input.dtype == DType::F64 ? upload<double> : upload<float>)(target, slots.back(), input.values);
  }
  std::vector<Tensor> outputs;
  for (const Value value : function(values)) {
    outputs.push_back({value.shape(), {}, value.dtype() == DType::F64 ? DType::F64 : DType::F32});
    plan::bind_output(cast(value, outputs.back().dtype), add_slot(value.shape()), row_major_strides(value.shape()));
  }

  constexpr int kThreads = 2;
  plan::Planner planner(target);
  const plan::Draft draft = planner.draft(graph, kThreads);
  const plan::Plan plan = planner.finish(draft);
  if (target.capabilities().is_gpu()) expect_kernels_validate(target, draft, plan);
  slots[plan::kArenaSlot] = memory.take(plan.arena_bytes);
  std::vector<target::Address> addresses;
  addresses.reserve(plan.bindings.size());
  for (const auto& [slot, offset] : plan.bindings) addresses.push_back(slots[slot] + offset);
  // The second run is from the recording.
  std::unique_ptr<target::Recording> recording;
  for (int i = 0; i < 2; ++i)
    target.submit({plan.launches, plan.parameters, addresses, plan.reaches, kThreads, &recording});
  size_t slot = slots.size() - outputs.size();
  for (Tensor& output : outputs) {
    output.values =
        (output.dtype == DType::F64 ? download<double> : download<float>)(target, slots[slot++], product(output.shape));
  }
  return outputs;
}

testing::AssertionResult close(const Tensor& actual, const std::vector<double>& expected, double tolerance) {
  if (actual.values.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < expected.size(); ++i) {
    const double found = actual.values[i];
    if (found == expected[i] || (std::isnan(found) && std::isnan(expected[i]))) continue;
    if (std::abs(found - expected[i]) < tolerance * (1 + std::abs(expected[i]))) continue;
    return testing::AssertionFailure() << "element " << i << " of " << to_string(actual.shape) << " is " << found
                                       << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

target::cpu::Blas blas() {
  for (const target::cpu::Blas found : {target::cpu::accelerate(), target::cpu::blas_in("libblas.so.3")}) {
    if (found.sgemm != nullptr) return found;
  }
  throw target::Absent("there is no CBLAS");
}

std::vector<std::string> machines() {
  std::vector<std::string> names{"vulkan_small", "vulkan_large", "cuda_small", "cuda_large",
                                 "metal_small",  "metal_large",  "cpu_blas"};
  for (const auto& instructions : target::cpu::instruction_sets()) names.push_back(text("cpu_", instructions.name));
  return names;
}

void OnMachine::SetUp() {
  const std::string name = GetParam().substr(0, GetParam().find('_'));
  for (const auto& instructions : target::cpu::instruction_sets()) {
    if (GetParam() == text("cpu_", instructions.name)) target_ = target::cpu::open(instructions);
  }
  if (target_) return;
  try {
    if (GetParam() == "cpu_blas")
      return void(target_ = target::cpu::open(target::cpu::instruction_sets().front(), blas()));
    target_ = target::open(name, name == "vulkan");
  } catch (const target::Absent& absence) {
    const char* required = std::getenv("SINTER_TEST_TARGETS");
    ASSERT_TRUE(required == nullptr || std::string(required).find(name) == std::string::npos) << absence.what();
    GTEST_SKIP() << absence.what();
  }
  target_->capabilities().cores = GetParam().ends_with("small") ? 1 : 128;
}

}  // namespace sinter::test
