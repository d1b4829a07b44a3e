// What surrounds attention. Operands are [batch, tokens, heads, depth], as ops/composites.h takes them.
#pragma once

#include <array>

#include "ops/builder.h"

namespace kiln {

inline Value swap_heads_and_tokens(Value x) { return transpose(x, {0, 2, 1, 3}); }
/// From [batch, tokens, heads * depth].
Value split_heads(Value x, int64_t heads);

/// Turns pairs among the first `width` elements of each head: neighbours if `interleaved`, else one from each half. The
/// cosines and sines are [batch, tokens, width / 2].
Value rotate_pairs(Value x, Value cosines, Value sines, const Size& width, bool interleaved);

/// Attention, with the masks and variations that formats spell in their own ways.
class Attending {
 public:
  Attending(Value query, Value key, Value value) : query_(query), key_(key), value_(cast(value, query.dtype())) {}

  /// These take anything that broadcasts to [batch, heads, queries, keys].
  void add_bias(Value bias);
  void allow_only(Value allowed);

  /// The position of each key, and how far it lies after each query when the first query is at `offset` among them.
  Value key_positions() const;
  Value distances(Value offset) const;
  void make_causal(Value offset);

  void set_scale(double scale) { scale_ = scale; }
  /// Scores become cap * tanh(score / cap) before the bias, unless it is 0.
  void set_cap(double cap) { cap_ = cap; }

  /// A query that may see no key gives zeros.
  Value result() const;
  /// The scores once scaled, once capped, once biased, and as weights. Each is [batch, heads, queries, keys].
  std::array<Value, 4> stages() const;

 private:
  Shape score_shape() const { return {query_.size(0), query_.size(2), query_.size(1), key_.size(1)}; }
  Value heads_first(Value x) const;

  Value query_, key_, value_, bias_;
  std::optional<double> scale_;  ///< By default 1 / sqrt(depth).
  double cap_ = 0;
  bool is_causal_ = false;  ///< From the first key on, which kernels do without a bias.
};

}  // namespace kiln
