// op(expand(x)) = expand(op(x)). The Expand then vanishes into an op that broadcasts by itself.
#include <algorithm>

#include "passes/axes.h"
#include "passes/canonical.h"

namespace kiln {
namespace {

/// The operand before its broadcast, if it has one.
std::optional<Value> shrunk(Value x) {
  const Value small = without_broadcast(x);
  return small == x ? std::nullopt : std::optional(small);
}

std::optional<Value> merge_expands(const Node& node) {
  if (node.op() != Op::Expand || node.input(0).op() != Op::Expand) return std::nullopt;
  return expand(operand_of(node.input(0)), node.output().shape());
}

std::optional<Value> delay_broadcast_past_pointwise(const Node& node) {
  if (!is_pointwise(node)) return std::nullopt;
  Values operands = node.inputs();
  for (Value& operand : operands) {
    operand = without_broadcast(operand);
    if (operand.op() != Op::Constant) continue;
    if (operand.count() == 1) {
      operand = reshape(operand, {});
    } else if (const std::optional<double> number = known_scalar(operand); number && is_float(operand.dtype())) {
      operand = scalar(node.graph(), *number, operand.dtype());
    }
  }
  if (operands == node.inputs()) return std::nullopt;
  return broadcast_to(remake_pointwise(node, operands), node.output().shape());
}

std::optional<Value> delay_past_reshape(const Node& node) {
  const std::optional<Value> small = node.op() == Op::Reshape ? shrunk(node.input(0)) : std::nullopt;
  if (!small) return std::nullopt;
  const Shape& shape = node.output().shape();
  const Value reshaped = reshape_operand(*small, node.input(0).shape(), shape);
  if (!is_broadcast(reshaped, shape)) return std::nullopt;
  return broadcast_to(reshaped, shape);
}

std::optional<Value> delay_past_slice(const Node& node) {
  const std::optional<Value> small = node.op() == Op::Slice ? shrunk(node.input(0)) : std::nullopt;
  if (!small) return std::nullopt;
  const Attributes& attributes = node.attributes();
  const Shape& shape = node.output().shape();
  return broadcast_to(slice_operand(*small, attributes.sizes("starts"), attributes.integers("steps"), shape), shape);
}

std::optional<Value> delay_past_gather(const Node& node) {
  const std::optional<Value> indices = node.op() == Op::Gather ? shrunk(node.input(1)) : std::nullopt;
  if (!indices) return std::nullopt;
  return broadcast_to(remake(node, {node.input(0), *indices}), node.output().shape());
}

/// Repeats along the axes that an op treats alike give repeated results.
std::optional<Value> delay_broadcast_past_combining(const Node& node) {
  const bool slides = node.op() == Op::Conv || node.op() == Op::Pool;
  const std::optional<Integers> combined = combined_axes(node);
  const std::optional<Value> small = slides || combined ? shrunk(node.input(0)) : std::nullopt;
  if (!small) return std::nullopt;
  Shape shape = small->shape();
  for (int axis = 0; axis < small->rank(); ++axis) {
    if (slides ? axis > 0 : std::ranges::contains(*combined, axis)) shape[axis] = node.input(0).size(axis);
  }
  if (shape == node.input(0).shape()) return std::nullopt;
  Values operands = node.inputs();
  operands[0] = expand(*small, shape);
  return broadcast_to(slides ? remake(node, operands) : remake_combining(node, operands[0], *combined),
                      node.output().shape());
}

std::optional<Value> delay_past_concat(const Node& node) {
  if (node.op() != Op::Concat ||
      std::ranges::count(node.inputs(), Op::Expand, &Value::op) < std::ssize(node.inputs())) {
    return std::nullopt;
  }
  const int64_t along = node.attributes().integer("axis");
  Shape shape = node.output().shape();
  for (int axis = 0; axis < node.output().rank(); ++axis) {
    const auto repeats = [&](Value part) { return operand_of(part).size(axis) == 1; };
    if (axis != along && std::ranges::all_of(node.inputs(), repeats)) shape[axis] = 1;
  }
  if (shape == node.output().shape()) return std::nullopt;
  Values parts;
  for (const Value part : node.inputs()) {
    shape[along] = part.size(along);
    parts.push_back(expand(operand_of(part), shape));
  }
  return broadcast_to(concat(parts, along), node.output().shape());
}

/// Products broadcast their batch axes by themselves.
std::optional<Value> delay_past_product(const Node& node) {
  if (node.op() != Op::MatMul) return std::nullopt;
  Values operands = node.inputs();
  for (Value& operand : operands) {
    const std::optional<Value> small = shrunk(operand);
    if (small && small->size(-1) == operand.size(-1) && small->size(-2) == operand.size(-2)) operand = *small;
  }
  if (operands == node.inputs()) return std::nullopt;
  return broadcast_to(matmul(operands[0], operands[1]), node.output().shape());
}

}  // namespace

Rewrites broadcast_rewrites() {
  return {merge_expands,     delay_broadcast_past_pointwise, delay_past_reshape, delay_past_slice,
          delay_past_gather, delay_broadcast_past_combining, delay_past_concat,  delay_past_product};
}

}  // namespace kiln
