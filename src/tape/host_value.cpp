#include "tape/host_value.h"

#include <algorithm>
#include <cstring>

#include "tape/host_graph.h"
#include "tape/segment.h"

namespace sinter::tape {
namespace {

// A buffer with more elements has only a range.
constexpr size_t kMaxDataElementCount = size_t{1} << 19;
// Beyond this total, the least recently used data is replaced by its range.
constexpr size_t kMaxCachedBytes = size_t{16} << 20;
// Bounds the memory and the recursion depth of a chain of ops that nothing evaluates, such as a step counter's.
constexpr int kMaxChainLength = 64;

struct DataCache {
  std::list<HostValue*> values;  // least recently used first
  size_t byte_count = 0;
};
// Never destroyed, since tensors may outlive static destructors.
DataCache& data_cache = *new DataCache;

// Calls `visit` with a zero of the C++ type that stores `dtype`.
void dispatch_dtype(DType dtype, auto visit) {
  if (dtype == DType::I64) return visit(int64_t{});
  if (dtype == DType::I32) return visit(int32_t{});
  if (dtype == DType::I16) return visit(int16_t{});
  return dtype == DType::I8 ? visit(int8_t{}) : visit(uint8_t{});
}

// Returns the minimum, the maximum, and an interval around all other elements.
plan::IntervalSet compute_range(std::span<const std::byte> data, DType dtype) {
  plan::IntervalSet range;
  dispatch_dtype(dtype, [&]<class T>(T /*zero*/) {
    const std::span elements(reinterpret_cast<const T*>(data.data()), data.size() / sizeof(T));
    T min = elements[0], max = elements[0];
    for (const T x : elements) min = std::min(min, x), max = std::max(max, x);
    T inner_min = max, inner_max = min;
    for (const T x : elements) {
      inner_min = std::min(inner_min, x == min ? max : x);
      inner_max = std::max(inner_max, x == max ? min : x);
    }
    range.add({min, min});
    range.add({max, max});
    if (inner_min <= inner_max) range.add({inner_min, inner_max});
  });
  return range;
}

bool fits_in_cache(size_t byte_count, DType dtype) { return byte_count / bytes_of(dtype) <= kMaxDataElementCount; }

// The contents of such a buffer are unspecified, so its elements may be taken as zeros.
bool is_uninitialized(const Buffer& buffer) { return !buffer.has_values && buffer.writes == 0 && !buffer.loss; }

}  // namespace

struct HostValue::Derivation {
  Instruction instruction;
  HostInputs inputs;
  size_t output_index = 0;
  std::shared_ptr<HostValue> base;  // the earlier contents of a buffer that is written in part
  // Upper bounds on the instructions and on the elements that an evaluation processes, those of operands included.
  int chain_length = 1;
  int64_t cost = 0;
};

HostValue::HostValue(DType dtype, size_t byte_count) : dtype_(dtype), byte_count_(byte_count) {}

HostValue* HostValue::find(const View& view) {
  HostValue* value = view.buffer != nullptr ? view.buffer->host_value.get() : nullptr;
  return value != nullptr && value->dtype_ == view.dtype ? value : nullptr;
}

void HostValue::track_upload(Buffer& buffer, size_t offset, std::span<const std::byte> data,
                             std::optional<DType> dtype) {
  std::shared_ptr<HostValue> base = std::move(buffer.host_value);
  if (!dtype || is_float(*dtype) || data.empty()) return;
  const bool is_whole = data.size() == buffer.bytes;
  const auto value = std::make_shared<HostValue>(*dtype, buffer.bytes);
  if (!fits_in_cache(buffer.bytes, *dtype)) {
    // Large tensors of bytes are images or quantized weights, which are not worth a pass.
    if (!is_whole || bytes_of(*dtype) == 1) return;
    value->range_ = compute_range(data, *dtype);
    value->is_range_tight_ = true;
  } else if (is_whole) {
    value->store_data({data.begin(), data.end()});
  } else {
    std::vector<std::byte> merged;
    if (is_uninitialized(buffer)) {
      merged.resize(buffer.bytes);
    } else if (base && !base->get_data(kMaxHostReadCost).empty()) {
      merged = base.use_count() == 1 ? base->release_data() : base->data_;
    } else {
      return;
    }
    std::ranges::copy(data, merged.data() + offset);
    value->store_data(std::move(merged));
  }
  buffer.host_value = value;
}

void HostValue::track_instruction(const Instruction& instruction) {
  const bool has_integer_output = !std::ranges::all_of(instruction.outputs, is_float, &View::dtype);
  const std::optional<HostInputs> inputs = has_integer_output ? collect_host_inputs(instruction) : std::nullopt;
  if (!inputs) return forget_outputs(instruction);

  for (size_t index = 0; index < instruction.outputs.size(); ++index) {
    const View& output = instruction.outputs[index];
    if (output.buffer == nullptr) continue;
    const std::shared_ptr<HostValue> base = find(output) != nullptr ? output.buffer->host_value : nullptr;
    output.buffer->host_value.reset();
    const bool is_whole = covers_buffer(output);
    const bool reads_output = std::ranges::count(instruction.inputs, output.buffer, &View::buffer) > 0;
    const bool needs_base = reads_output || !(is_whole || is_uninitialized(*output.buffer));
    if (is_float(output.dtype) || (needs_base && !base)) continue;

    auto derivation = std::make_shared<Derivation>(Derivation{instruction, *inputs, index, is_whole ? nullptr : base});
    const auto value = std::make_shared<HostValue>(output.dtype, output.buffer->bytes);
    value->may_be_exact_ = fits_in_cache(output.buffer->bytes, output.dtype);
    derivation->cost = count_operand_elements(instruction) + (is_whole ? 0 : output.buffer->bytes / sizeof(int64_t));
    const auto add_operand = [&](HostValue* operand) {
      if (operand != nullptr) operand->shorten_chain();
      const Derivation* source = operand != nullptr ? operand->derivation_.get() : nullptr;
      value->may_be_exact_ &=
          source != nullptr ? operand->may_be_exact_ : operand != nullptr && !operand->data_.empty();
      if (source == nullptr) return;
      derivation->chain_length += source->chain_length;
      derivation->cost += source->cost;
    };
    for (size_t i = 0; i < inputs->size(); ++i) {
      if (instruction.inputs[i].buffer != nullptr) add_operand((*inputs)[i].get());
    }
    if (derivation->base) add_operand(base.get());
    const bool is_informative = value->may_be_exact_ || output.dtype != DType::Bool;
    if (!is_informative || derivation->chain_length > kMaxChainLength) continue;
    value->derivation_ = std::move(derivation);
    output.buffer->host_value = value;
  }
}

void HostValue::declare_range(const View& view, plan::Interval range) {
  if (view.buffer == nullptr || range.min > range.max || !covers_buffer(view)) return;
  if (find(view) == nullptr) view.buffer->host_value = std::make_shared<HostValue>(view.dtype, view.buffer->bytes);
  view.buffer->host_value->range_.emplace(range);
}

void HostValue::forget_outputs(const Instruction& instruction) {
  for (const View& view : instruction.outputs) {
    if (view.buffer != nullptr) view.buffer->host_value.reset();
  }
}

const plan::IntervalSet& HostValue::get_range() {
  if (!data_.empty() && !is_range_tight_) {
    range_ = compute_range(data_, dtype_);
    is_range_tight_ = true;
  }
  if (!range_) {
    const HostGraph graph(derivation_->instruction, derivation_->inputs);
    range_ = graph.infer_range(graph.get_output(derivation_->output_index));
    if (derivation_->base) range_->add(derivation_->base->get_range());
  }
  return *range_;
}

std::span<const std::byte> HostValue::get_data(int64_t max_cost) {
  if (derivation_ && may_be_exact_ && derivation_->cost <= max_cost) evaluate();
  if (!data_.empty()) data_cache.values.splice(data_cache.values.end(), data_cache.values, cache_entry_);
  return data_;
}

std::optional<plan::Elements> HostValue::get_elements(const View& view, int64_t max_cost) {
  if (product(view.sizes) > max_cost || get_data(max_cost).empty()) return std::nullopt;
  plan::Elements elements;
  elements.reserve(product(view.sizes));
  dispatch_dtype(dtype_, [&]<class T>(T /*zero*/) {
    const T* data = reinterpret_cast<const T*>(data_.data());
    plan::for_each_offset(view.sizes, view.strides, view.offset, [&](int64_t i) { elements.push_back(data[i]); });
  });
  return elements;
}

void HostValue::evaluate() {
  may_be_exact_ = false;  // a failed evaluation is not repeated
  const auto& [instruction, inputs, output_index, base, chain_length, cost] = *derivation_;
  const HostGraph graph(instruction, inputs);
  const std::optional<plan::Elements> elements = graph.interpret(graph.get_output(output_index));
  if (!elements || (base && base->get_data(kMaxHostCheckCost).empty())) return;
  std::vector<std::byte> data = base ? base->data_ : std::vector<std::byte>(byte_count_);
  dispatch_dtype(dtype_, [&]<class T>(T /*zero*/) {
    const View& view = derivation_->instruction.outputs[derivation_->output_index];
    const int64_t* element = elements->data();
    plan::for_each_offset(view.sizes, view.strides, view.offset,
                          [&](int64_t i) { reinterpret_cast<T*>(data.data())[i] = static_cast<T>(*element++); });
  });
  store_data(std::move(data));
  derivation_.reset();
}

// A long chain whose range has been asked for, such as that of a position counter, is replaced by its result.
void HostValue::shorten_chain() {
  if (!derivation_ || !range_ || derivation_->chain_length < kMaxChainLength / 4) return;
  get_data(kMaxHostReadCost);
  derivation_.reset();
}

void HostValue::store_data(std::vector<std::byte> data) {
  while (!data_cache.values.empty() && data_cache.byte_count + data.size() > kMaxCachedBytes) {
    HostValue& oldest = *data_cache.values.front();
    oldest.get_range();
    oldest.release_data();
  }
  data_ = std::move(data);
  data_cache.byte_count += data_.size();
  cache_entry_ = data_cache.values.insert(data_cache.values.end(), this);
}

std::vector<std::byte> HostValue::release_data() {
  if (!data_.empty()) data_cache.values.erase(cache_entry_);
  data_cache.byte_count -= data_.size();
  return std::exchange(data_, {});
}

}  // namespace sinter::tape
