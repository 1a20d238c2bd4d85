// Checks on a tensor's values, which run with the tape.
#pragma once

#include "torch/record.h"

namespace sinter::aten {

// Raises if `bad` is true anywhere, at the same point as check_indices does. `bad` and its arguments are as the
// lambda and the arguments of record(). The error is a RuntimeError that reads "<op>: <complaint()>".
template <class Complaint, class Bad, class... Arguments>
void check_elements(const char* op, Complaint /*complaint*/, Bad /*bad*/, const Arguments&... arguments) {
  tape::Instruction check;
  check.name = op;
  check.kind = Kind::Check;
  check.expand = [](tape::Expansion& from) {
    const Value bad = detail::expand<Bad, Arguments...>(from)[0];
    fail_if(bad, cast(bad, DType::I32));
    return std::vector<Value>();
  };
  check.describe = [](const tape::Instruction& failed, int64_t /*culprit*/) {
    return Error(Error::Kind::Runtime, text(failed.name, ": ", Complaint{}()));
  };
  (detail::put(check, arguments), ...);
  submit(std::move(check));
}

}  // namespace sinter::aten
