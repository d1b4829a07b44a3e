#include "passes/axes.h"

#include <algorithm>
#include <numeric>

#include "eval/accumulation.h"
#include "ops/composites.h"

namespace kiln {
namespace {

/// Whether the sizes are equal in every run in which neither is zero. PyTorch's exporter spells a strided size as
/// (n - 1) / 2 + 1, with a division that truncates; that is floor(n + 1, 2) unless n is zero.
bool agree_unless_empty(const Size& a, const Size& b) {
  const auto positive = [&](const std::string& name) -> std::optional<Size> {
    const Bindings zero{{name, {0, 0}}};
    if (a.range(zero).high != 0 && b.range(zero).high != 0) return std::nullopt;
    return Size::symbol(name, {1, Size::kLargest});
  };
  return a.substitute(positive) == b.substitute(positive);
}

}  // namespace

Integers first_axes(int64_t count) {
  Integers axes(count);
  std::ranges::iota(axes, 0);
  return axes;
}

Integers inverse(const Integers& permutation) {
  Integers inverted(permutation.size());
  for (size_t axis = 0; axis < permutation.size(); ++axis) inverted[permutation[axis]] = static_cast<int64_t>(axis);
  return inverted;
}

Integers flatten(const std::vector<Integers>& lists) {
  Integers all;
  for (const Integers& list : lists) all.append_range(list);
  return all;
}

const Integers& permutation_of(Value transposed) { return transposed.producer().attributes().integers("permutation"); }

bool keeps_order(const Shape& shape, const Integers& permutation) {
  Integers moved = permutation;
  std::erase_if(moved, [&](int64_t axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(moved);
}

bool permutes_freely(Value x, const Integers& permutation) {
  if (x.rank() == 0 || x.is_constant() || keeps_order(x.shape(), permutation)) return true;
  if (x.op() == Op::Transpose) return keeps_order(operand_of(x).shape(), permute(permutation_of(x), permutation));
  return x.op() == Op::Expand && permutes_freely(operand_of(x), permutation);
}

Value permuted(Value x, const Integers& permutation) {
  if (x.rank() == 0) return x;
  const Shape shape = permute(x.shape(), permutation);
  if (keeps_order(x.shape(), permutation)) return reshape(x, shape);
  if (x.op() == Op::Transpose) return permuted(operand_of(x), permute(permutation_of(x), permutation));
  if (x.op() == Op::Expand && permutes_freely(operand_of(x), permutation)) {
    return expand(permuted(operand_of(x), permutation), shape);
  }
  return transpose(x, permutation);
}

std::optional<Factoring> factor(const Shape& from, const Shape& to) {
  Factoring factoring{{}, std::vector<Integers>(from.size()), std::vector<Integers>(to.size())};
  // What is left of each axis once the factors so far are divided out.
  Shape left = from;
  Shape right = to;
  for (size_t i = 0, j = 0;;) {
    while (i < left.size() && left[i] == 1) ++i;
    while (j < right.size() && right[j] == 1) ++j;
    if (i == left.size() && j == right.size()) return factoring;
    if (i == left.size() || j == right.size() || left[i] == 0 || right[j] == 0) return std::nullopt;
    if (left[i] != right[j] && agree_unless_empty(left[i], right[j])) right[j] = left[i];
    const Size common = divide_exactly(left[i], right[j]) ? right[j] : left[i];
    const std::optional<Size> rest = divide_exactly(right[j], common);
    if (!rest) return std::nullopt;
    left[i] = *divide_exactly(left[i], common);
    right[j] = *rest;
    factoring.from[i].push_back(std::ssize(factoring.factors));
    factoring.to[j].push_back(std::ssize(factoring.factors));
    factoring.factors.push_back(common);
  }
}

std::optional<int64_t> same_axis(const Shape& shape, int64_t axis, const Shape& other) {
  const std::optional<Factoring> factoring = shape[axis] != 1 ? factor(shape, other) : std::nullopt;
  if (!factoring) return std::nullopt;
  const auto same = std::ranges::find(factoring->to, factoring->from[axis]);
  return same == factoring->to.end() ? std::nullopt : std::optional(same - factoring->to.begin());
}

bool is_broadcast(Value operand, const Shape& shape) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] != 1 && (operand.rank() == 0 || operand.size(axis) == 1)) return true;
  }
  return false;
}

