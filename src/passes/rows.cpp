// slice(op(x)) = op(slice(x)) where nothing else reads the op, and it treats the sliced axes as independent rows.
#include <algorithm>

#include "passes/attention.h"
#include "passes/axes.h"
#include "passes/canonical.h"

namespace kiln {
namespace {

constexpr int kMostNodesBehind = 64;

/// What a slice takes of each axis.
struct Cut {
  Shape starts;
  Integers steps;
  Shape shape;

  static Cut whole(Value x) { return {Shape(x.rank(), 0), Integers(x.rank(), 1), x.shape()}; }
  bool keeps(Value x, int64_t axis) const {
    return starts[axis] == 0 && steps[axis] == 1 && shape[axis] == x.size(axis);
  }
  Value of(Value operand) const { return slice_operand(operand, starts, steps, shape); }

  /// Takes from one axis what `other` takes from one of its own.
  Cut& like(int64_t axis, const Cut& other, int64_t other_axis) {
    starts[axis] = other.starts[other_axis];
    steps[axis] = other.steps[other_axis];
    shape[axis] = other.shape[other_axis];
    return *this;
  }
};

/// Whether a slice of x would get as far as a product. Short of one, it would only part an epilogue from its op.
bool reaches_product(Value x) {
  Values pending{x};
  for (size_t next = 0; next < pending.size() && next < kMostNodesBehind; ++next) {
    const Node& node = pending[next].producer();
    if (pending[next].is_constant()) continue;
    if (node.op() == Op::MatMul || node.op() == Op::Attention) return true;
    if (is_pointwise(node) || combined_axes(node) || node.op() == Op::Reshape || node.op() == Op::Transpose) {
      pending.append_range(node.inputs());
    }
  }
  return false;
}

std::optional<Value> cut_reshape(const Node& node, const Cut& cut) {
  const Value x = node.input(0);
  Cut before = Cut::whole(x);
  for (int axis = 0; axis < node.output().rank(); ++axis) {
    if (cut.keeps(node.output(), axis)) continue;
    const std::optional<int64_t> same = same_axis(node.output().shape(), axis, x.shape());
    if (!same) return std::nullopt;
    before.like(*same, cut, axis);
  }
  return before.of(x);
}

std::optional<Value> cut_product(const Node& node, const Cut& cut) {
  const Value left = node.input(0), right = node.input(1);
  Cut columns =
      is_projection(node) ? Cut::whole(right) : Cut(cut).like(right.rank() - 2, Cut::whole(right), right.rank() - 2);
  columns.like(right.rank() - 1, cut, left.rank() - 1);
  const Cut rows = Cut(cut).like(left.rank() - 1, Cut::whole(left), left.rank() - 1);
  return remake(node, {rows.of(left), columns.of(right)});
}

std::optional<Value> cut_queries(const Node& node, const Cut& cut) {
  if (!std::ranges::all_of(Integers{0, 2, 3}, [&](int64_t axis) { return cut.keeps(node.output(), axis); })) {
    return std::nullopt;
  }
  AttentionCall call = AttentionCall::of(node);
  if (call.options.causal && (cut.starts[1] != 0 || cut.steps[1] != 1)) {
    // Causality counts queries from the first. The last one sees every key.
    if (cut.starts[1] != call.key.size(1) - 1 || cut.shape[1] != 1) return std::nullopt;
    call.options.causal = false;
  }
  call.query = Cut::whole(call.query).like(1, cut, 1).of(call.query);
  if (call.bias) call.bias = Cut::whole(call.bias).like(2, cut, 1).of(call.bias);
  return call.build();
}

std::optional<Value> slice_earlier(const Node& sliced) {
  if (sliced.op() != Op::Slice) return std::nullopt;
  const Value x = sliced.input(0);
  if (!x.has_one_user() || !reaches_product(x)) return std::nullopt;
  const Cut cut{sliced.attributes().sizes("starts"), sliced.attributes().integers("steps"), sliced.output().shape()};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.size(axis) == 1 && cut.shape[axis] != 1) return std::nullopt;
  }
  const Node& node = x.producer();
  node.graph().set_origin(node.origin());
  if (is_pointwise(node)) {
    Values operands = node.inputs();
    for (Value& operand : operands) operand = cut.of(operand);
    return remake_pointwise(node, operands);
  }
  if (node.op() == Op::Reshape) return cut_reshape(node, cut);
  if (node.op() == Op::Transpose) {
    const Integers back = inverse(permutation_of(x));
    const Cut before{permute(cut.starts, back), permute(cut.steps, back), permute(cut.shape, back)};
    return permuted(before.of(node.input(0)), permutation_of(x));
  }
  if (node.op() == Op::MatMul) return cut_product(node, cut);
  if (node.op() == Op::Attention) return cut_queries(node, cut);
  const Integers axes = *combined_axes(node);
  Cut before = cut;
  for (const int64_t axis : axes) {
    if (!cut.keeps(x, axis)) return std::nullopt;
    before.like(axis, Cut::whole(node.input(0)), axis);
  }
  return remake_combining(node, before.of(node.input(0)), axes);
}

}  // namespace

void skip_unread_rows(Graph& graph) { rewrite(graph, "rows", {slice_earlier}); }

}  // namespace kiln
