// A kernel's index space, and positions in tensors as linear functions of it.
//
// The space starts with one part for each dimension of the kernel's root. Reading through a reshape may split a part in
// two, which keeps every position linear. Where no split will do, a quotient and a remainder become atoms of their own.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/dims.h"
#include "kernel/ir.h"

namespace sinter::plan {

using AtomId = int32_t;

// constant + sum(factor * atom), with the terms in order of their atoms
struct Linear {
  struct Term {
    AtomId atom;
    int64_t factor;
    bool operator==(const Term&) const = default;
  };
  int64_t constant = 0;
  SmallVector<Term, 3> terms;

  void add(AtomId atom, int64_t factor);
  void add(const Linear& other, int64_t factor);
  int64_t factor_of(AtomId atom) const;
  bool operator==(const Linear&) const = default;
};

// One coordinate for each dimension of a tensor.
using Position = SmallVector<Linear, 3>;

// A number from 0 to size - 1.
struct Atom {
  enum class Kind : uint8_t {
    Part,       // of `axis`
    Split,      // once a part, now equal to `of`
    Quotient,   // `of` / divisor
    Remainder,  // `of` % divisor; it follows its Quotient
    Index,      // `of` plus the value at `site`, clamped
  };
  Kind kind = Kind::Part;
  kernel::Axis axis = kernel::kColumn;
  int32_t site = -1;
  int64_t size = 1;
  int64_t divisor = 1;
  Linear of;
};

class Space {
 public:
  // A new innermost part of the axis. A size of 1 needs none, and gives zero.
  Linear add_part(int64_t size, kernel::Axis axis);
  Linear add_atom(Atom atom);

  Atom& operator[](AtomId id) { return atoms_[id]; }
  const Atom& operator[](AtomId id) const { return atoms_[id]; }
  AtomId size() const { return static_cast<AtomId>(atoms_.size()); }
  // Of all axes, outermost first.
  const Dims& parts() const { return parts_; }
  Dims parts_of(kernel::Axis axis) const;
  int64_t volume(const Dims& parts) const;

  // Rewrites the parts that were split since x was made.
  void update(Linear& x) const;
  bool same(Position& a, Position& b) const;
  struct Range {
    int64_t least, greatest;
  };
  Range range_of(const Linear& x) const;

  // The sum of the coordinates times the strides.
  Linear offset(const Position& position, const Dims& strides) const;
  // The parts as the digits of one number.
  Linear flatten(const Dims& parts) const;
  Position unflatten(Linear flat, const Dims& shape);
  Position reshape(const Position& position, const Dims& from, const Dims& to);
  // The parts over which `position` visits each element of `shape` exactly once, in order of their numbers.
  std::optional<Dims> cover(Position& position, const Dims& shape) const;

 private:
  // Returns the remainder, and leaves the quotient in x.
  Linear divide(Linear& x, int64_t divisor);
  bool split_for(const Linear& x, int64_t divisor);
  void rejoin(Linear& x) const;

  std::vector<Atom> atoms_;
  Dims parts_;
};

// Calls visit(begin_a, end_a, begin_b, end_b) for each shortest run of dimensions that has the same volume in both.
template <class Visit>
void for_each_segment(const Dims& a, const Dims& b, Visit visit) {
  size_t end_a = 0;
  size_t end_b = 0;
  while (true) {
    while (end_a < a.size() && a[end_a] == 1) ++end_a;
    while (end_b < b.size() && b[end_b] == 1) ++end_b;
    if (end_a == a.size() || end_b == b.size()) return;
    const size_t begin_a = end_a;
    const size_t begin_b = end_b;
    for (int64_t volume_a = a[end_a++], volume_b = b[end_b++]; volume_a != volume_b;) {
      (volume_a < volume_b ? volume_a *= a[end_a++] : volume_b *= b[end_b++]);
    }
    visit(begin_a, end_a, begin_b, end_b);
  }
}

}  // namespace sinter::plan
