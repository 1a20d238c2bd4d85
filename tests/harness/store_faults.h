// Emulates a compiler that drops stores, by editing a kernel's source. The body is the same text in every dialect.
#pragma once

#include <regex>
#include <set>
#include <sstream>
#include <string>

#include "harness.h"

namespace harness {

// Whether the option `fault` is set, with no word or with a word that is in the source.
inline bool has_fault(const char* fault, const std::string& source) {
  const auto word = option(fault);
  return word && source.find(*word) != std::string::npos;
}

// Tracks the variables that vary along a row: those that depend on a loop counter or on shared memory, other than
// through a quotient, which is how a kernel finds the row of a flat position.
class RowDependence {
 public:
  void add_line(const std::string& line) {
    static const std::regex kAssignment(R"(^(for \()?(?:const |EXACT )?(?:\w+ )?(x\d+)(?:\[\w+\])? = (.*))");
    std::smatch match;
    if (!std::regex_search(line, match, kAssignment)) return;
    const bool is_quotient = match.str(3).find(" / ") != std::string::npos;
    if (match[1].matched || (!is_quotient && varies_along_row(match[3]))) varying_.insert(match[2]);
  }

  bool varies_along_row(const std::string& expression) const {
    static const std::regex kName(R"(\bx\d+|SHARED_)");
    for (std::sregex_iterator name(expression.begin(), expression.end(), kName), end; name != end; ++name) {
      if (varying_.contains(name->str())) return true;
    }
    return false;
  }

 private:
  std::set<std::string> varying_{"SHARED_"};
};

// `source` holds one kernel.
inline std::string inject_store_faults(const std::string& source) {
  const bool drops_all = has_fault("drop_stores", source);
  const bool drops_aligned = has_fault("drop_aligned_stores", source);
  const bool drops_unaligned =
      has_fault("drop_unaligned_stores", source) && std::regex_search(source, std::regex(R"(x4\(b\d)"));
  const bool drops_row_constants = has_fault("drop_row_constant_stores", source);
  if (!drops_all && !drops_aligned && !drops_unaligned && !drops_row_constants) return source;

  static const std::regex kStore(R"(AT_[iuf]\d+(x\d)?\(b\d+, [\w()]+\) = (.*))");
  RowDependence dependence;
  std::istringstream lines(source);
  std::string edited;
  for (std::string line; std::getline(lines, line); edited += line + '\n') {
    dependence.add_line(line);
    std::smatch store;
    if (!std::regex_search(line, store, kStore)) continue;
    const bool is_dropped = drops_all || (store[1].matched ? drops_aligned : drops_unaligned) ||
                            (drops_row_constants && !dependence.varies_along_row(store[2]));
    if (is_dropped) line.insert(store.position(), "if (false) ");
  }
  return edited;
}

}  // namespace harness
