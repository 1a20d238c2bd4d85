#include "target/cpu/walks.h"

#include "base/error.h"
#include "target/cpu/expressions.h"

namespace sinter::target::cpu {

std::string Walks::add(Affine affine) {
  walks_.push_back(std::move(affine));
  return text("in_run", walks_.size() - 1);
}

std::string Walks::open() const {
  std::string out;
  for (size_t i = 0; i < walks_.size(); ++i) {
    out += text("i64 in_row", i, " = ", walks_[i].constant);
    for (const auto& [at, factor] : walks_[i].factors)
      out += text(" + ", coordinate_name(at.first, at.second), " * ", factor);
    out += ";\n";
  }
  return out;
}

std::string Walks::open_row() const {
  std::string out;
  for (size_t i = 0; i < walks_.size(); ++i) out += text("i64 in_run", i, " = in_row", i, ";\n");
  return out;
}

std::string Walks::move(Affine::Coordinate coordinate, bool is_outer, const std::string& distance) const {
  std::string out;
  for (size_t i = 0; i < walks_.size(); ++i) {
    const auto factor = walks_[i].factors.find(coordinate);
    if (factor == walks_[i].factors.end()) continue;
    out += text(is_outer ? "in_row" : "in_run", i, " += ", distance, " * ", factor->second, "; ");
  }
  return out;
}

}  // namespace sinter::target::cpu
