#include "torch/generator.h"

#include <ATen/EmptyTensor.h>

#include <array>
#include <bit>
#include <cstring>

#include "torch/tensor.h"

namespace sinter::aten {
namespace {

// As get_state saves it. Checkpoints hold these bytes, so a change needs a new version.
struct State {
  std::array<char, 4> magic{'S', 'N', 'T', 'R'};
  uint32_t version = 1;
  uint64_t seed = c10::default_rng_seed_val;
  uint64_t offset = 0;
};
static_assert(sizeof(State) == 24 && std::endian::native == std::endian::little);

// The finalizer of SplitMix64: a bijection in which every input bit affects every output bit.
uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(State state = {})
      : GeneratorImpl(the_device(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)), state_(state) {}

  uint64_t draw() {
    const std::scoped_lock lock(mutex_);
    return mix(mix(state_.seed) + ++state_.offset * 0x9e3779b97f4a7c15);
  }

  void set_current_seed(uint64_t seed) override { state_ = {.seed = seed}; }
  uint64_t current_seed() const override { return state_.seed; }
  void set_offset(uint64_t offset) override { state_.offset = offset; }
  uint64_t get_offset() const override { return state_.offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state_.seed;
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof state_}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &state_, sizeof state_);
    return bytes.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    State state{.magic = {}};
    if (bytes.numel() == sizeof state) std::memcpy(&state, bytes.data(), sizeof state);
    TORCH_CHECK(state.magic == state_.magic, "sinter: these ", bytes.numel(),
                " bytes are not the state of a sinter generator; a state works only on the device that it came from");
    TORCH_CHECK(state.version == state_.version, "sinter: the generator state has version ", state.version,
                ", but this release reads version ", state_.version);
    state_ = state;
  }

 private:
  Generator* clone_impl() const override { return new Generator(state_); }

  State state_;
};

thread_local std::optional<std::vector<LoggedDraw>> logged_draws;

}  // namespace

void log_draws() { logged_draws.emplace(); }
std::vector<LoggedDraw> take_logged_draws() { return std::exchange(logged_draws, std::nullopt).value(); }

at::Generator new_generator() { return at::make_generator<Generator>(); }

const at::Generator& default_generator() {
  // Never destroyed: ops may run during static destruction.
  static const at::Generator& only = *new at::Generator(new_generator());
  return only;
}

c10::Scalar draw_stream(const std::optional<at::Generator>& generator) {
  const at::Generator& chosen = generator.has_value() && generator->defined() ? *generator : default_generator();
  TORCH_CHECK(chosen.device().is_privateuseone(), "Expected a 'sinter' device type for generator but found '",
              chosen.device().type(), "'");
  const auto stream = static_cast<int64_t>(chosen.get<Generator>()->draw());
  if (logged_draws) logged_draws->push_back({chosen, stream});
  return stream;
}

}  // namespace sinter::aten
