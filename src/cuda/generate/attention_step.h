#pragma once

#include "cuda/generate/writer.h"

namespace kiln::cuda {

/// A step anchored on Attention, in the terms of kernels/attention_scores.cuh.
struct AttentionStep {
  explicit AttentionStep(const Region& step);

  const Region& region;
  bool packed;
  Size batch, queries, keys, heads, key_heads;  ///< Of packed sequences, the most queries and keys.
  int depth, width;

  /// How many blocks of so many queries all heads of all sequences have, at most.
  Size blocks(int block_queries) const { return batch * heads * ceil_divide(queries, block_queries); }
  /// The width of the epilogue.
  int lanes() const;
  /// Whether each head of each token in the query, key and value starts and ends at a multiple of 16 bytes.
  bool rows_are_aligned() const;
  /// The strides of the query, key or value for batches, tokens and heads, or those of the bias.
  Shape strides(size_t index) const;

  /// The definition of `Config`, with further integer `members` such as "a = 1, b = 2".
  std::string config(std::string_view members) const;
  /// An initializer for a `Heads` or the `Bias`.
  std::string operand(Writer& writer, size_t index) const;
  /// Initializers for the `Bias` and the `AttentionSizes`.
  std::string bias_and_sizes(Writer& writer) const;
};

}  // namespace kiln::cuda
