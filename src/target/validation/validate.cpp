#include "target/validation/validate.h"

#include <algorithm>
#include <iomanip>
#include <span>

#include "base/error.h"
#include "target/validation/reference.h"

namespace sinter::target::validation {
namespace {

using kernel::Form;

// Whether the output has the same value for all inputs, as in a fill with a constant.
bool is_constant(const kernel::Spec& spec, const kernel::Output& output) {
  if (spec.builder >= kernel::Builder::Scan) return false;
  std::vector<bool> constants;
  for (const kernel::Node& node : spec.nodes) {
    const auto is_constant_operand = [&](kernel::Id id) { return id == kernel::kNone || constants[id]; };
    constants.push_back(node.form == Form::Constant ||
                        (node.form == Form::Map && std::ranges::all_of(node.operands, is_constant_operand)));
  }
  return constants[output.value];
}

// Whether a wrong computation would show: a quarter of the values have tight bounds, and not all of those are zero.
bool is_informative(const kernel::Spec& spec, const kernel::Output& output, const ExpectedOutput& expected) {
  size_t tight_count = 0;
  bool has_nonzero = false;
  for (const auto& [index, value, is_optional] : expected.stores) {
    const bool is_tight =
        value.is_exact() || (value.is_finite() && value.high - value.low <= value.get_magnitude() / 8 + 0x1p-60);
    if (is_optional || !is_tight) continue;
    ++tight_count;
    has_nonzero = has_nonzero || value.integer != 0 || (value.is_finite() && !value.contains_zero());
  }
  return expected.is_known && tight_count > 0 && 4 * tight_count >= expected.stores.size() &&
         (has_nonzero || is_constant(spec, output));
}

bool contains(const Interval& expected, const Interval& actual) {
  if (std::isnan(expected.low)) return std::isnan(actual.low);
  return expected.integer == actual.integer && expected.low <= actual.low && actual.low <= expected.high;
}

std::string format_interval(const Interval& x, DType dtype) {
  if (x.is_unknown()) return "any value";
  if (!is_float(dtype)) return text(x.integer);
  const auto digits = std::setprecision(dtype == DType::F64 ? 17 : 9);
  return x.is_exact() ? text(digits, x.low) : text(digits, '[', x.low, ", ", x.high, ']');
}

// Returns the first mismatch, or an empty string. Resets each element that it accepts to its initial bytes.
std::string check_output(const TestCase& test_case, const kernel::Output& output, const ExpectedOutput& expected,
                         std::vector<std::byte>& actual) {
  const auto& [dtype, element_count, byte_offset] = test_case.buffers[output.buffer];
  const int element_bytes = bytes_of(dtype);
  if (!expected.is_known) {
    std::copy_n(&test_case.memory[byte_offset], element_count * element_bytes, &actual[byte_offset]);
    return "";
  }
  for (auto first = expected.stores.begin(); first != expected.stores.end();) {
    const auto stores = std::span(
        first, std::find_if(first, expected.stores.end(), [&](const auto& x) { return x.index != first->index; }));
    const std::span element(&actual[byte_offset + first->index * element_bytes], element_bytes);
    const Interval value = decode_element(element.data(), dtype);
    const bool is_poison = std::ranges::count(element, kPoison) == element_bytes;
    // The poison of a narrow type is also a likely result.
    const auto allows = [&](const ExpectedStore& store) {
      return store.value.is_unknown() ? !is_poison || element_bytes < 4 : contains(store.value, value);
    };
    if (!std::ranges::any_of(stores, allows) &&
        !(is_poison && std::ranges::all_of(stores, &ExpectedStore::is_optional))) {
      return text("element ", first->index, " of buffer ", output.buffer, " (", name_of(dtype), ") ",
                  is_poison ? "was not written" : "is " + format_interval(value, dtype), ", expected ",
                  format_interval(first->value, dtype));
    }
    std::copy_n(&test_case.memory[byte_offset + first->index * element_bytes], element_bytes, element.begin());
    first += std::ssize(stores);
  }
  return "";
}

std::string find_mismatch(const TestCase& test_case, const std::vector<ExpectedOutput>& expected,
                          std::vector<std::byte> actual) {
  for (size_t i = 0; i < expected.size(); ++i) {
    std::string mismatch = check_output(test_case, test_case.spec.outputs[i], expected[i], actual);
    if (!mismatch.empty()) return mismatch;
  }
  return std::equal(actual.begin(), actual.end(), test_case.memory.begin()) ? "" : "it wrote outside its outputs";
}

Result validate_layout(const kernel::Spec& spec, Layout layout, const RunTestCase& run_test_case) {
  TestCase test_case(spec, layout);
  std::vector<bool> is_covered(spec.outputs.size());
  for (int attempt = 0; attempt < test_case.get_attempt_count(); ++attempt) {
    test_case.fill_inputs(attempt);
    const std::vector<ExpectedOutput> expected = compute_reference(test_case);
    // The first attempt always runs, since even a reference of zeros exposes a dropped store.
    bool should_run = attempt == 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      if (!is_covered[i] && is_informative(spec, spec.outputs[i], expected[i])) is_covered[i] = should_run = true;
    }
    if (!should_run) continue;
    const std::string mismatch = find_mismatch(test_case, expected, run_test_case(test_case));
    if (!mismatch.empty()) {
      return {Outcome::Rejected,
              text("with ", layout == Layout::Aligned ? "aligned" : "unaligned", " buffers, ", mismatch)};
    }
    if (std::ranges::count(is_covered, false) == 0) return {Outcome::Passed};
  }
  return {Outcome::Inconclusive};
}

}  // namespace

Result validate_kernel(const kernel::Spec& spec, const RunTestCase& run_test_case) {
  Result aligned = validate_layout(spec, Layout::Aligned, run_test_case);
  if (aligned.outcome == Outcome::Rejected) return aligned;
  Result unaligned = validate_layout(spec, Layout::Unaligned, run_test_case);
  return unaligned.outcome == Outcome::Passed ? aligned : unaligned;
}

}  // namespace sinter::target::validation
