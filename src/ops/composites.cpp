#include "ops/composites.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace kiln {
namespace {

/// [batch, tokens, key_heads, depth] to [batch, heads, tokens, depth].
Value heads_first(Value x, const Size& heads) {
  x = transpose(x, {0, 2, 1, 3});
  if (x.size(1) == heads) return x;
  const Size &batch = x.size(0), &shared = x.size(1), &tokens = x.size(2), &depth = x.size(3);
  const Value repeated = expand(reshape(x, {batch, shared, 1, tokens, depth}),
                                {batch, shared, floor_divide(heads, shared), tokens, depth});
  return reshape(repeated, {batch, heads, tokens, depth});
}

Value spell_out_attention(const Values& operands, const AttentionOptions& options) {
  Graph& graph = operands[0].graph();
  const Size& heads = operands[0].size(2);
  const Value keys = transpose(heads_first(operands[1], heads), {0, 1, 3, 2});
  // Not matmul(), which would let dynamic batch sizes broadcast.
  Value scores = make(graph, Op::MatMul, {heads_first(operands[0], heads), keys}) * options.scale;
  if (operands.size() > 3) scores = make(graph, Op::Add, {scores, operands[3]});
  if (options.causal) {
    const Value query = reshape(iota(graph, scores.size(2)), {scores.size(2), 1});
    scores = select(less(query, iota(graph, scores.size(3))), -INFINITY, scores);
  }
  Value weights = softmax(scores, 3);
  if (options.zero_masked_rows) weights = select(equal(reduce(Op::Maximum, scores, {3}), -INFINITY), 0.0, weights);
  return transpose(make(graph, Op::MatMul, {weights, heads_first(operands[2], heads)}), {0, 2, 1, 3});
}

}  // namespace

Value mean(Value x, const Integers& axes) {
  Size count = 1;
  for (const int64_t axis : axes) count = count * x.size(normalize_axis(axis, x.rank()));
  return reduce(Op::Add, x, axes) / size_scalar(x.graph(), count, x.dtype());
}

Value gelu(Value x, bool tanh_form) {
  return composite(Op::Gelu, {x}, {{"tanh", int64_t{tanh_form}}}, [&](const Values& operands) {
    const Value v = operands[0];
    const Value curve = tanh_form ? tanh((v + v * v * v * 0.044715) * std::sqrt(2 / std::numbers::pi))
                                  : erf(v * (1 / std::numbers::sqrt2));
    return v * 0.5 * (curve + 1);
  });
}

Value softmax(Value x, int64_t axis) {
  axis = normalize_axis(axis, x.rank());
  return composite(Op::Softmax, {x}, {{"axis", axis}}, [&](const Values& operands) {
    const Value raised = exp(operands[0] - reduce(Op::Maximum, operands[0], {axis}));
    return raised * (1 / reduce(Op::Add, raised, {axis}));
  });
}

Value normalize(Value x, Integers axes, double epsilon, bool centred) {
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  std::sort(axes.begin(), axes.end());
  const Attributes attributes{{"axes", axes}, {"epsilon", epsilon}, {"centred", int64_t{centred}}};
  return composite(Op::Normalize, {x}, attributes, [&](const Values& operands) {
    const Value deviation = centred ? operands[0] - mean(operands[0], axes) : operands[0];
    return deviation * (1 / sqrt(mean(deviation * deviation, axes) + epsilon));
  });
}

Value attention(Value query, Value key, Value value, Value bias, const AttentionOptions& options) {
  Values operands{query, key, value};
  if (bias) operands.push_back(bias);
  for (const Value operand : operands) {
    if (operand.rank() != 4) fail("the operands of attention have rank 4, not {}", operand.type());
  }
  const Attributes attributes{{"scale", options.scale},
                              {"causal", int64_t{options.causal}},
                              {"zero_masked_rows", int64_t{options.zero_masked_rows}}};
  return composite(Op::Attention, operands, attributes,
                   [&](const Values& inner) { return spell_out_attention(inner, options); });
}

}  // namespace kiln
