// Runs a kernel's threads. Each warp goes as far as it can before the next one starts, so that a missing barrier shows.
#undef _FORTIFY_SOURCE  // it forbids jumps between stacks
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <csetjmp>
#include <cstring>
#include <deque>
#include <span>
#include <vector>

#include "harness.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace harness {
namespace {

constexpr unsigned kWarp = 32;
constexpr size_t kStackBytes = size_t{512} << 10;

enum class Stop : uint8_t { Exchange, Barrier, End };

struct Fiber {
  std::jmp_buf state{};
  std::vector<char> stack = std::vector<char>(kStackBytes);
  Stop stop = Stop::End;
  unsigned exchanges = 0;
};

std::deque<Fiber> fibers;
std::jmp_buf scheduler;
Group group;
const HostKernel* current_kernel;
const void* current_arguments;
std::array<std::array<const void*, kWarp>, 2> offers;

// NOLINTBEGIN(cert-err52-cpp, modernize-avoid-setjmp-longjmp): swapcontext makes a system call each time
void yield(Stop stop) {
  Fiber& fiber = fibers[group.thread];
  fiber.stop = stop;
  if (_setjmp(fiber.state) == 0) _longjmp(scheduler, 1);
}

Stop resume(unsigned thread) {
  group.thread = thread;
  if (_setjmp(scheduler) == 0) _longjmp(fibers[thread].state, 1);
  return fibers[thread].stop;
}

void serve() {
  for (;;) {
    yield(Stop::End);
    fibers[group.thread].exchanges = 0;
    current_kernel->enter(&group, current_arguments);
  }
}

void add_fiber() {
  group.thread = fibers.size();
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fibers.emplace_back().stack.data(), 0, kStackBytes};
  makecontext(&context, serve, 0);
  if (_setjmp(scheduler) == 0) setcontext(&context);
}
// NOLINTEND(cert-err52-cpp, modernize-avoid-setjmp-longjmp)

const void* const* exchange(const void* own) {
  auto& slots = offers[fibers[group.thread].exchanges++ % 2];
  slots[group.thread % kWarp] = own;
  yield(Stop::Exchange);
  return slots.data();
}

Stop run_warp(unsigned first) {
  for (;;) {
    const Stop stop = resume(first);
    for (unsigned lane = 1; lane < kWarp; ++lane) require(resume(first + lane) == stop, "a warp's threads must meet");
    if (stop != Stop::Exchange) return stop;
  }
}

// Applies the option flush_subnormals to this thread while it exists.
class SubnormalMode {
#ifdef __x86_64__
 public:
  SubnormalMode() {
    constexpr unsigned kFlushToZero = 0x8000;
    constexpr unsigned kDenormalsAreZero = 0x40;
    static const bool kFlushes = option("flush_subnormals").has_value();
    if (kFlushes) _mm_setcsr(saved_ | kFlushToZero | kDenormalsAreZero);
  }
  ~SubnormalMode() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace

void run_instances(const HostKernel& kernel, unsigned instances, const void* arguments) {
  static const bool kSpoilsMatrices = option("spoil_matrices").has_value();
  static const bool kSpoilsShuffles = option("spoil_shuffles").has_value();
  static const bool kSpoilsLayout = option("spoil_layout").has_value();
  group = {0,
           0,
           [] { yield(Stop::Barrier); },
           exchange,
           kSpoilsMatrices,
           kSpoilsShuffles,
           kSpoilsLayout,
           [](float x) { return std::bit_cast<uint16_t>(static_cast<_Float16>(x)); },
           [](uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }};
  while (fibers.size() < kernel.threads) add_fiber();
  [[maybe_unused]] const SubnormalMode subnormal_mode;
  current_kernel = &kernel;
  current_arguments = arguments;
  const std::span guard(kernel.shared + kernel.shared_bytes, kernel.shared_bytes);
  std::ranges::fill(guard, 0xff);
  for (group.instance = instances; group.instance-- > 0;) {
    // Whatever is read before it is written is NaN.
    std::memset(kernel.shared, 0xff, kernel.shared_bytes);
    for (Stop stop = Stop::Barrier; stop != Stop::End;) {
      stop = run_warp(0);
      for (unsigned first = kWarp; first < kernel.threads; first += kWarp)
        require(run_warp(first) == stop, "all threads must reach a barrier");
    }
  }
  require(std::ranges::count(guard, 0xff) == std::ssize(guard), "a kernel must stay inside its shared memory");
}

}  // namespace harness
