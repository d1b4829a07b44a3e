// Exporters spell masks and positions as arithmetic on aranges. Most of it is decided by the shapes alone.
#include "ir/view.h"
#include "passes/axes.h"
#include "passes/canonical.h"
#include "passes/progression.h"

namespace kiln {
namespace {

std::optional<Value> decide_comparison(const Node& node) {
  const Op op = node.op();
  const bool is_clamp = op == Op::Minimum || op == Op::Maximum;
  if (!is_clamp && (op < Op::Equal || op > Op::LessEqual)) return std::nullopt;
  const std::optional<Progression> difference = Progression::of_difference(node);
  if (!difference) return std::nullopt;
  const Shape& shape = node.output().shape();
  const auto [low, high] = difference->range(node.graph(), shape);
  if (is_clamp) {
    if (low < 0 && high > 0) return std::nullopt;
    return broadcast_to(node.input((high <= 0) == (op == Op::Minimum) ? 0 : 1), shape);
  }
  const bool always = op == Op::Less ? high < 0 : high <= 0 && (op == Op::LessEqual || low >= 0);
  const bool never = op == Op::Less ? low >= 0 : low > 0 || (op == Op::Equal && high < 0);
  if (!always && !never) return std::nullopt;
  return broadcast_to(scalar(node.graph(), always ? 1 : 0, DType::Bool), shape);
}

/// Evenly spaced indices make a slice. One that is out of range is then an error when shapes are bound.
std::optional<Value> gather_as_slice(const Node& node) {
  if (node.op() != Op::Gather) return std::nullopt;
  const Value x = node.input(0), indices = node.input(1);
  std::optional<Progression> counted = Progression::of(indices);
  if (!counted) return std::nullopt;
  const int64_t axis = node.attributes().integer("axis");
  if (counted->range(node.graph(), indices.shape()).high < 0) {
    counted->first = counted->first + x.size(axis);
  } else if (counted->range(node.graph(), indices.shape()).low < 0) {
    return std::nullopt;
  }
  // Along an axis on which the indices stand still, the result repeats.
  Shape distinct = indices.shape();
  Shape shape = node.output().shape();
  for (int index = 0; index < indices.rank(); ++index) {
    if (counted->steps[index] == 0) shape[axis + index] = distinct[index] = 1;
  }
  const Size count = product(distinct);
  const std::optional<View> flat = View{indices, 0, distinct, counted->steps}.reshaped({count});
  if (!flat) return std::nullopt;
  const Size step = count == 1 ? 1 : flat->strides[0];
  if (!step.is_constant()) return std::nullopt;
  // A slice that never fits would fail the build, though a gather fails only the runs that read through it.
  const Size highest = counted->first + max(step, 0) * (count - 1);
  if ((highest - x.size(axis)).range().low >= 0) return std::nullopt;
  const Value sliced = slice_axis(x, axis, counted->first, count, step.constant());
  return broadcast_to(reshape(sliced, shape), node.output().shape());
}

}  // namespace

Rewrites index_rewrites() { return {decide_comparison, gather_as_slice}; }

}  // namespace kiln
