#include "kernel/gpu/product.h"

#include <tuple>

namespace sinter::kernel::gpu {

std::string Product::Side::element(const std::string& i) const {
  if (run == pieces) return text('(', first, " + (", i, ") * ", piece, ')');
  return text('(', first, " + (", i, ") / ", run, " * ", workers * run * piece, " + ", modulo(i, run), " * ", piece,
              ')');
}

Product::Product(Unit& unit, const Statement& dot)
    : unit_(unit),
      variable_(dot.target),
      dtype_(unit.program.variables[dot.target].dtype),
      fragment_(unit.capabilities.fragment(unit.program.precision)),
      has_fragments_(fragment_.m > 0),
      sums_(unit.new_name()) {
  rows_.piece = has_fragments_ ? fragment_.m : 1;
  columns_.piece = has_fragments_ ? fragment_.n : 1;
  const int bands = unit.program.variant.bands;
  divide_work(unit.capacity(dot.axes[0]) / bands / rows_.piece, unit.capacity(dot.axes[1]) / columns_.piece);

  const std::string worker = unit.define("i32", text("THREAD / ", has_fragments_ ? unit.capabilities.subgroup : 1));
  const auto place = [&](Side& side, Id operand, const std::string& number) {
    // Threads read four numbers at once along an operand's minor axis, and their neighbours must use other banks.
    const bool reads_across = !is_minor(unit.program.nodes[operand].index, dot.axes[2]);
    if (has_fragments_) side.run = side.pieces;
    if (!has_fragments_ && reads_across && side.pieces % 4 == 0 && dtype_ == DType::F32) side.run = 4;
    side.first = unit.define("i32", text(modulo(number, side.workers), " * ", side.run * side.piece));
  };
  place(rows_, dot.left, text(worker, " / ", columns_.workers));
  place(columns_, dot.right, worker);
  band_ = unit.define("i32", text(worker, " / ", rows_.workers * columns_.workers));
  const bool all_work =
      rows_.workers * columns_.workers * bands * (has_fragments_ ? unit.capabilities.subgroup : 1) == unit.threads;
  is_active_ = all_work ? "true" : text(band_, " < ", bands);
  unit.line(has_fragments_ ? "sum_fragment" : unit.type(dtype_), ' ', sums_, '[', rows_.pieces * columns_.pieces, "];");
}

// Within one band: the least work for each worker, and then the fewest operands to read for it.
void Product::divide_work(int rows, int columns) {
  const int workers = unit_.threads / unit_.program.variant.bands / (has_fragments_ ? unit_.capabilities.subgroup : 1);
  std::pair best(INT32_MAX, 0);
  for (int down = 1; down <= workers; ++down) {
    for (int across = 1; rows % down == 0 && down * across <= workers; ++across) {
      const std::pair cost(rows / down * (columns / across), rows / down + columns / across);
      if (columns % across != 0 || cost >= best) continue;
      best = cost;
      std::tie(rows_.workers, rows_.pieces) = std::pair(down, rows / down);
      std::tie(columns_.workers, columns_.pieces) = std::pair(across, columns / across);
    }
  }
}

std::string Product::sum(const std::string& row, const std::string& column) const {
  return text(sums_, '[', row, " * ", columns_.pieces, " + ", column, ']');
}

void Product::clear() {
  const std::string piece = text(sums_, '[', unit_.unrolled(rows_.pieces * columns_.pieces), ']');
  unit_.line(has_fragments_ ? text("CLEAR_SUM(", piece, ");") : text(piece, " = ", unit_.type(dtype_), "(0);"));
  unit_.close();
}

void Product::transfer(bool stores, const std::string& band) {
  stores ? unit_.begin_work({}, {variable_}) : unit_.begin_work({variable_}, {});
  unit_.line("if (", band_, " == ", band, ") {");
  const std::string row = unit_.unrolled(rows_.pieces);
  const std::string column = unit_.unrolled(columns_.pieces);
  const std::string place = unit_.byte(variable_, rows_.element(row), columns_.element(column));
  const std::string number = text("SHARED_", name_of(dtype_), '(', place, ')');
  if (has_fragments_) {
    unit_.line(stores ? "STORE_SUM(" : "LOAD_SUM(", sum(row, column), ", ", place, ", ", unit_.pitch(variable_), ");");
  } else {
    stores ? unit_.line(number, " = ", sum(row, column), ';') : unit_.line(sum(row, column), " = ", number, ';');
  }
  unit_.close(3);
}

std::string Product::byte(int32_t variable, Axis inner, const std::string& element, const std::string& k) const {
  return is_minor(variable, inner) ? unit_.byte(variable, element, k) : unit_.byte(variable, k, element);
}

void Product::multiply(const Statement& dot) {
  const int32_t left = unit_.program.nodes[dot.left].index;
  const int32_t right = unit_.program.nodes[dot.right].index;
  unit_.begin_work({left, right}, {});
  unit_.line("if (", is_active_, ") {");
  // Among the operand's rows, this worker's start at its band.
  const std::string in_band = rows_.first;
  rows_.first = unit_.define("i32", text(in_band, " + ", band_, " * ", rows_.workers * rows_.pieces * rows_.piece));
  has_fragments_ ? multiply_fragments(left, right, dot.axes[2]) : multiply_numbers(left, right, dot.axes[2]);
  rows_.first = in_band;
  unit_.close();
}

void Product::multiply_fragments(int32_t left, int32_t right, Axis inner) {
  const std::string k = text(unit_.unrolled(unit_.capacity(inner) / fragment_.k), " * ", fragment_.k);
  const auto load = [&](const char* macro, const std::string& fragment, int32_t variable, const std::string& element) {
    unit_.line(macro, '(', fragment, ", ", byte(variable, inner, element, k), ", ", unit_.pitch(variable), ", ",
               is_minor(variable, inner) ? "true" : "false", ");");
  };
  unit_.line("right_fragment rights[", columns_.pieces, "];");
  std::string column = unit_.unrolled(columns_.pieces);
  load("LOAD_RIGHT", text("rights[", column, ']'), right, columns_.element(column));
  unit_.close();
  const std::string row = unit_.unrolled(rows_.pieces);
  unit_.line("left_fragment left;");
  load("LOAD_LEFT", "left", left, rows_.element(row));
  column = unit_.unrolled(columns_.pieces);
  unit_.line("MULTIPLY(", sum(row, column), ", left, rights[", column, "]);");
  unit_.close(3);
}

// An array of the worker's numbers for `depth` steps from k on, piece by piece.
std::string Product::read_numbers(int32_t variable, const Side& side, Axis inner, const std::string& k, int depth) {
  std::string numbers = unit_.new_name();
  unit_.line(unit_.type(dtype_), ' ', numbers, '[', side.pieces * depth, "];");
  const int along_k = depth == 4 && is_minor(variable, inner) ? 4 : 1;
  const int along_side = is_minor(variable, inner) ? 1 : side.run;
  const std::string piece = text(unit_.unrolled(side.pieces / along_side), " * ", along_side);
  const std::string step = unit_.unrolled(depth / along_k);
  const std::string place = byte(variable, inner, side.element(piece), text(k, " + ", step));
  const std::string first = text(numbers, '[', piece, " * ", depth, " + ", step);
  if (along_k * along_side == 1) {
    unit_.line(first, "] = SHARED_", name_of(dtype_), '(', place, ");");
  } else {
    const std::string quad = unit_.define("u32x4", text("SHARED_u32x4(", place, ')'));
    for (int i = 0; i < 4; ++i) {
      unit_.line(first, " + ", along_k == 4 ? i : i * depth, "] = as_f32(i32(", quad, kMembers.at(i), "));");
    }
  }
  unit_.close(2);
  return numbers;
}

void Product::multiply_numbers(int32_t left, int32_t right, Axis inner) {
  const int depth = dtype_ == DType::F32 ? 4 : 1;
  const std::string k = unit_.count(0, unit_.capacity(inner), depth);
  const std::string a = read_numbers(left, rows_, inner, k, depth);
  const std::string b = read_numbers(right, columns_, inner, k, depth);
  const std::string step = unit_.unrolled(depth);
  const std::string row = unit_.unrolled(rows_.pieces);
  const std::string column = unit_.unrolled(columns_.pieces);
  unit_.line(sum(row, column), " = fma(", a, '[', row, " * ", depth, " + ", step, "], ", b, '[', column, " * ", depth,
             " + ", step, "], ", sum(row, column), ");");
  unit_.close(4);
}

}  // namespace sinter::kernel::gpu
