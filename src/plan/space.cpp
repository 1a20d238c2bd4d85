#include "plan/space.h"

#include <algorithm>
#include <utility>

namespace sinter::plan {
namespace {

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

}  // namespace

void Linear::add(AtomId atom, int64_t factor) {
  if (factor == 0) return;
  Term* at = std::ranges::lower_bound(terms, atom, {}, &Term::atom);
  if (at == terms.end() || at->atom != atom) {
    terms.insert(at, {atom, factor});
    return;
  }
  at->factor += factor;
  if (at->factor == 0) terms.erase(at);
}

void Linear::add(const Linear& other, int64_t factor) {
  constant += other.constant * factor;
  for (const Term& term : other.terms) add(term.atom, term.factor * factor);
}

int64_t Linear::factor_of(AtomId atom) const {
  const Term* at = std::ranges::find(terms, atom, &Term::atom);
  return at == terms.end() ? 0 : at->factor;
}

Linear Space::add_atom(Atom atom) {
  atoms_.push_back(std::move(atom));
  return {.terms = {{size() - 1, 1}}};
}

Linear Space::add_part(int64_t size, kernel::Axis axis) {
  if (size == 1) return {};
  parts_.push_back(std::ssize(atoms_));
  return add_atom({.axis = axis, .size = size});
}

Dims Space::parts_of(kernel::Axis axis) const {
  Dims parts;
  for (const int64_t part : parts_) {
    if (atoms_[part].axis == axis) parts.push_back(part);
  }
  return parts;
}

int64_t Space::volume(const Dims& parts) const {
  int64_t volume = 1;
  for (const int64_t part : parts) volume *= atoms_[part].size;
  return volume;
}

void Space::update(Linear& x) const {
  // The halves of a split part have higher numbers, so they are still to come.
  for (size_t i = 0; i < x.terms.size();) {
    const auto [atom, factor] = x.terms[i];
    if (atoms_[atom].kind != Atom::Kind::Split) {
      ++i;
      continue;
    }
    x.terms.erase(&x.terms[i]);
    x.add(atoms_[atom].of, factor);
  }
}

bool Space::same(Position& a, Position& b) const {
  for (Linear& x : a) update(x);
  for (Linear& x : b) update(x);
  return a == b;
}

Space::Range Space::range_of(const Linear& x) const {
  Range range{x.constant, x.constant};
  for (const auto& [atom, factor] : x.terms)
    (factor < 0 ? range.least : range.greatest) += factor * (atoms_[atom].size - 1);
  return range;
}

// n * (x / n) + x % n is x.
void Space::rejoin(Linear& x) const {
  for (size_t i = x.terms.size(); i-- > 0;) {
    const auto [atom, factor] = x.terms[i];
    const Atom& remainder = atoms_[atom];
    if (remainder.kind != Atom::Kind::Remainder || x.factor_of(atom - 1) != factor * remainder.divisor) continue;
    x.add(atom, -factor);
    x.add(atom - 1, -factor * remainder.divisor);
    x.add(remainder.of, factor);
    i = x.terms.size();
  }
}

Linear Space::offset(const Position& position, const Dims& strides) const {
  Linear sum;
  for (size_t i = 0; i < position.size(); ++i) sum.add(position[i], strides[i]);
  rejoin(sum);
  update(sum);
  return sum;
}

Linear Space::flatten(const Dims& parts) const {
  Linear flat;
  int64_t factor = 1;
  for (size_t i = parts.size(); i-- > 0; factor *= atoms_[parts[i]].size)
    flat.add(static_cast<AtomId>(parts[i]), factor);
  return flat;
}

// Splits a part whose term in x runs across multiples of the divisor, if there is one that splits evenly.
bool Space::split_for(const Linear& x, int64_t divisor) {
  for (const auto& [id, factor] : x.terms) {
    const Atom part = atoms_[id];
    if (part.kind != Atom::Kind::Part || factor <= 0 || factor >= divisor || divisor % factor != 0) continue;
    const int64_t inner = divisor / factor;
    if (part.size <= inner || part.size % inner != 0) continue;
    Linear whole;
    whole.add(add_atom({.axis = part.axis, .size = part.size / inner}), inner);
    whole.add(add_atom({.axis = part.axis, .size = inner}), 1);
    atoms_[id].kind = Atom::Kind::Split;
    atoms_[id].of = std::move(whole);
    int64_t* place = std::ranges::find(parts_, id);
    *place = size() - 1;
    parts_.insert(place, size() - 2);
    return true;
  }
  return false;
}

Linear Space::divide(Linear& x, int64_t divisor) {
  do update(x);
  while (split_for(x, divisor));
  Linear quotient;
  Linear rest{.constant = x.constant};
  for (const auto& [atom, factor] : x.terms) {
    factor % divisor == 0 ? quotient.add(atom, factor / divisor) : rest.add(atom, factor);
  }
  quotient.constant = floor_div(range_of(rest).least, divisor);
  rest.constant -= quotient.constant * divisor;
  if (const int64_t greatest = range_of(rest).greatest; greatest >= divisor) {
    quotient.add(
        add_atom({.kind = Atom::Kind::Quotient, .size = greatest / divisor + 1, .divisor = divisor, .of = rest}), 1);
    rest = add_atom({.kind = Atom::Kind::Remainder, .size = divisor, .divisor = divisor, .of = rest});
  }
  x = std::move(quotient);
  return rest;
}

Position Space::unflatten(Linear flat, const Dims& shape) {
  Position position(shape.size());
  const auto outermost = std::ranges::find_if(shape, [](int64_t size) { return size > 1; }) - shape.begin();
  if (outermost == std::ssize(shape)) return position;
  for (auto i = std::ssize(shape) - 1; i > outermost; --i) {
    if (shape[i] > 1) position[i] = divide(flat, shape[i]);
  }
  position[outermost] = std::move(flat);
  return position;
}

Position Space::reshape(const Position& position, const Dims& from, const Dims& to) {
  Position result(to.size());
  for_each_segment(from, to, [&](size_t begin, size_t end, size_t to_begin, size_t to_end) {
    const Dims strides = row_major_strides({from.begin() + begin, from.begin() + end});
    const Linear flat = offset({position.begin() + begin, position.begin() + end}, strides);
    std::ranges::move(unflatten(flat, {to.begin() + to_begin, to.begin() + to_end}), result.begin() + to_begin);
  });
  return result;
}

std::optional<Dims> Space::cover(Position& position, const Dims& shape) const {
  Dims parts;
  for (size_t i = 0; i < shape.size(); ++i) {
    Linear& x = position[i];
    update(x);
    int64_t reached = 1;
    for (size_t digit = 0; digit < x.terms.size(); ++digit) {
      const auto* term = std::ranges::find(x.terms, reached, &Linear::Term::factor);
      if (term == x.terms.end() || atoms_[term->atom].kind != Atom::Kind::Part) return std::nullopt;
      parts.push_back(term->atom);
      reached *= atoms_[term->atom].size;
    }
    if (x.constant != 0 || reached != shape[i]) return std::nullopt;
  }
  std::ranges::sort(parts);
  return std::ranges::adjacent_find(parts) == parts.end() ? std::optional(parts) : std::nullopt;
}

}  // namespace sinter::plan
