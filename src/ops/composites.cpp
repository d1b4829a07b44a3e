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

/// [1, all tokens, ...] to [batch, longest, ...], with `fill` after the end of each sequence.
Value unpack(Value x, const Sequences& sequences, double fill) {
  const Size batch = sequences.starts.size(0) - 1;
  const Value starts = reshape(cast(sequences.starts, DType::I64), {batch + 1, 1});
  const Value places = slice_axis(starts, 0, 0, batch) + iota(x.graph(), sequences.longest);
  const Value exists = less(places, slice_axis(starts, 0, 1, batch));
  const Value tokens = gather(reshape(x, {x.size(1), x.size(2), x.size(3)}), select(exists, places, 0.0), 0);
  return select(reshape(exists, {batch, sequences.longest, 1, 1}), tokens, fill);
}

Value spell_out_packed(const Values& operands, const Shape& longest, const AttentionOptions& options) {
  const Sequences queries{operands[4], longest[0]}, keys{operands[5], longest[1]};
  const Value bias = unpack(transpose(operands[3], {0, 3, 1, 2}), keys, -INFINITY);
  const Value padded = spell_out_attention({unpack(operands[0], queries, 0), unpack(operands[1], keys, 0),
                                            unpack(operands[2], keys, 0), transpose(bias, {0, 2, 3, 1})},
                                           options);
  // A token's sequence is the last one that starts at or before it.
  const Value starts = cast(queries.starts, DType::I64);
  const Value token = reshape(iota(starts.graph(), operands[0].size(1)), {operands[0].size(1), 1});
  const Value sequence = reduce(Op::Add, cast(less_equal(starts, token), DType::I64), {1}) - 1;
  const Value row = sequence * size_scalar(starts.graph(), queries.longest) + token - gather(starts, sequence, 0);
  const Value rows = reshape(padded, {padded.size(0) * padded.size(1), padded.size(2), padded.size(3)});
  return gather(rows, reshape(row, {1, token.size(0)}), 0);
}

Attributes attributes_of(const AttentionOptions& options) {
  return {{"scale", options.scale},
          {"causal", int64_t{options.causal}},
          {"zero_masked_rows", int64_t{options.zero_masked_rows}}};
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
  return composite(Op::Attention, operands, attributes_of(options),
                   [&](const Values& inner) { return spell_out_attention(inner, options); });
}

Value packed_attention(Value query, Value key, Value value, Value bias, const Sequences& queries, const Sequences& keys,
                       const AttentionOptions& options) {
  const Shape longest{queries.longest, keys.longest};
  Attributes attributes = attributes_of(options);
  attributes.set("longest", longest);
  return composite(Op::Attention, {query, key, value, bias, queries.starts, keys.starts}, attributes,
                   [&](const Values& inner) { return spell_out_packed(inner, longest, options); });
}

}  // namespace kiln
