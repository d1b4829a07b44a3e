// Products with constant weights , convolutions among them.
#pragma once

#include "cpu/builder.h"
#include "cpu/panels.h"

namespace kiln::cpu {

/// Whether the node is a MatMul by one matrix, or a Conv without groups.
bool is_plain_product(const Node& node);
/// The operands are multiplied as F32, or for a MatMul of even depth as BF16.
void add_product(Builder& builder, const Node& node, DType dtype);

/// The constant weights as [depth, columns], where each f32 stands for as many `dtype` as fit, neighbours in the depth.
Tensor weight_words(const Builder& builder, const Node& node, DType dtype);

inline constexpr int64_t kMostRows = 288;

struct PackedWeights {
  PackedWeights(Builder& builder, const Tensor& words);

  /// Weights that stay in the L2 cache can be read again for each few rows. Others should be read as seldom as can be.
  bool is_streamed() const { return panels.size() > (64 << 10); }
  /// How many rows one job takes: at most kMostRows.
  int64_t block_rows(int64_t rows) const;

  Panels panels;
  std::shared_ptr<float> data;
};

}  // namespace kiln::cpu
