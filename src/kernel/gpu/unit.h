// A kernel that is being lowered: its text so far, and its shared memory, with the barriers that using it calls for.
#pragma once

#include <array>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "kernel/capabilities.h"
#include "kernel/ir.h"

namespace sinter::kernel::gpu {

// Of a vector of words.
inline constexpr std::array kMembers{".x", ".y", ".z", ".w"};

// The bytes from one row of a tile to the next. The padding spreads a column over the banks.
constexpr int pitch_of(int length, int element_bytes) {
  const int bytes = (length * element_bytes + 15) / 16 * 16;
  return bytes % 32 == 0 ? bytes + 16 : bytes;
}

// The text of x % n, for an i32 that is not negative.
inline std::string modulo(const std::string& x, int n) {
  return (n & (n - 1)) == 0 ? text("((", x, ") & ", n - 1, ')') : text("i32(OPAQUE(u32(", x, ")) % ", n, "u)");
}

class Unit {
 public:
  // These count as variables where barriers are concerned.
  static constexpr int32_t kGlobal = -1;
  int32_t scratch() const { return static_cast<int32_t>(program.variables.size()); }
  using Variables = std::set<int32_t>;

  Unit(const Program& program, const Capabilities& capabilities);

  template <class... Parts>
  void line(const Parts&... parts) {
    out_ += text(parts..., '\n');
  }
  std::string new_name() { return text('x', names_++); }
  // A new constant.
  std::string define(const std::string& type, const std::string& value);
  // The type of a register.
  const char* type(DType dtype) const;
  const char* index() const { return type(DType::Index); }

  // Opens a loop whose counter runs from `begin` to `end`, and returns the counter.
  template <class Begin, class End, class Step = int>
  std::string count(const Begin& begin, const End& end, const Step& step = 1, const char* type = "i32") {
    std::string i = new_name();
    line("for (", type, ' ', i, " = ", begin, "; ", i, " < ", end, "; ", i, " += ", step, ") {");
    return i;
  }
  // The same for a loop that indexes registers.
  std::string unrolled(int end) {
    line("UNROLL");
    return count(0, end);
  }
  // The same for a loop whose body is too long, or too seldom run, to be worth copying.
  std::string rolled(int end) {
    line("ROLLED");
    return count(0, end);
  }
  void close(int blocks = 1) { line(std::string(blocks, '}')); }

  // A variable's elements, as shared memory holds them.
  int element_bytes(int32_t variable) const;
  bool is_narrow(int32_t variable) const { return element_bytes(variable) == 2; }
  // The most elements that a variable has along an axis.
  int capacity(Axis axis) const;
  int pitch(int32_t variable) const;
  std::string byte(int32_t variable, const std::string& row, const std::string& column) const;
  void need_scratch(int bytes);

  // Puts a barrier before work that reads and writes these, if other threads may still be using them.
  void begin_work(const Variables& reads, const Variables& writes);
  void keep_alive(int32_t variable);
  void barrier();
  // A loop's body follows itself, so it starts with a barrier, and so does what comes after it.
  void begin_loop();
  void end_loop();

  // Gives each variable its place, which those that are never in use together share. Returns the bytes needed.
  int place_variables(std::string& definitions) const;
  std::string take_text() { return std::move(out_); }

  const Program& program;
  const Capabilities& capabilities;
  const int threads;
  std::vector<AxisSet> axes;           // of each node
  std::vector<bool> feeds_float_cast;  // for each node: whether a cast from a float depends on it

 private:
  // Time is counted in barriers.
  struct Life {
    int first = -1, last = -1;
  };
  int bytes(int32_t variable) const;

  std::string out_;
  int names_ = 0;
  int scratch_bytes_ = 0;
  int now_ = 0;
  bool must_wait_ = false;
  Variables read_, written_;  // since the last barrier
  std::vector<Life> lives_;
  std::vector<int> loops_;  // when each of the open loops began
};

}  // namespace sinter::kernel::gpu
