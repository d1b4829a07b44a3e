// Chains of ops that only move elements.
#include <algorithm>

#include "passes/canonical.h"
#include "passes/shuffle.h"

namespace kiln {
namespace {

bool reads(const Node& node, Op outer, Op inner) { return node.op() == outer && node.input(0).op() == inner; }

std::optional<Value> merge_reshapes(const Node& node) {
  if (!reads(node, Op::Reshape, Op::Reshape)) return std::nullopt;
  return reshape(operand_of(node.input(0)), node.output().shape());
}

std::optional<Value> simplify_transpose(const Node& node) {
  if (node.op() != Op::Transpose) return std::nullopt;
  return permuted(node.input(0), permutation_of(node.output()));
}

/// transpose(op(x, y)) = op(transpose(x), transpose(y)), where that leaves no transposition at all.
std::optional<Value> dissolve_transpose(const Node& node) {
  if (node.op() != Op::Transpose || node.output().is_constant() || !node.input(0).has_one_user()) return std::nullopt;
  const Node& inner = node.input(0).producer();
  const Integers& permutation = permutation_of(node.output());
  const auto is_free = [&](Value operand) { return permutes_freely(operand, permutation); };
  if (!is_pointwise(inner) || !std::ranges::all_of(inner.inputs(), is_free)) return std::nullopt;
  Values operands = inner.inputs();
  for (Value& operand : operands) operand = permuted(operand, permutation);
  return remake_pointwise(inner, operands);
}

std::optional<Shuffle> shuffle_of(Value reshaped) {
  if (reshaped.op() != Op::Reshape || operand_of(reshaped).op() != Op::Transpose) return std::nullopt;
  const Value transposed = operand_of(reshaped);
  return Shuffle::of(operand_of(transposed).shape(), permutation_of(transposed), reshaped.shape());
}

/// reshape(transpose(x)) = transpose(reshape(x)) where the reshape merges only axes that are neighbours in x.
std::optional<Value> reshape_before_transposing(const Node& node) {
  const std::optional<Shuffle> shuffle = shuffle_of(node.output());
  if (!shuffle) return std::nullopt;
  const Integers order = shuffle->natural_order();
  if (!shuffle->is_free(order)) return std::nullopt;
  return permuted(shuffle->arrange(operand_of(node.input(0)), order), inverse(order));
}

/// transpose(reshape(transpose(x))) needs one transposition, of the factors of x.
std::optional<Value> merge_transposes_across_reshape(const Node& node) {
  if (node.op() != Op::Transpose) return std::nullopt;
  const std::optional<Shuffle> shuffle = shuffle_of(node.input(0));
  if (!shuffle) return std::nullopt;
  return shuffle->arrange(operand_of(operand_of(node.input(0))), permutation_of(node.output()));
}

std::optional<Value> merge_slices(const Node& node) {
  if (!reads(node, Op::Slice, Op::Slice)) return std::nullopt;
  const Node& inner = node.input(0).producer();
  Shape starts = inner.attributes().sizes("starts");
  Integers steps = inner.attributes().integers("steps");
  for (int axis = 0; axis < node.output().rank(); ++axis) {
    starts[axis] = starts[axis] + node.attributes().sizes("starts")[axis] * steps[axis];
    if (__builtin_mul_overflow(steps[axis], node.attributes().integers("steps")[axis], &steps[axis])) {
      return std::nullopt;
    }
  }
  return slice(inner.input(0), starts, steps, node.output().shape());
}

/// A slice of a concatenation needs only the parts that it may touch.
std::optional<Value> drop_unread_parts(const Node& node) {
  if (!reads(node, Op::Slice, Op::Concat)) return std::nullopt;
  const Node& joined = node.input(0).producer();
  const int64_t axis = joined.attributes().integer("axis");
  const Integers& steps = node.attributes().integers("steps");
  if (steps[axis] < 1) return std::nullopt;
  Shape starts = node.attributes().sizes("starts");
  const auto fits = [&](const Size& a, const Size& b) { return node.graph().range_of(b - a).low >= 0; };
  std::span<const Value> parts = joined.inputs();
  Size length = joined.output().size(axis);
  for (; parts.size() > 1 && fits(parts.front().size(axis), starts[axis]); parts = parts.subspan(1)) {
    starts[axis] = starts[axis] - parts.front().size(axis);
    length = length - parts.front().size(axis);
  }
  const Size end = starts[axis] + (node.output().size(axis) - 1) * steps[axis] + 1;
  for (; parts.size() > 1 && fits(end, length - parts.back().size(axis)); parts = parts.first(parts.size() - 1)) {
    length = length - parts.back().size(axis);
  }
  // A second concatenation of the same parts would cost more than it saves.
  if (parts.size() > 1 && !joined.output().has_one_user()) return std::nullopt;
  return slice(concat({parts.begin(), parts.end()}, axis), starts, steps, node.output().shape());
}

/// One slice that holds `first` and then `second`, if they are neighbouring slices of one value.
std::optional<Value> join_neighbours(Value first, Value second, int64_t axis) {
  if (first.op() != Op::Slice || second.op() != Op::Slice || operand_of(first) != operand_of(second)) {
    return std::nullopt;
  }
  const Shape& starts = first.producer().attributes().sizes("starts");
  const Integers& steps = first.producer().attributes().integers("steps");
  Shape next = starts;
  next[axis] = starts[axis] + first.size(axis) * steps[axis];
  const Attributes& other = second.producer().attributes();
  if (other.sizes("starts") != next || other.integers("steps") != steps) return std::nullopt;
  Shape shape = first.shape();
  shape[axis] = shape[axis] + second.size(axis);
  return slice(operand_of(first), starts, steps, shape);
}

/// Whether the value is a concatenation that only a longer one, along the same axis, reads.
bool is_nested_concat(Value x) {
  if (x.op() != Op::Concat || x.users().size() != 1 || x.is_output() || x.is_constant()) return false;
  const Node& user = *x.users().front();
  return user.op() == Op::Concat && user.attributes().integer("axis") == x.producer().attributes().integer("axis");
}

/// The outermost of nested concatenations takes in all the others at once.
std::optional<Value> simplify_concat(const Node& node) {
  if (node.op() != Op::Concat || is_nested_concat(node.output())) return std::nullopt;
  const int64_t axis = node.attributes().integer("axis");
  Values parts;
  for (Values pending(node.inputs().rbegin(), node.inputs().rend()); !pending.empty();) {
    const Value part = pending.back();
    pending.pop_back();
    if (is_nested_concat(part)) {
      pending.insert(pending.end(), part.producer().inputs().rbegin(), part.producer().inputs().rend());
    } else if (const auto joined = parts.empty() ? std::nullopt : join_neighbours(parts.back(), part, axis)) {
      parts.back() = *joined;
    } else {
      parts.push_back(part);
    }
  }
  return parts == node.inputs() ? node.output() : concat(parts, axis);
}

/// reshape(pad(x)) = pad(reshape(x)) where the reshape leaves the padded axes whole.
std::optional<Value> reshape_before_padding(const Node& node) {
  if (!reads(node, Op::Reshape, Op::Pad) || !node.input(0).has_one_user()) return std::nullopt;
  const Node& padded = node.input(0).producer();
  Shape shape = node.output().shape();
  Shape before(shape.size(), 0), after(shape.size(), 0);
  for (int axis = 0; axis < padded.output().rank(); ++axis) {
    const Size &first = padded.attributes().sizes("before")[axis], &last = padded.attributes().sizes("after")[axis];
    if (first == 0 && last == 0) continue;
    const std::optional<int64_t> same = same_axis(padded.output().shape(), axis, node.output().shape());
    if (!same) return std::nullopt;
    before[*same] = first;
    after[*same] = last;
    shape[*same] = padded.input(0).size(axis);
  }
  return pad(reshape(padded.input(0), shape), before, after, padded.input(1));
}

/// Whether zeros around x leave its maxima alone: x is not negative, and every window holds some of it.
bool ignores_zeros(const Attributes& pool, Value x) {
  const bool is_rectified = x.op() == Op::Maximum && known_scalar(operand_of(x, 1)) == 0;
  if (pool.op("combine") != Op::Maximum || !is_rectified) return false;
  const Window window = Window::from(pool);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t padding = (window.before[axis] + window.after[axis]).range().high;
    if (window.dilations[axis] != 1 || padding >= pool.integers("extent")[axis]) return false;
  }
  return true;
}

std::optional<Value> fold_pad_into_window(const Node& node) {
  if (!reads(node, Op::Conv, Op::Pad) && !reads(node, Op::Pool, Op::Pad)) return std::nullopt;
  const Node& padded = node.input(0).producer();
  if (known_scalar(padded.input(1)) != 0) return std::nullopt;
  Attributes attributes = node.attributes();
  for (const char* side : {"before", "after"}) {
    const Shape& added = padded.attributes().sizes(side);
    if (added.front() != 0 || added.back() != 0) return std::nullopt;
    Shape amounts = attributes.sizes(side);
    for (size_t axis = 0; axis < amounts.size(); ++axis) {
      if (added[axis + 1].range().low < 0 || amounts[axis].range().low < 0) return std::nullopt;
      amounts[axis] = amounts[axis] + added[axis + 1];
    }
    attributes.set(side, amounts);
  }
  if (node.op() == Op::Pool && !ignores_zeros(attributes, padded.input(0))) return std::nullopt;
  Values operands = node.inputs();
  operands[0] = padded.input(0);
  return make(node.graph(), node.op(), operands, attributes);
}

}  // namespace

Rewrites movement_rewrites() {
  return {merge_reshapes,
          simplify_transpose,
          dissolve_transpose,
          reshape_before_transposing,
          merge_transposes_across_reshape,
          merge_slices,
          drop_unread_parts,
          simplify_concat,
          reshape_before_padding,
          fold_pad_into_window};
}

}  // namespace kiln
