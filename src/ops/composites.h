// The ops that carry their definition as a body of primitives.
#pragma once

#include "ops/builder.h"

namespace kiln {

Value mean(Value x, const Integers& axes);
Value gelu(Value x, bool tanh_form);
Value softmax(Value x, int64_t axis);
/// (x - mean) / sqrt(variance + epsilon) over the axes; or, not centred, x / sqrt(mean(x^2) + epsilon).
Value normalize(Value x, Integers axes, double epsilon, bool centred);

/// Stored as the attributes scale:r, causal:i and zero_masked_rows:i.
struct AttentionOptions {
  double scale = 1;
  /// Query i sees the keys up to and including i.
  bool causal = false;
  /// A query whose scores are all minus infinity gives zeros, where softmax would give NaN.
  bool zero_masked_rows = false;
};

/// softmax(scale * query . key + bias) . value, with tokens before heads, as projections produce them:
///   query [batch, queries, heads, depth]      key [batch, keys, key_heads, depth]
///   value [batch, keys, key_heads, width]     result [batch, queries, heads, width]
/// Query head h uses key head h / (heads / key_heads). `bias` is absent (a null value), or [batch, heads, queries,
/// keys] where any axis may be the constant 1.
Value attention(Value query, Value key, Value value, Value bias, const AttentionOptions& options);

/// Sequences that lie end to end.
struct Sequences {
  Value starts;  ///< i32 [batch + 1], rising from 0 to the count of all tokens.
  Size longest;  ///< No sequence is longer.
};

/// Attention within each sequence, for operands whose batch is 1. The bias is [1, 1, 1, keys], and a sequence that has
/// queries has keys. It is an Attention with both `starts` as further operands, and the attribute longest:S for both.
/// Only lowering makes it.
Value packed_attention(Value query, Value key, Value value, Value bias, const Sequences& queries, const Sequences& keys,
                       const AttentionOptions& options);

}  // namespace kiln