Value broadcast_to(Value operand, const Shape& shape) {
  operand = with_rank(operand, static_cast<int>(shape.size()));
  Shape filled = operand.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (filled[axis] == 1) filled[axis] = shape[axis];
  }
  return reshape(expand(operand, filled), shape);
}

Value without_broadcast(Value x) {
  if (x.op() != Op::Expand) return x;
  // Axes that are 1 in some runs only must still be expanded.
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (operand_of(x).size(axis) == 1) shape[axis] = 1;
  }
  return expand(operand_of(x), shape);
}

Value slice_operand(Value operand, Shape starts, Integers steps, Shape shape) {
  if (operand.rank() == 0) return operand;
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.size(axis) != 1) continue;
    starts[axis] = 0;
    steps[axis] = 1;
    shape[axis] = 1;
  }
  return slice(operand, std::move(starts), std::move(steps), std::move(shape));
}

Value reshape_operand(Value operand, const Shape& from, const Shape& to) {
  if (operand.count() == 1) return reshape(operand, {});
  const std::optional<Factoring> factoring = factor(from, to);
  if (!factoring) return reshape(broadcast_to(operand, from), to);
  Shape held = factoring->factors;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (operand.shape()[axis] != 1) continue;
    for (const int64_t part : factoring->from[axis]) held[part] = 1;
  }
  // A new axis can broadcast only if all of its factors do.
  Shape needed = factoring->factors;
  Shape shape = to;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (product(permute(held, factoring->to[axis])) != 1) continue;
    shape[axis] = 1;
    for (const int64_t part : factoring->to[axis]) needed[part] = 1;
  }
  return reshape(held == needed ? operand : expand(reshape(operand, held), needed), shape);
}

bool is_pointwise(const Node& node) { return class_of(node.op()) == OpClass::Elementwise || node.op() == Op::Gelu; }

Value remake_pointwise(const Node& node, Values operands) {
  // It still stands for the same node of the model, even where the rewrite began at one of its users.
  const Origin outer = node.graph().origin();
  node.graph().set_origin(node.origin());
  const Value result = node.op() == Op::Gelu ? gelu(operands[0], node.attributes().integer("tanh") != 0)
                                             : remake(node, std::move(operands));
  node.graph().set_origin(outer);
  return result;
}

bool is_projection(const Node& node) { return node.op() == Op::MatMul && node.input(1).rank() == 2; }

std::optional<Integers> combined_axes(const Node& node) {
  if (is_projection(node)) return Integers{node.input(0).rank() - 1};
  switch (node.op()) {
    case Op::Reduce:
    case Op::Normalize: return node.attributes().integers("axes");
    case Op::Softmax:
    case Op::CumSum: return Integers{node.attributes().integer("axis")};
    default: return std::nullopt;
  }
}

Value remake_combining(const Node& node, Value x, Integers axes) {
  const Attributes& attributes = node.attributes();
  switch (node.op()) {
    case Op::Reduce: return reduce(attributes.op("combine"), x, std::move(axes));
    case Op::Normalize:
      return normalize(x, std::move(axes), attributes.real("epsilon"), attributes.integer("centred") != 0);
    case Op::Softmax: return softmax(x, axes.at(0));
    case Op::CumSum: return cumsum(x, axes.at(0), combiner_of(node));
    default: return matmul(x, node.input(1));
  }
}

const Node* only_user(Value x) { return x.has_one_user() ? x.users().front() : nullptr; }

}  // namespace kiln
