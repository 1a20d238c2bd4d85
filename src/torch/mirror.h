// CPU tensors that stand for an op's device tensors, and alias and overlap each other just as those do. Where the
// processor can reach the device's memory they lie in it, and elsewhere they are copies.
#pragma once

#include <cstdint>
#include <vector>

#include "torch/tensor.h"

namespace sinter::aten {

// The value with `change` applied to it, if it is a tensor, or to each tensor in it, if it is a list.
template <class Change>
c10::IValue map_tensors(const c10::IValue& value, const Change& change) {
  if (value.isTensor()) return change(value.toTensor());
  if (!value.isList()) return value;
  c10::impl::GenericList list = value.toList().copy();
  for (size_t i = 0; i < list.size(); ++i) list.set(i, map_tensors(list.get(i), change));
  return list;
}

enum class Access : uint8_t { Read, Update, Overwrite };

class Mirror {
 public:
  // All tensors are added before the first copy is taken, since together they decide how much of a storage is needed.
  void add(const Tensor& tensor, Access access);
  // With `in_place`, what is written to a copy may change its original at once.
  void download(bool in_place);

  // Tensors that were not added stand for themselves.
  Tensor copy_of(const Tensor& tensor) const;
  // A CPU result on the device: the original if it is one of the copies.
  Tensor on_the_device(const Tensor& result) const;
  // Brings the new values and shapes of the written copies to their originals.
  void write_back() const;

 private:
  struct Pair {
    Tensor original;
    Tensor copy;
    bool written;
    Tensor values;  // those that a sparse copy began with
  };
  // The part of a storage that the tensors use.
  struct Span {
    c10::Storage original;
    c10::Storage copy;
    size_t begin = SIZE_MAX;
    size_t end = 0;
    bool read = false;
    bool written = false;
    void* borrowed = nullptr;  // the device's own memory, if the copy began in it
  };

  Span& span_for(const Tensor& tensor);
  static void fetch(Span& span, bool in_place);
  bool lies_in_place(const Pair& pair) const;

  std::vector<Pair> pairs_;
  std::vector<Span> spans_;
};

}  // namespace sinter::aten
