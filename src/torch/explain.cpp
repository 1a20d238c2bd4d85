#include "torch/explain.h"

#include <ATen/record_function.h>
#include <c10/util/StringUtil.h>
#include <torch/csrc/profiler/orchestration/observer.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "tape/observer.h"
#include "torch/tensor.h"
#include "torch/user_line.h"

namespace sinter::aten {
namespace {

constexpr char kField = '\x1f';
constexpr char kRecord = '\x1e';

// Each name once, with its count if it repeats.
std::string summary_of(const std::vector<std::string_view>& ops) {
  std::vector<std::string> parts;
  for (auto op = ops.begin(); op != ops.end(); ++op) {
    if (std::find(ops.begin(), op, *op) != op) continue;
    const auto count = std::count(op, ops.end(), *op);
    parts.push_back(count > 1 ? text(*op, " x", count) : std::string(*op));
  }
  return c10::Join(", ", parts);
}

class Log final : public tape::Observer {
 public:
  bool is_watching() const override { return is_open || torch::profiler::impl::profilerEnabled(); }

  void launch(const tape::Launched& launched, const std::function<double()>& run) override {
    const std::string ops = summary_of(launched.ops);
    RECORD_FUNCTION(text("sinter::", launched.builder, '(', ops, ')'), c10::ArrayRef<const c10::IValue>());
    const double seconds = run();
    insert(SIZE_MAX, text("kernel", kField, launched.builder, kField, ops, kField, launched.target, kField, seconds,
                          kField, launched.bytes, kField, launched.flops));
  }

  void insert(size_t place, std::string record) {
    const std::scoped_lock lock(mutex_);
    if (is_open)
      records_.insert(records_.begin() + static_cast<ptrdiff_t>(std::min(place, records_.size())), std::move(record));
  }
  size_t size() {
    const std::scoped_lock lock(mutex_);
    return records_.size();
  }
  std::string close() {
    const std::scoped_lock lock(mutex_);
    is_open = false;
    return c10::Join(std::string(1, kRecord), std::exchange(records_, {}));
  }

  std::atomic<bool> is_open = false;

 private:
  std::mutex mutex_;
  std::vector<std::string> records_;
};

// Never destroyed: plans may run after static destructors have.
Log& the_log = *static_cast<Log*>(tape::observer = new Log);

}  // namespace

void begin_explaining() {
  if (the_log.is_open.exchange(true)) fail("explain: one block is being explained already.");
}

std::string end_explaining() { return the_log.close(); }

void explain_fallback(const std::string& op) {
  if (the_log.is_open) the_log.insert(SIZE_MAX, text("fallback", kField, op, kField, user_line()));
}

void reading(c10::function_ref<void()> read) {
  if (!the_log.is_open) return translating_errors(read);
  const size_t before = the_log.size();
  translating_errors(read);
  if (the_log.size() > before) the_log.insert(before, text("read", kField, kField, user_line()));
}

}  // namespace sinter::aten
