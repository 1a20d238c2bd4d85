#include "target/validation/validator.h"

namespace sinter::target::validation {

Result Validator::validate(const kernel::Spec& spec, const std::shared_ptr<Kernel>& kernel) {
  Hash key = fingerprint_;
  key.add(kernel->source_hash);
  std::string report = rejected_.read(key);
  if (report.empty()) {
    if (!passed_.read(key).empty()) return {Outcome::Passed};
    Result result = validate_kernel(spec, [&](const TestCase& test_case) { return run_test_case(test_case, kernel); });
    if (result.outcome == Outcome::Passed) passed_.write(key, "passed");
    if (result.outcome != Outcome::Rejected) return result;
    if (!are_transfers_intact()) return {Outcome::Inconclusive};
    report = text(result.mismatch, '\n', to_string(kernel::build(spec)));
    rejected_.write(key, report);
  }
  return {Outcome::Rejected,
          text(report.substr(0, report.find('\n')), ". Its IR is in ", rejected_.find(key).value_or(""))};
}

// If copies to and from the device lose data, a mismatch says nothing about the kernel, and the CPU fallback, which
// needs the same copies, cannot help.
bool Validator::are_transfers_intact() {
  const std::scoped_lock lock(gpu_mutex_);
  const uint64_t expected = 0x0123456789abcdef;
  uint64_t actual = 0;
  const Address address = scratch_.take(sizeof expected);
  scratch_.give(address, sizeof expected);
  gpu_.copy_in(address, &expected, sizeof expected);
  gpu_.copy_out(&actual, address, sizeof actual);
  return actual == expected;
}

std::vector<std::byte> Validator::run_test_case(const TestCase& test_case, const std::shared_ptr<Kernel>& kernel) {
  const std::scoped_lock lock(gpu_mutex_);
  const size_t byte_count = test_case.memory.size();
  const Address base = scratch_.take(byte_count);
  // The address is free again at once. The lock and the order of the queue keep others away until the download.
  scratch_.give(base, byte_count);
  std::vector<Address> addresses;
  for (const TestCase::Buffer& buffer : test_case.buffers) addresses.push_back(base + buffer.byte_offset);
  const Launch launch{.kernel = kernel,
                      .ends = {kernel->instances(test_case.parameters.data())},
                      .parameters_each = static_cast<uint32_t>(test_case.parameters.size()),
                      .buffers_each = static_cast<uint32_t>(addresses.size())};
  std::unique_ptr<Recording> recording;
  std::vector<std::byte> outputs(test_case.output_bytes);
  gpu_.copy_in(base, test_case.memory.data(), byte_count);
  gpu_.submit(
      {.launches = {&launch, 1}, .parameters = test_case.parameters, .buffers = addresses, .recording = &recording});
  gpu_.copy_out(outputs.data(), base, outputs.size());
  return outputs;
}

}  // namespace sinter::target::validation
