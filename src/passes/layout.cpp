// op(transpose(x)) = transpose(op(x)). Transposes only ever move towards the outputs, so the pass ends.
//
// A move that costs nothing is always made. One that may cost something (another operand must be transposed, a row
// becomes strided, the value grows) is made only if the inverse transposition lies ahead, and once for each node.
#include <algorithm>
#include <deque>
#include <unordered_set>

#include "passes/canonical.h"
#include "passes/shuffle.h"

namespace kiln {
namespace {

constexpr size_t kMostNodesAhead = 128;

/// A value that equals transpose(x, permutation), for some x that is cheaper to have.
struct Transposed {
  Value value;
  Integers permutation;

  Shape stored_shape() const { return permute(value.shape(), inverse(permutation)); }
};

Integers gathered_permutation(const Integers& permutation, int64_t axis, int64_t index_rank) {
  Integers result;
  for (const int64_t source : permutation) {
    if (source != permutation[axis]) {
      result.push_back(source < permutation[axis] ? source : source + index_rank - 1);
    } else {
      for (int64_t index = 0; index < index_rank; ++index) result.push_back(source + index);
    }
  }
  return result;
}

/// The permutation that is left on the node's result once that of its operand has moved past it, if it can.
std::optional<Integers> permutation_after(const Node& node, const Transposed& operand) {
  const Integers& permutation = operand.permutation;
  if (is_pointwise(node) || node.op() == Op::Concat) return permutation;
  if (node.input(0) != operand.value) return std::nullopt;
  if (is_projection(node) && permutation.back() != operand.value.rank() - 1) return std::nullopt;
  switch (node.op()) {
    case Op::Expand:
    case Op::Slice:
    case Op::Pad: return permutation;
    case Op::Transpose: return permute(permutation, permutation_of(node.output()));
    case Op::Gather: return gathered_permutation(permutation, node.attributes().integer("axis"), node.input(1).rank());
    case Op::Reshape: {
      const std::optional<Shuffle> shuffle = Shuffle::of(operand.stored_shape(), permutation, node.output().shape());
      return shuffle ? std::optional(inverse(shuffle->natural_order())) : std::nullopt;
    }
    default: return combined_axes(node) ? std::optional(permutation) : std::nullopt;
  }
}

/// Whether the node works along contiguous rows, which another layout would scatter.
bool needs_rows(const Node& node) {
  if (node.op() != Op::Softmax && node.op() != Op::Normalize) return false;
  const Integers axes = *combined_axes(node);
  return std::ranges::all_of(axes, [&](int64_t axis) { return axis >= node.output().rank() - std::ssize(axes); });
}

/// Whether a transposition that moved on from here would meet its inverse, at least as often as it would be in the way.
bool is_worth_moving(const Transposed& start) {
  int cancelled = 0;
  int hindered = 0;
  std::unordered_set<const Node*> seen;
  for (std::deque<Transposed> pending{start}; !pending.empty() && seen.size() < kMostNodesAhead; pending.pop_front()) {
    bool is_needed = false;
    for (const Node* user : pending.front().value.users()) {
      if (!seen.insert(user).second) continue;
      const std::optional<Integers> permutation = permutation_after(*user, pending.front());
      is_needed = is_needed || !permutation;
      if (!permutation) continue;
      const Transposed next{user->output(), *permutation};
      if (keeps_order(next.stored_shape(), next.permutation)) {
        cancelled += user->op() == Op::Transpose ? 1 : 0;
      } else {
        hindered += needs_rows(*user) && permutation->back() != user->output().rank() - 1 ? 1 : 0;
        pending.push_back(next);
      }
    }
    hindered += is_needed ? 1 : 0;
  }
  return cancelled > 0 && cancelled >= hindered;
}

/// Whether the node is no worse off for reading `transposed` before its transposition.
bool is_free_to_pass(const Node& node, Value transposed) {
  const Integers& permutation = permutation_of(transposed);
  const Shape& shape = node.output().shape();
  const auto follows_freely = [&](Value operand) {
    return permutes_freely(operand, inverse(permutation)) || (is_pointwise(node) && is_broadcast(operand, shape));
  };
  if (is_pointwise(node) && is_broadcast(transposed, shape)) return false;
  if (is_pointwise(node) || node.op() == Op::Concat) return std::ranges::all_of(node.inputs(), follows_freely);
  switch (node.op()) {
    case Op::Reshape: {
      const std::optional<Shuffle> shuffle = Shuffle::of(operand_of(transposed).shape(), permutation, shape);
      return shuffle->is_free(shuffle->natural_order());
    }
    case Op::MatMul: return false;
    default: return !needs_rows(node);
  }
}

/// The node's result before it is transposed by `after`, computed from `transposed` before its own transposition.
Value compute_untransposed(const Node& node, Value transposed, const Integers& after) {
  const Attributes& attributes = node.attributes();
  const Value x = operand_of(transposed);
  const Integers& permutation = permutation_of(transposed);
  const Integers back = inverse(permutation);
  const Shape shape = permute(node.output().shape(), inverse(after));
  if (is_pointwise(node) || node.op() == Op::Concat) {
    Values operands = node.inputs();
    for (Value& operand : operands) operand = permuted(operand, back);
    if (node.op() == Op::Concat) return concat(operands, permutation[attributes.integer("axis")]);
    return remake_pointwise(node, operands);
  }
  switch (node.op()) {
    case Op::Expand: return expand(x, shape);
    case Op::Slice:
      return slice(x, permute(attributes.sizes("starts"), back), permute(attributes.integers("steps"), back), shape);
    case Op::Pad:
      return pad(x, permute(attributes.sizes("before"), back), permute(attributes.sizes("after"), back), node.input(1));
    case Op::Transpose: return x;
    case Op::Gather: return gather(x, node.input(1), permutation[attributes.integer("axis")]);
    case Op::Reshape: return Shuffle::of(x.shape(), permutation, node.output().shape())->arrange(x, inverse(after));
    default: return remake_combining(node, x, permute(permutation, *combined_axes(node)));
  }
}

std::optional<Value> delay_transpose(const Node& node, bool may_look_ahead) {
  for (const Value operand : node.inputs()) {
    if (operand.op() != Op::Transpose || operand.is_constant()) continue;
    const std::optional<Integers> after = permutation_after(node, {operand, permutation_of(operand)});
    if (!after) continue;
    if (is_free_to_pass(node, operand) || (may_look_ahead && is_worth_moving({node.output(), *after}))) {
      return permuted(compute_untransposed(node, operand, *after), *after);
    }
  }
  return std::nullopt;
}

}  // namespace

void propagate_layouts(Graph& graph) {
  const int first_new = graph.next_id();
  rewrite(graph, "layout", {[=](const Node& node) { return delay_transpose(node, node.id() < first_new); }});
}

}  // namespace kiln
