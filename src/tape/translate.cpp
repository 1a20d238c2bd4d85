#include "tape/translate.h"

#include <algorithm>

namespace sinter::tape {
namespace {

// What a window holds: a value whose elements fill it, at these strides.
struct Content {
  Value value;
  Dims strides;

  Value in_memory_order() const { return permute(value, memory_order(value.shape(), strides)); }
  Value flat() const { return reshape(in_memory_order(), {value.numel()}); }
};

Coordinate flat_coordinate(const View& view, int64_t offset) {
  Coordinate coordinate{.start = offset};
  for (int64_t dim = 0; dim < std::ssize(view.sizes); ++dim) {
    if (view.sizes[dim] > 1 && view.strides[dim] != 0) coordinate.steps.push_back({dim, view.strides[dim]});
  }
  return coordinate;
}

// Most views are a slice of some reshape of the memory: each of their dimensions lies within one of its own. Saying so
// keeps the layout of the content visible through them.
std::optional<Value> as_slice(const Content& content, const View& view, int64_t offset) {
  auto steps = flat_coordinate(view, offset).steps;
  std::ranges::sort(steps, std::greater(), &Coordinate::Step::step);
  Dims shape;
  Coordinates where;
  int64_t room = content.value.numel();
  for (const auto& [dim, stride] : steps) {
    if (room % stride != 0 || offset / stride + view.sizes[dim] > room / stride) return std::nullopt;
    shape.push_back(room / stride);
    where.push_back(along(dim, 1, offset / stride));
    offset %= stride;
    room = stride;
  }
  if (room > 1) {
    shape.push_back(room);
    where.push_back(at_position(offset));
  }
  return gather(reshape(content.in_memory_order(), shape), view.sizes, where);
}

class Translator {
 public:
  explicit Translator(const Segment& segment)
      : segment_(segment),
        contents_(segment.windows().size()),
        next_slot_(plan::kFirstBufferSlot + static_cast<int32_t>(contents_.size())) {
    for (int32_t i = 0; i < std::ssize(contents_); ++i) {
      const auto& [buffer, begin, end, uses, kept] = segment.windows()[i];
      if (!buffer->has_values) continue;
      contents_[i] = {plan::input(plan::kFirstBufferSlot + i, {end - begin}, {1}, buffer->dtype), {1}};
    }
  }

  void run() {
    plan::Graph& graph = plan::Graph::current();
    int32_t scalars = 0;
    for (const Instruction* instruction : segment_.instructions()) {
      graph.precision = instruction->precision;
      std::vector<Value> inputs;
      inputs.reserve(instruction->inputs.size());
      for (const View& view : instruction->inputs) inputs.push_back(read(view));
      const plan::NodeId first_new = graph.size();
      Expansion expansion(*instruction, std::move(inputs), scalars);
      const std::vector<Value> results = instruction->expand(expansion);
      SINTER_ASSERT(results.size() == instruction->outputs.size(), instruction->name);
      for (size_t i = 0; i < results.size(); ++i) write(instruction->outputs[i], results[i], first_new);
      scalars += static_cast<int32_t>(instruction->scalars.size());
      ++graph.origin;
    }
    for (int32_t i = 0; i < std::ssize(contents_); ++i) {
      if (segment_.windows()[i].kept)
        plan::bind_output(contents_[i].value, plan::kFirstBufferSlot + i, contents_[i].strides);
    }
  }

 private:
  Value read(const View& view) {
    if (view.buffer == nullptr) return broadcast(constant(0, view.dtype), view.sizes);
    const int32_t index = segment_.window_of(view.buffer);
    if (index < 0) return plan::input(next_slot_++, view.sizes, view.strides, view.dtype);
    const Content& content = contents_[index];
    if (content.value.id < 0) return broadcast(constant(0, view.dtype), view.sizes);
    const int64_t offset = view.offset - segment_.windows()[index].begin;
    if (view.strides == content.strides && view.sizes == plan::node_of(content.value).shape) return content.value;
    if (const auto sliced = as_slice(content, view, offset)) return *sliced;
    return gather(content.flat(), view.sizes, {flat_coordinate(view, offset)});
  }

  void write(const View& view, Value value, plan::NodeId first_new) {
    if (view.buffer == nullptr) return;
    value = broadcast(cast(value, view.dtype), view.sizes);
    const int32_t index = segment_.window_of(view.buffer);
    const Segment::Window& window = segment_.windows()[index];
    const int64_t size = window.end - window.begin;
    Content& content = contents_[index];
    if (value.numel() == size && is_dense(view.sizes, view.strides)) {
      // A copy that may be kept happens here, before later writes to its source.
      content = {window.kept && value.id < first_new ? plan::copy(value) : value, view.strides};
      return;
    }
    const Value base = content.value.id < 0 ? unwritten({size}, view.dtype) : content.flat();
    content = {scatter(base, {flat_coordinate(view, view.offset - window.begin)}, value), {1}};
    plan::Graph::current()[content.value.id].unique = !may_overlap(view);
  }

  static bool may_overlap(const View& view) {
    int64_t reach = 0;
    const Dims order = memory_order(view.sizes, view.strides);
    for (size_t i = order.size(); i-- > 0;) {
      if (view.sizes[order[i]] == 1) continue;
      if (view.strides[order[i]] <= reach) return true;
      reach += view.strides[order[i]] * (view.sizes[order[i]] - 1);
    }
    return false;
  }

  const Segment& segment_;
  std::vector<Content> contents_;
  int32_t next_slot_;
};

}  // namespace

void translate(const Segment& segment) { Translator(segment).run(); }

}  // namespace sinter::tape
