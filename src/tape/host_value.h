// What the host knows about an integer or Bool buffer without running the tape: its elements, or a range for them.
//
// A small upload keeps a copy of its data. An op on integers stores its instruction and its operands' host values,
// and is evaluated only when an index check or a read asks for it. Callers hold the tape's lock.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "plan/interpreter.h"
#include "plan/interval_set.h"
#include "tape/buffer.h"
#include "tape/instruction.h"

namespace sinter::tape {

// Limits on the number of elements that the host processes. A read has the lower one, since kernels can serve it too.
constexpr int64_t kMaxHostCheckCost = int64_t{1} << 23;
constexpr int64_t kMaxHostReadCost = int64_t{1} << 17;

// The contents of one buffer at one point of the tape. A write gives the buffer a new HostValue.
class HostValue {
 public:
  // These four update `Buffer::host_value`. The first two are called before the tape registers the write.
  static void track_upload(Buffer& buffer, size_t offset, std::span<const std::byte> data, std::optional<DType> dtype);
  static void track_instruction(const Instruction& instruction);
  // States that all elements of `view` lie in `range`. It has no effect unless the view covers its buffer.
  static void declare_range(const View& view, plan::Interval range);
  static void forget_outputs(const Instruction& instruction);

  // Returns null if nothing is known about the view's buffer as elements of the view's dtype.
  static HostValue* find(const View& view);

  HostValue(DType dtype, size_t byte_count);
  HostValue(const HostValue&) = delete;
  HostValue& operator=(const HostValue&) = delete;
  ~HostValue() { release_data(); }

  // Returns a set that contains all the buffer's elements.
  const plan::IntervalSet& get_range();
  // Whether each bound in get_range() is itself an element of the buffer.
  bool is_range_tight() const { return is_range_tight_; }
  // Returns the buffer's bytes, or an empty span if they are unknown or if computing them would process more than
  // `max_cost` elements. The span is valid until the next call on any HostValue.
  std::span<const std::byte> get_data(int64_t max_cost);
  // Returns the elements of a view of the buffer, under the same conditions.
  std::optional<plan::Elements> get_elements(const View& view, int64_t max_cost);

 private:
  struct Derivation;

  void store_data(std::vector<std::byte> data);
  std::vector<std::byte> release_data();
  void evaluate();
  void shorten_chain();

  DType dtype_;
  size_t byte_count_;
  std::vector<std::byte> data_;
  std::list<HostValue*>::iterator cache_entry_;  // valid while data_ is not empty
  std::optional<plan::IntervalSet> range_;
  bool is_range_tight_ = false;
  std::shared_ptr<const Derivation> derivation_;  // reset once data_ has been computed
  bool may_be_exact_ = false;                     // of a derivation: no operand is known to lack data
};

}  // namespace sinter::tape
