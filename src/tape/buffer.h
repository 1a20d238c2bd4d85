// A buffer: the bytes behind one storage, which exist only once something needs them.
#pragma once

#include <cstdint>
#include <memory>

#include "base/dtype.h"
#include "base/error.h"
#include "target/target.h"

namespace sinter::tape {

class HostValue;

// Where a buffer is in the spill.
struct Copy {
  std::byte* on_host = nullptr;
  int64_t in_file = -1;

  explicit operator bool() const { return on_host != nullptr || in_file >= 0; }
};

struct Buffer {
  size_t bytes = 0;
  uint64_t serial = 0;  // counts up
  target::Address address = 0;
  bool held = true;         // its storage is alive
  bool has_values = false;  // something has written to its memory
  // The views of it on the tape, which all have this dtype.
  int32_t uses = 0;
  int32_t writes = 0;
  int32_t pins = 0;  // by scripts
  DType dtype = DType::F32;
  // Why it was never computed, if it was not.
  std::shared_ptr<const Error> loss;
  // What the host knows about its contents after all recorded writes. Null if nothing.
  std::shared_ptr<HostValue> host_value;

  // These are for residence.h.
  Copy copy;
  bool is_unsaved = false;  // its memory holds something that its copy does not
  size_t resident_index = 0;
  uint64_t last_use = 0;
  std::weak_ptr<std::byte> loan;  // while this lives, the host uses its memory

  // Marks, each valid while it equals its owner's current number.
  uint64_t segment_mark = 0;
  int32_t segment_index = 0;
  uint64_t multiplied_mark = 0;
  uint64_t updated_mark = 0;
  uint64_t demand_epoch = 0;
  uint64_t backlog_mark = 0;
  size_t backlog_launches = 0;  // after which it has its values
};

}  // namespace sinter::tape
