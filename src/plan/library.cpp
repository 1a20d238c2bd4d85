#include "plan/library.h"

#include <algorithm>

namespace sinter::plan {
namespace {

using kernel::Axis;
using kernel::Form;
using kernel::Id;
using Matrix = target::PlainProduct::Matrix;

class Matcher {
 public:
  Matcher(const Step& step, const Loops& loops) : step_(step), spec_(step.spec), loops_(loops) {}

  std::shared_ptr<const target::PlainProduct> match() const {
    if (spec_.outputs.size() != 1 || !loops_[kernel::kSplit].empty()) return nullptr;
    if (std::ranges::any_of(loops_, [](const auto& axis) { return axis.size() > 1; })) return nullptr;
    const auto extent = [&](Axis axis) { return step_.parameters[extent_parameter(axis)]; };
    const kernel::Output& output = spec_.outputs[0];
    target::PlainProduct p{extent(kernel::kBatch),
                           extent(kernel::kRow),
                           extent(kernel::kColumn),
                           extent(kernel::kDepth),
                           loaded(spec_.operands[0].value, kernel::kRow, kernel::kDepth),
                           loaded(spec_.operands[1].value, kernel::kDepth, kernel::kColumn),
                           matrix(output.buffer, output.dtype, kernel::kRow, kernel::kColumn),
                           {},
                           spec_.precision};
    const kernel::Node* value = &uncast(output.value);
    if (value->form == Form::Map && value->op == Op::Add) {
      p.bias = loaded(value->operands[1], kernel::kRow, kernel::kColumn);
      if (p.bias.buffer < 0 || p.bias.dtype != p.result.dtype || p.bias.batch != 0 || p.bias.row != 0 ||
          p.bias.column != 1)
        return nullptr;
      value = &spec_.nodes[value->operands[0]];
    }
    const bool fits = value->form == Form::Result && value->dtype == DType::F32 && p.left.dtype == p.right.dtype &&
                      (p.result.dtype == p.left.dtype || p.result.dtype == DType::F32) && p.result.column == 1 &&
                      is_plain(p.left, p.m, p.k) && is_plain(p.right, p.k, p.n) && is_plain(p.result, p.m, p.n);
    return fits ? std::make_shared<target::PlainProduct>(p) : nullptr;
  }

 private:
  static bool is_plain(const Matrix& x, int64_t rows, int64_t columns) {
    return x.buffer >= 0 && is_float(x.dtype) && x.dtype != DType::F64 && x.batch >= 0 &&
           (x.column == 1 ? x.row >= columns : x.row == 1 && x.column >= rows);
  }

  const kernel::Node& uncast(Id id) const {
    const kernel::Node& node = spec_.nodes[id];
    return node.form == Form::Map && node.op == Op::Cast ? spec_.nodes[node.operands[0]] : node;
  }

  Matrix loaded(Id id, Axis rows, Axis columns) const {
    const kernel::Node& node = uncast(id);
    if (node.form != Form::Load || node.operands[1] != kernel::kNone) return {};
    return matrix(node.index, node.dtype, rows, columns);
  }

  Matrix matrix(int32_t buffer, DType dtype, Axis rows, Axis columns) const {
    const Linear& offset = step_.accesses[buffer].offset;
    const auto stride = [&](Axis axis) { return loops_[axis].empty() ? 0 : offset.factor_of(loops_[axis][0].atom); };
    return {buffer, dtype, stride(kernel::kBatch), stride(rows), stride(columns)};
  }

  const Step& step_;
  const kernel::Spec& spec_;
  const Loops& loops_;
};

}  // namespace

std::shared_ptr<const target::PlainProduct> plain_product(const Step& step, const Loops& loops) {
  return Matcher(step, loops).match();
}

}  // namespace sinter::plan
