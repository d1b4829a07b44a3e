#include "passes/fusion_reads.h"

#include <algorithm>

#include "ir/region.h"
#include "passes/quantized.h"

namespace kiln {
namespace {

/// Whether the value is one number that a few operations make of constants and sizes.
bool is_scalar_formula(Value value, int depth = 4) {
  if (value.count() != 1 || depth < 0 || is_precomputed(value)) return false;
  if (value.op() == Op::Constant || value.op() == Op::Sizes) return true;
  const Values& operands = value.producer().inputs();
  return (value.op() == Op::Reshape || class_of(value.op()) == OpClass::Elementwise) &&
         std::all_of(operands.begin(), operands.end(), [&](Value x) { return is_scalar_formula(x, depth - 1); });
}

/// An anchor's operand as a view, with what its symbolic strides cannot tell.
class Layout {
 public:
  explicit Layout(Value operand) : view_(view_of(operand, is_precomputed)) {
    for (Value value = operand; value != view_.base; value = value.producer().input(0)) {
      repeats_ = repeats_ || value.op() == Op::Expand;
      if (value.op() != Op::Slice) continue;
      for (const int64_t step : value.producer().attributes().integers("steps")) reverses_ = reverses_ || step < 0;
    }
  }

  Value base() const { return view_.base; }

  bool suits(const Node& anchor, size_t index) const {
    if (reverses_) return false;
    const int last = static_cast<int>(view_.shape.size()) - 1;
    if (anchor.op() == Op::Attention) return index == 3 || is_contiguous(view_, last);
    if (anchor.op() != Op::MatMul) return view_.offset == 0 && view_.is_dense();
    if (anchor.input(1).is_constant() && anchor.input(1).rank() == 2) {
      const std::optional<View> matrix =
          view_.reshaped({product(std::span(view_.shape).first(last)), view_.shape[last]});
      return matrix && is_matrix(*matrix, 0, 1);
    }
    return is_matrix(view_, last - 1, last) || is_matrix(view_, last, last - 1);
  }

 private:
  static bool is_contiguous(const View& view, int axis) { return view.shape[axis] == 1 || view.strides[axis] == 1; }

  /// Whether the lines along `inner` are contiguous, and distinct in memory.
  bool is_matrix(const View& view, int outer, int inner) const {
    const Size& stride = view.strides[outer];
    return is_contiguous(view, inner) && (!repeats_ || view.shape[outer] == 1 || (stride.is_constant() && stride != 0));
  }

  View view_;
  bool repeats_ = false;
  bool reverses_ = false;
};

Value anchor_base(const Node& anchor, size_t index) {
  const Value operand = anchor.input(index);
  const bool is_bias = anchor.op() == Op::Attention && index == 3;
  if (operand.is_constant() && !is_bias) return operand;
  const Layout layout(operand);
  return layout.suits(anchor, index) ? layout.base() : operand;
}

}  // namespace

bool is_precomputed(Value value) {
  if (!value.is_constant()) return false;
  return value.op() == Op::Constant ? value.count() != 1 : value.op() != Op::Iota && value.op() != Op::Expand;
}

bool stands_alone(const Node& node, const Target& target) {
  if (class_of(node.op()) == OpClass::Movement) return !target.computes_indices && !is_strided(node.op());
  // From CumSum on, the table's whole ops take no epilogue.
  return class_of(node.op()) == OpClass::Whole && node.op() >= Op::CumSum;
}

bool may_narrow(const Node& node, const Target& target) {
  return !stands_alone(node, target) || class_of(node.op()) == OpClass::Movement;
}

bool repeats_operand(const Node& node, size_t index) {
  const Value operand = node.input(index);
  switch (node.op()) {
    case Op::Expand: return true;
    case Op::Pad: return index == 1;
    case Op::Gather:
      return node.input(1 - index).count() != (index == 0 ? 1 : node.input(0).size(node.attributes().integer("axis")));
    default: break;
  }
  if (class_of(node.op()) != OpClass::Elementwise) return false;
  for (int axis = 0; axis < node.output().rank(); ++axis) {
    if (node.output().size(axis) != 1 && (operand.rank() == 0 || operand.size(axis) == 1)) return true;
  }
  return false;
}

bool is_widening(Value value) {
  return is_widened_byte(value) ||
         (value.op() == Op::Cast && value.dtype() == DType::F32 && is_narrow_float(value.producer().input(0).dtype()));
}

Value view_base(const Node& node, size_t index, const Target& target) {
  if (is_anchor(node)) return anchor_base(node, index);
  if (target.computes_indices) return {};
  const Value operand = node.input(index);
  const Value base = view_of(operand, is_precomputed).base;
  if (stands_alone(node, target))
    return node.op() == Op::Pad && index == 1 && base.op() == Op::Constant ? Value() : base;
  const bool is_moved =
      (is_strided(node.op()) && node.op() != Op::Reshape) || is_strided(without_reshapes(operand).op());
  return (is_moved || repeats_operand(node, index)) && !is_scalar_formula(base) ? base : Value();
}

Value stored_form(Value value, DType storage) {
  value = without_reshapes(value);
  const bool is_stored_narrow =
      is_widened_byte(value) || (is_widening(value) && value.producer().input(0).dtype() == storage);
  return is_stored_narrow ? without_reshapes(value.producer().input(0)) : value;
}

}  // namespace kiln
