// op(reshape(x)) = reshape(op(x)) for reshapes that merge axes, or add and drop axes of size 1. Models merge axes to
// suit an op's signature and split them again after it; in between, transposes and slices could not tell them apart.
#include <algorithm>

#include "passes/axes.h"
#include "passes/canonical.h"

namespace kiln {
namespace {

/// A shape in which to compute instead of that of a Reshape.
struct Unmerged {
  Shape shape;
  std::vector<Integers> axes;  ///< Those that stand for each axis of the Reshape's result.
};

/// Undoes the merges of a Reshape, except those that form the axes in `whole`. Nothing if that leaves it as it is.
std::optional<Unmerged> unmerge(Value reshaped, const Integers& whole) {
  if (reshaped.op() != Op::Reshape || reshaped.is_constant()) return std::nullopt;
  const Shape& source = operand_of(reshaped).shape();
  const std::optional<Factoring> factoring = factor(source, reshaped.shape());
  if (!factoring) return std::nullopt;
  const auto is_single = [](const Integers& parts) { return parts.size() <= 1; };

  if (std::ranges::all_of(factoring->from, is_single) &&
      std::ranges::all_of(permute(factoring->to, whole), is_single)) {
    Integers owners = first_axes(std::ssize(source));
    std::erase_if(owners, [&](int64_t axis) { return source[axis] == 1; });
    Unmerged unmerged{source, {}};
    for (const Integers& parts : factoring->to) unmerged.axes.push_back(permute(owners, parts));
    return unmerged;
  }
  Unmerged unmerged;
  for (int axis = 0; axis < reshaped.rank(); ++axis) {
    const bool stays = is_single(factoring->to[axis]) || std::ranges::contains(whole, axis);
    Integers& axes = unmerged.axes.emplace_back();
    for (const Size& size : stays ? Shape{reshaped.size(axis)} : permute(factoring->factors, factoring->to[axis])) {
      axes.push_back(std::ssize(unmerged.shape));
      unmerged.shape.push_back(size);
    }
  }
  return unmerged.shape == reshaped.shape() ? std::nullopt : std::optional(unmerged);
}

std::optional<Value> delay_reshape_past_pointwise(const Node& node) {
  if (!is_pointwise(node)) return std::nullopt;
  const Shape& shape = node.output().shape();
  std::optional<Shape> target;
  for (const Value operand : node.inputs()) {
    if (operand.is_constant() || operand.rank() == 0 || is_broadcast(operand, shape)) continue;
    const std::optional<Unmerged> unmerged = unmerge(operand, {});
    if (!unmerged || (target && *target != unmerged->shape)) return std::nullopt;
    target = unmerged->shape;
  }
  if (!target) return std::nullopt;
  Values operands = node.inputs();
  for (Value& operand : operands) {
    const bool is_direct =
        operand.op() == Op::Reshape && operand_of(operand).shape() == *target && !is_broadcast(operand, shape);
    operand = is_direct ? operand_of(operand) : reshape_operand(operand, shape, *target);
  }
  return remake_pointwise(node, operands);
}

/// Whether the result, after pointwise ops, gets the shape of `source` again. So it does when group
/// normalisation is spelled as instance normalisation of [batch, groups, everything else].
bool is_split_again(Value x, Value source) {
  const Node* user = only_user(x);
  while (user != nullptr && is_pointwise(*user)) user = only_user(user->output());
  return user != nullptr && user->op() == Op::Reshape && user->output().shape() == source.shape();
}

std::optional<Value> delay_reshape_past_combining(const Node& node) {
  const std::optional<Integers> combined = combined_axes(node);
  if (!combined || node.input(0).op() != Op::Reshape) return std::nullopt;
  const Value source = operand_of(node.input(0));
  const bool may_split = node.op() == Op::Normalize && is_split_again(node.output(), source);
  const std::optional<Unmerged> unmerged = unmerge(node.input(0), may_split ? Integers() : *combined);
  if (!unmerged) return std::nullopt;
  const Integers axes = flatten(permute(unmerged->axes, *combined));
  const int64_t last = std::ssize(unmerged->shape) - 1;
  if (axes.empty() || (node.op() == Op::MatMul && (last < 1 || axes[0] != last))) return std::nullopt;
  return remake_combining(node, reshape(source, unmerged->shape), axes);
}

/// The same for a Reshape that splits a projection into heads: the bias belongs with the product.
std::optional<Value> delay_past_bias(const Node& node) {
  if (node.op() != Op::Add || node.input(0).op() != Op::Reshape || !node.input(1).is_constant()) return std::nullopt;
  const Value split = node.input(0), projected = operand_of(split);
  const bool is_private = split.has_one_user() && projected.has_one_user();
  if (!is_private || !is_projection(projected.producer()) || split.type() != node.output().type()) return std::nullopt;
  const Value bias = reshape_operand(node.input(1), split.shape(), projected.shape());
  return bias.count() == projected.size(-1) ? std::optional(remake(node, {projected, bias})) : std::nullopt;
}

}  // namespace

Rewrites reshape_rewrites() { return {delay_reshape_past_pointwise, delay_reshape_past_combining, delay_past_bias}; }

}  // namespace kiln
