// What Attention can do by itself need not be done to its operands.
#include <algorithm>
#include <cmath>
#include <utility>

#include "passes/attention.h"
#include "passes/axes.h"
#include "passes/canonical.h"
#include "passes/progression.h"

namespace kiln {
namespace {

constexpr int kMostBiasSteps = 8;

/// Changes the call, and says whether it did.
using Refinement = bool (*)(AttentionCall&);

/// Takes a scale out of x, looking through the ops that move its elements.
std::optional<Value> unscaled(Value x, double& scale) {
  if (const std::optional<double> factor = scale_of(x.producer())) {
    scale *= *factor;
    return operand_of(x);
  }
  if (x.op() < Op::Reshape || x.op() > Op::Slice) return std::nullopt;
  const std::optional<Value> inner = unscaled(operand_of(x), scale);
  return inner ? std::optional(remake(x.producer(), {*inner})) : std::nullopt;
}

bool absorb_scale(AttentionCall& call) {
  for (Value* operand : {&call.query, &call.key}) {
    if (const std::optional<Value> plain = unscaled(*operand, call.options.scale)) {
      *operand = *plain;
      return true;
    }
  }
  return false;
}

/// The distinct heads of keys or values, if each is repeated for several query heads in a row.
std::optional<Value> distinct_heads(Value x) {
  const Value repeated = x.op() == Op::Reshape ? operand_of(x) : x;
  if (repeated.op() != Op::Expand) return std::nullopt;
  const Value source = operand_of(repeated);
  const auto [first, second] = std::ranges::mismatch(source.shape(), repeated.shape());
  const std::span<const Size> inner(second + 1, repeated.shape().end());
  if (*first != 1 || !std::equal(inner.begin(), inner.end(), first + 1) || product(inner) != x.size(3)) {
    return std::nullopt;
  }
  const std::optional<Size> heads = divide_exactly(x.size(2), *second);
  if (!heads) return std::nullopt;
  return reshape(source, {x.size(0), x.size(1), *heads, x.size(3)});
}

bool share_heads(AttentionCall& call) {
  const std::optional<Value> key = distinct_heads(call.key), value = distinct_heads(call.value);
  if (!key || !value || key->size(2) != value->size(2)) return false;
  call.key = *key;
  call.value = *value;
  return true;
}

bool shrink_bias(AttentionCall& call) {
  if (!call.bias) return false;
  const Value before = call.bias;
  call.bias = known_scalar(before) == 0 ? Value() : without_broadcast(before);
  return call.bias != before;
}

/// Finds where a bias masks the keys after each query, and gives the bias without that.
class CausalSearch {
 public:
  explicit CausalSearch(const AttentionCall& call)
      : whole_(call.bias), queries_(call.query.size(1)), keys_(call.key.size(1)) {}

  std::optional<Value> in_bias(Value bias, int depth = 0) const {
    if (depth > kMostBiasSteps || !spans_scores(bias)) return std::nullopt;
    const Node& node = bias.producer();
    if (node.op() == Op::Reshape) return regrouped(in_bias(node.input(0), depth + 1), node);
    if (node.op() != Op::Add && node.op() != Op::Select) return std::nullopt;
    Values operands = node.inputs();
    for (const size_t index : {0, 1}) {
      if (node.op() == Op::Add) {
        if (const std::optional<Value> rest = in_bias(operands[index], depth + 1)) {
          return remake(node, {*rest, operands[1 - index]});
        }
        continue;
      }
      const size_t kept = 1 + index;
      const double fill = known_scalar(operands[3 - kept]).value_or(0);
      if (!(fill <= kMaskingScore)) continue;
      const std::optional<Value> condition = in_condition(operands[0], kept == 1, depth + 1);
      if (std::isinf(fill)) {
        const std::optional<Value> rest = condition ? condition : in_bias(operands[kept], depth + 1);
        if (!rest) continue;
        operands[condition ? 0 : kept] = *rest;
        return remake(node, operands);
      }
      // A finite fill hides a key only from rows that see another. Only where nothing else masks do all rows see one.
      const bool stands_alone = is_whole_bias(bias) && condition && known_scalar(*condition);
      if (stands_alone && known_scalar(operands[kept]) == 0) return operands[kept];
    }
    return std::nullopt;
  }

 private:
  bool is_whole_bias(Value x) const { return x == (whole_.op() == Op::Reshape ? operand_of(whole_) : whole_); }

  bool spans_scores(Value x) const { return x.rank() >= 2 && x.size(-2) == queries_ && x.size(-1) == keys_; }

  static std::optional<Value> regrouped(const std::optional<Value>& x, const Node& reshaped) {
    if (!x) return std::nullopt;
    return reshape_operand(*x, reshaped.input(0).shape(), reshaped.output().shape());
  }

  /// Keys are visible where the condition equals `visible`.
  std::optional<Value> in_condition(Value condition, bool visible, int depth) const {
    if (depth > kMostBiasSteps || !spans_scores(condition)) return std::nullopt;
    const Node& node = condition.producer();
    if (is_causal(node, visible)) return scalar(node.graph(), visible ? 1 : 0, DType::Bool);
    if (node.op() == Op::Reshape) return regrouped(in_condition(node.input(0), visible, depth + 1), node);
    if (node.op() != (visible ? Op::Both : Op::Either)) return std::nullopt;
    for (const size_t index : {0, 1}) {
      if (const std::optional<Value> rest = in_condition(node.input(index), visible, depth + 1)) {
        return remake(node, {node.input(1 - index), *rest});
      }
    }
    return std::nullopt;
  }

  /// Whether the node is key - query <= 0, or, for hidden keys, query - key + 1 <= 0.
  static bool is_causal(const Node& node, bool visible) {
    if (node.op() != Op::Less && node.op() != Op::LessEqual) return false;
    const std::optional<Progression> difference = Progression::of_difference(node);
    if (!difference) return false;
    Shape steps(node.output().rank() - 2, 0);
    steps.insert(steps.end(), {visible ? -1 : 1, visible ? 1 : -1});
    return difference->steps == steps && difference->first + (node.op() == Op::Less ? 1 : 0) == (visible ? 0 : 1);
  }

  Value whole_;
  Size queries_;
  Size keys_;
};

bool absorb_causal_mask(AttentionCall& call) {
  const std::optional<Value> rest = call.bias ? CausalSearch(call).in_bias(call.bias) : std::nullopt;
  if (!rest) return false;
  call.bias = with_rank(*rest, 4);
  call.options.causal = true;
  return true;
}

bool is_finite_mask(Value bias) {
  while (bias.op() == Op::Reshape) bias = operand_of(bias);
  const auto is_finite = [](Value x) { return std::isfinite(known_scalar(x).value_or(NAN)); };
  return bias.op() == Op::Select && is_finite(operand_of(bias, 1)) && is_finite(operand_of(bias, 2));
}

bool drop_needless_guard(AttentionCall& call) {
  if (call.bias && !is_finite_mask(call.bias)) return false;
  return std::exchange(call.options.zero_masked_rows, false);
}

std::optional<Value> refine_attention(const Node& node) {
  if (node.op() != Op::Attention) return std::nullopt;
  AttentionCall call = AttentionCall::of(node);
  bool changed = false;
  for (const Refinement refine : {absorb_scale, share_heads, shrink_bias, absorb_causal_mask, drop_needless_guard}) {
    while (refine(call)) changed = true;
  }
  return changed ? std::optional(call.build()) : std::nullopt;
}

}  // namespace

Rewrites attention_operand_rewrites() { return {refine_attention}; }

}  // namespace kiln
